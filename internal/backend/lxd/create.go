package lxd

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// Create makes the instance, marked, and then gives it its volumes and its seed.
func (b *Backend) Create(ctx context.Context, t *backend.Target) error {
	if t.Machine != nil {
		// Nothing tells whether its image was unpacked to the end.
		return b.Replace(ctx, t)
	}
	seed, err := seedOf(t)
	if err != nil {
		return err
	}
	want := b.compare(t)
	edits := append(editsOf(want.diffs), seed)
	delete(want.Config, api.ProtectKey) // until it is finished, it may have to go again
	for disk := range want.record.Volumes {
		delete(want.Devices, deviceOf(disk))
	}
	if t.Machine, err = b.launch(ctx, t, want.draft, want.name, mark.Cloned); err != nil {
		return err
	}
	t.Mark.Platform = want.record.encode()
	if err := b.yield(ctx, t); err != nil {
		return err
	}
	return b.configure(ctx, t, t.Mark, edits...)
}

// launch makes an instance from a draft.
func (b *Backend) launch(ctx context.Context, t *backend.Target, d *draft, name string, stage mark.Stage) (*backend.Machine, error) {
	own, o := t.Mark, originOf(t)
	own.Stage = stage
	d.stamp(own, name)
	err := b.api.Do(ctx, http.MethodPost, b.api.On(t.Host, api.Path("instances")), api.Creation{Settings: d.Settings, Name: name, Type: o.kind, Source: o.image})
	m := &backend.Machine{}
	lookErr := b.refresh(ctx, m, name)
	switch {
	case lookErr == nil && instanceOf(m).Config[api.MarkKey] != d.Config[api.MarkKey], api.Says(err, "already defined on another nic"):
		return nil, api.Failed("create", name, fmt.Errorf("%w (%v)", backend.ErrRaced, err)) //nolint:errorlint // it may be nil
	case err != nil:
		return nil, api.Failed("create", name, err)
	case lookErr != nil:
		return nil, lookErr
	}
	return m, nil
}

// seedOf gives the edit that puts the node's cloud-init files where LXD serves them from.
func seedOf(t *backend.Target) (edit, error) {
	seed, err := t.Seed()
	return func(d *draft) { api.PutSeed(d.Config, seed) }, err
}

// yield deletes a new instance if another run has given out its node or one of its addresses.
// Of two runs that collide at least one sees the other, as each looks after it has written.
func (b *Backend) yield(ctx context.Context, t *backend.Target) error {
	machines, err := b.census.since(time.Now(), func() ([]*backend.Machine, error) { return b.machines(ctx) })
	if err != nil {
		return err
	}
	for _, m := range machines {
		held := m.Addresses
		if m.Mark != nil {
			held = slices.Concat(held, m.Mark.Addresses())
		}
		clash := slices.ContainsFunc(t.Mark.Addresses(), func(a netip.Addr) bool { return slices.Contains(held, a) })
		if m.ID != t.Machine.ID && (clash || b.ours(m) && m.Mark.Name == t.Mark.Name) {
			if err := b.destroy(ctx, t); err != nil {
				return err
			}
			t.Machine = nil
			return fmt.Errorf("instance %s has the node or the address of %s: %w", m.ID, t.Mark.Name, backend.ErrRaced)
		}
	}
	return nil
}

// census lets nodes that are made at the same time share one listing.
type census struct {
	mu       sync.Mutex
	began    time.Time
	machines []*backend.Machine
}

func (c *census) since(moment time.Time, list func() ([]*backend.Machine, error)) ([]*backend.Machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.began.After(moment) {
		began := time.Now()
		machines, err := list()
		if err != nil {
			return nil, err
		}
		c.began, c.machines = began, machines
	}
	return c.machines, nil
}
