package api

import (
	"cmp"
	"context"
	"path"
)

// SnippetFolder is where a storage keeps its snippets on each host.
func (c *Client) SnippetFolder(ctx context.Context, storage string) (string, error) {
	var info struct {
		Path string
		Dirs string `json:"content-dirs"`
	}
	err := c.Get(ctx, Path("storage", storage), nil, &info)
	return path.Join(info.Path, cmp.Or(ParseProps(info.Dirs).Get("snippets"), "snippets")), err
}

// HostAddresses gives each host's address in the cluster, by name. It needs Sys.Audit.
func (c *Client) HostAddresses(ctx context.Context) (map[string]string, error) {
	var members []struct{ Type, Name, IP string }
	err := c.Get(ctx, "/cluster/status", nil, &members)
	addresses := map[string]string{}
	for _, m := range members {
		if m.Type == "node" {
			addresses[m.Name] = m.IP
		}
	}
	return addresses, err
}
