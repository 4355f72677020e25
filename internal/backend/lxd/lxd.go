// Package lxd runs node sets as containers and VMs of LXD or Incus.
package lxd

import (
	"context"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Backend is one deployment's view of a project.
type Backend struct {
	api *api.Client
	d   *spec.Deployment

	// These are what Observe last read. Writes do not change them.
	catalog *api.Catalog
	// sizes has the size of each custom volume, or 0 if it has no limit.
	sizes map[volumeKey]int64
	// spares are successors whose replacement was cut off while the node still had its instance.
	spares []*backend.Machine
	// taken has the name of each instance.
	taken map[string]bool

	census census
}

var (
	_ backend.Execer     = (*Backend)(nil)
	_ backend.Surrounder = (*Backend)(nil)
)

// Open connects to the deployment's server.
func Open(ctx context.Context, d *spec.Deployment) (backend.Backend, error) {
	client, err := api.Open(ctx, *d.LXD)
	if err != nil {
		return nil, err
	}
	return &Backend{api: client, d: d}, nil
}

// Close ends the connections.
func (b *Backend) Close() { b.api.Close() }
