package lxd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const defaultShutdown = 2 * time.Minute

// Update applies diffs, and records the mark.
func (b *Backend) Update(ctx context.Context, t *backend.Target, diffs []backend.Diff) error {
	return b.configure(ctx, t, t.Mark, editsOf(diffs)...)
}

// Release takes the mark off an instance.
func (b *Backend) Release(ctx context.Context, t *backend.Target) error { return b.write(ctx, t, nil) }

// Power starts an instance, or shuts it down and stops it if it will not go.
func (b *Backend) Power(ctx context.Context, t *backend.Target, on bool) error {
	m := t.Machine
	if on {
		if err := b.api.Start(ctx, m.ID); err != nil {
			return api.Failed("start", m.ID, err)
		}
	} else if _, _, err := b.reread(ctx, m); errors.Is(err, errGone) && t.Node == nil {
		return nil
	} else if err != nil {
		return err
	} else if err := b.api.Stop(ctx, m.ID, b.shutdownTimeout(t)); err != nil {
		return api.Failed("stop", m.ID, err)
	}
	m.Running = on
	return nil
}

// shutdownTimeout also serves a node that is on its way out, and so has no settings of its own.
func (b *Backend) shutdownTimeout(t *backend.Target) time.Duration {
	if t.Node != nil {
		return t.Node.LXD.ShutdownTimeout.Or(defaultShutdown)
	}
	return b.d.Sets[t.Mark.Set].LXD.ShutdownTimeout.Or(b.d.Defaults.LXD.ShutdownTimeout.Or(defaultShutdown))
}

// losable reads the mark again, and makes sure that nothing would be lost that the plan did not know of.
func (b *Backend) losable(ctx context.Context, t *backend.Target) error {
	m := t.Machine
	inst, _, err := b.reread(ctx, m)
	if err == nil {
		err = b.readSnapshots(ctx, m)
	}
	switch {
	case err != nil:
		return err
	case inst.Protected():
		return fmt.Errorf("instance %s is protected", m.ID)
	case m.Snapshots && !t.Force:
		return fmt.Errorf("instance %s has snapshots; delete them, or set update.force", m.ID)
	}
	return nil
}

// Remove deletes an instance with its volumes, or leaves it as the holder of those that are kept.
func (b *Backend) Remove(ctx context.Context, t *backend.Target) error {
	m := t.Machine
	if err := b.losable(ctx, t); errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		return err
	}
	if len(m.Keeps) == 0 {
		if len(m.Strays) > 0 && !t.Force {
			return fmt.Errorf("instance %s has volumes that its set does not list (%s)", m.ID, spec.Names(m.Strays))
		}
		return b.destroy(ctx, t)
	}
	forget, err := b.shed(ctx, t, func(v volume) bool { return v.Keep || v.Dropped })
	if err != nil {
		return err
	}
	t.Mark.Stage = mark.Holder
	// Without the option, an instance that is stopped stays so when its host boots.
	return b.write(ctx, t, &t.Mark, forget, func(d *draft) { delete(d.Config, "boot.autostart") })
}

func (b *Backend) destroy(ctx context.Context, t *backend.Target) error {
	if _, err := b.shed(ctx, t, func(volume) bool { return false }); err != nil {
		return err
	}
	return api.Failed("delete", t.Machine.ID, b.api.Delete(ctx, api.Path("instances", t.Machine.ID)))
}
