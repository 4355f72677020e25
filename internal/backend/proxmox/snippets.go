package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/docker/go-units"
	"github.com/pkg/sftp"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// maxSnippet is the most that Proxmox reads from one snippet.
const maxSnippet = units.MiB

// sendSnippets writes the seed's files over SFTP, as the API takes no snippets.
func (b *Backend) sendSnippets(ctx context.Context, host, storage, prefix string, seed spec.Seed) (volumes []string, err error) {
	client, folder, err := b.snippetFolder(ctx, host, storage)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	for _, file := range []struct {
		kind string
		text []byte
	}{{"user", seed.UserData}, {"vendor", seed.VendorData}, {"meta", seed.MetaData}, {"network", seed.NetworkConfig}} {
		if len(file.text) == 0 {
			continue
		}
		if len(file.text) > maxSnippet {
			return volumes, fmt.Errorf("the %s data is over the 1 MiB that Proxmox reads from a snippet; use `seed: disk`", file.kind)
		}
		name := prefix + "." + file.kind + ".yaml"
		volumes = append(volumes, storage+":snippets/"+name)
		if err := writeFile(client, path.Join(folder, name), file.text); err != nil {
			return volumes, fmt.Errorf("write %s on %s over SFTP: %w", path.Join(folder, name), host, err)
		}
	}
	return volumes, nil
}

func writeFile(client *sftp.Client, name string, text []byte) error {
	f, err := client.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	// A seed may hold secrets, so the mode is set before they are written.
	err = f.Chmod(0o600)
	if err == nil {
		_, err = f.Write(text)
	}
	return cmp.Or(err, f.Close())
}

// snippetFolder connects to a host, and finds the folder of a storage's snippets.
func (b *Backend) snippetFolder(ctx context.Context, host, storage string) (*sftp.Client, string, error) {
	folder, err := b.api.SnippetFolder(ctx, storage)
	if err != nil {
		return nil, "", fmt.Errorf("read the path of storage %s: %w", storage, err)
	}
	client, err := b.sftp(ctx, host)
	if err != nil {
		return nil, "", err
	}
	if _, err := client.Stat(folder); err != nil {
		return nil, "", fmt.Errorf("find %s on %s: %w", folder, host, err)
	}
	return client, folder, nil
}

// snippetProps is the cicustom value for files named as sendSnippets names them.
func snippetProps(volumes []string) api.Props {
	var props api.Props
	for _, volume := range volumes {
		props = props.With(strings.TrimPrefix(path.Ext(strings.TrimSuffix(volume, ".yaml")), "."), volume)
	}
	return props
}
