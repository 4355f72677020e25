package lxd

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
)

// luggageKey holds the devices and MACs that a successor takes over once their owner is gone,
// as LXD gives no MAC, address or block volume to two instances.
const luggageKey = api.MarkKey + ".luggage"

// Replace gives a node a fresh root disk and seed, in place where the server can do that.
func (b *Backend) Replace(ctx context.Context, t *backend.Target) error {
	seed, err := seedOf(t)
	if err != nil {
		return err
	}
	m, diffs := t.Machine, b.Diff(t)
	if err := b.losable(ctx, t); err != nil {
		return err
	}
	standing := *m.Mark
	inPlace := b.api.Has("instances_rebuild") && !m.Snapshots && standing.Stage != mark.Cloned
	if inPlace {
		standing.Stage = mark.Swapping
	}
	// The hardware comes first, so that LXD refuses what it will while the old disk is still there.
	if err := b.configure(ctx, t, standing, editsOf(diffs, "protection", "vm_name")...); err != nil {
		return err
	}
	name := m.ID
	if !t.Node.Ignores("vm_name") || strings.HasPrefix(name, b.sparePrefix()) {
		name = t.Node.VMName
	}
	if inPlace {
		err = api.Failed("rebuild", m.ID, b.api.Do(ctx, http.MethodPost, api.Path("instances", m.ID, "rebuild"), map[string]any{"source": originOf(t).image}))
		if err == nil {
			err = b.refresh(ctx, m, m.ID)
		}
	} else {
		err = b.succeed(ctx, t, name)
	}
	if err != nil {
		return err
	}
	return b.configure(ctx, t, t.Mark, together(editsOf(diffs)), seed, func(d *draft) { d.name = name })
}

// sparePrefix starts the names that this deployment's successors have until they take over.
func (b *Backend) sparePrefix() string {
	return fmt.Sprintf("drover-%.3x-", sha256.Sum256([]byte(b.d.Name)))
}

// succeed makes a marked successor, and only then deletes the node's instance. So at any moment
// one of the two records the node's addresses and volumes.
func (b *Backend) succeed(ctx context.Context, t *backend.Target, name string) error {
	old := instanceOf(t.Machine)
	d := b.draft(old, &t.Mark)
	luggage := struct {
		Config  map[string]string `json:"config"`
		Devices api.Devices       `json:"devices"`
	}{map[string]string{}, d.Devices}
	for key, value := range d.Config {
		if strings.HasPrefix(key, "volatile.") && strings.HasSuffix(key, ".hwaddr") {
			luggage.Config[key] = value
		}
	}
	text, err := json.Marshal(luggage)
	if err != nil {
		return err
	}
	maps.DeleteFunc(d.Config, func(key, _ string) bool {
		return strings.HasPrefix(key, "volatile.") || strings.HasPrefix(key, "image.")
	})
	d.Config[luggageKey], d.Architecture, d.Devices = string(text), "", api.Devices{}
	if root := old.Devices.Root(); root != "" {
		d.Devices[root] = old.Devices[root]
	}
	d.record.UUID, d.record.Succeeds, d.record.Next = "", old.Config[uuidKey], name
	successor, err := b.launch(ctx, t, d, b.sparePrefix()+t.Mark.Salt, mark.Swapping)
	if err != nil {
		return err
	}
	if err := b.losable(ctx, t); err != nil {
		return err
	}
	if err := b.api.Delete(ctx, api.Path("instances", old.Name)); err != nil {
		return api.Failed("delete", old.Name, err)
	}
	*t.Machine = *successor
	return nil
}

// setSparesAside hides each successor whose node still has its instance. One that is alone is the node.
func (b *Backend) setSparesAside(world *backend.World) {
	uuids := map[string]bool{}
	for _, m := range world.Machines {
		if b.ours(m) {
			uuids[instanceOf(m).Config[uuidKey]] = true
		}
	}
	b.spares, b.taken = nil, map[string]bool{}
	world.Machines = slices.DeleteFunc(world.Machines, func(m *backend.Machine) bool {
		b.taken[m.Name] = true
		succeeds := recordOf(m.Mark).Succeeds
		spare := b.ours(m) && !m.Running && succeeds != "" && uuids[succeeds]
		if spare {
			b.spares = append(b.spares, m)
		}
		return spare
	})
}

// Chores deletes the spares.
func (b *Backend) Chores([]*backend.Work) (chores []backend.Chore) {
	for _, m := range b.spares {
		chores = append(chores, backend.Chore{
			Name: m.Name, Action: plan.Remove, Reason: "it was to replace node " + m.Mark.Name + ", and never did", Early: true,
			Do: func(ctx context.Context) error { return b.dropSpare(ctx, m) },
		})
	}
	return chores
}

// dropSpare looks again first, as another run may have made it the node by now.
func (b *Backend) dropSpare(ctx context.Context, spare *backend.Machine) error {
	machines, err := b.machines(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(machines, func(m *backend.Machine) bool { return instanceOf(m).Config[uuidKey] == recordOf(spare.Mark).Succeeds }) {
		return backend.ErrRaced
	}
	if _, _, err := b.reread(ctx, spare); errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		return err
	}
	return api.Failed("delete", spare.ID, b.api.Delete(ctx, api.Path("instances", spare.ID)))
}
