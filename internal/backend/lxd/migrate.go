package lxd

import (
	"context"
	"net/http"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
)

// Mobility moves no instance while it runs: a container would need CRIU, and a VM options that it must have booted with.
func (b *Backend) Mobility(t *backend.Target) backend.Mobility {
	if b.hasLocalVolumes(t.Machine) {
		return backend.Mobility{Obstacle: "it has custom volumes in a pool that is local to its member; move those and the instance with `lxc`"}
	}
	return backend.Mobility{}
}

// Migrate moves a stopped instance to another member. Its spares go first, so that a cut leaves the move still to do.
func (b *Backend) Migrate(ctx context.Context, t *backend.Target) error {
	if _, _, err := b.reread(ctx, t.Machine); err != nil {
		return err
	}
	for _, spare := range instanceOf(t.Machine).spares {
		if err := b.move(ctx, spare, t.Host); err != nil {
			return err
		}
	}
	if err := b.move(ctx, instanceOf(t.Machine).Instance, t.Host); err != nil {
		return err
	}
	moved, err := b.Read(ctx, t.Machine)
	if err == nil {
		t.Machine = moved
	}
	return err
}

func (b *Backend) move(ctx context.Context, inst *api.Instance, host string) error {
	if inst.Location == host {
		return nil
	}
	request := map[string]any{"name": inst.Name, "migration": true}
	return api.Failed("move", inst.Name, b.api.Do(ctx, http.MethodPost, b.api.On(host, api.Path("instances", inst.Name)), request))
}
