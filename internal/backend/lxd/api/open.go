package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const connectTime = 15 * time.Second

// Open connects, and makes sure that the server trusts us and has the project.
func Open(ctx context.Context, o spec.LXD) (*Client, error) {
	config, err := readConfig(o.ConfigDir, o.Remote)
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, transport: &http.Transport{MaxIdleConnsPerHost: 64, TLSHandshakeTimeout: connectTime}}
	if err := c.locate(&o); err != nil {
		return nil, err
	}
	field := "lxd.socket"
	if o.URL != "" {
		field = "lxd.url"
		err = c.overTLS(o)
	} else {
		err = c.overSocket(o)
	}
	if err != nil {
		return nil, err
	}
	if err := c.checkServer(ctx, field, cmp.Or(strings.TrimSpace(o.Project), "default")); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// locate fills in what a remote stands for.
func (c *Client) locate(o *spec.LXD) (err error) {
	given := slices.DeleteFunc([]string{o.Remote, o.Socket, o.URL}, func(s string) bool { return s == "" })
	if len(given) > 1 {
		return spec.Fault{Path: "lxd", Problem: "it has more than one of remote, socket and url", Remedy: "keep one"}
	}
	if o.Socket != "" || o.URL != "" {
		return nil
	}
	c.remote = cmp.Or(strings.TrimSuffix(o.Remote, ":"), c.config.Default, "local")
	known := c.config.remotes(false)
	maps.DeleteFunc(known, func(_ string, r remote) bool { return r.Protocol == simplestreams || r.Protocol == "oci" })
	r, found := known[c.remote]
	switch {
	case !found:
		return spec.Fault{Path: "lxd.remote", Problem: fmt.Sprintf("%s has no server %q", c.config.dir, c.remote), Remedy: spec.Suggest(c.remote, slices.Collect(maps.Keys(known)))}
	case r.AuthType != "" && r.AuthType != "tls" && !strings.HasPrefix(r.Addr, "unix:"):
		return spec.Fault{Path: "lxd.remote", Problem: fmt.Sprintf("%s logs in by %s", c.remote, r.AuthType), Remedy: "use a remote with a client certificate"}
	}
	o.Project = cmp.Or(o.Project, r.Project)
	if socket, unix := strings.CutPrefix(r.Addr, "unix:"); unix {
		o.Socket = strings.TrimPrefix(socket, "//")
		if o.Socket == "" {
			o.Socket, err = localSocket()
		}
		return err
	}
	o.URL, _, _ = strings.Cut(r.Addr, ",") // Incus lists each member of a cluster
	if o.CAFile == "" && o.CACert == "" && o.Fingerprint == "" {
		o.CAFile = c.config.file("servercerts/"+c.remote+".crt", "client.ca")
	}
	return nil
}

func (c *Client) overSocket(o spec.LXD) error {
	if o.ClientCert+o.ClientCertFile+string(o.ClientKey)+o.ClientKeyFile+o.CACert+o.CAFile+o.Fingerprint != "" {
		return spec.Fault{Path: "lxd.url", Problem: "certificates are given, and a socket has no use for them", Remedy: "give the server's url, or drop them"}
	}
	c.where, c.base = o.Socket, "http://lxd"
	// LXD 5.0 accepts no client while one connection to its socket has yet to send anything, as a pool's spare would.
	c.transport.DisableKeepAlives = true
	c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{Timeout: connectTime}).DialContext(ctx, "unix", o.Socket)
	}
	return nil
}

// checkServer makes sure that the server answers, is recent enough and trusts us.
func (c *Client) checkServer(ctx context.Context, field, project string) error {
	brief, cancel := context.WithTimeout(ctx, 2*connectTime)
	defer cancel()
	r, err := c.call(brief, http.MethodGet, with(Path(), "project", project), nil, nil)
	if _, refused := errors.AsType[*Error](err); refused { // maybe for the project, which is looked at below
		r, err = c.call(brief, http.MethodGet, Path(), nil, nil)
	}
	if fault, untrusted := errors.AsType[spec.Fault](err); untrusted {
		return fault
	}
	if err == nil {
		err = json.Unmarshal(r.Metadata, &c.Server)
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return spec.Fault{Path: field, Problem: err.Error(), Remedy: "join the group lxd or incus-admin, and log in again"}
	case err != nil:
		return spec.Fault{Path: field, Problem: err.Error(), Remedy: "check that the server runs and listens there"}
	case c.Server.Auth != "trusted":
		return spec.Fault{Path: "lxd.client_cert_file", Problem: c.where + " does not trust this client certificate", Remedy: "add it on the server, with `lxc config trust add`"}
	case !c.Has("cloud_init"):
		return spec.Fault{Path: field, Problem: "the server is too old", Remedy: "use LXD 5.0 or later, or Incus"}
	}
	return c.useProject(ctx, project)
}

// useProject chooses the project, and learns whether this client may choose a cluster member there.
func (c *Client) useProject(ctx context.Context, name string) error {
	type project struct {
		Name   string
		Config map[string]string
	}
	projects, err := List[project](ctx, c, Path("projects"))
	if err != nil {
		return fmt.Errorf("listing the projects: %w", err)
	}
	var known []string
	for _, p := range projects {
		known = append(known, p.Name)
		if p.Name == name {
			blocksTargets := True(p.Config["restricted"]) && p.Config["restricted.cluster.target"] != "allow"
			isAdministrator := c.Server.Config["cluster.https_address"] != nil
			c.Project, c.confined = name, c.Server.Environment.Clustered && blocksTargets && !isAdministrator
			return nil
		}
	}
	return spec.Fault{Path: "lxd.project", Problem: fmt.Sprintf("there is no project %q that this client may use", name), Remedy: spec.Suggest(name, known)}
}
