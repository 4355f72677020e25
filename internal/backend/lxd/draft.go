package lxd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// writeTries bounds how often a write starts over because LXD has changed the instance's volatile keys.
const writeTries = 5

var errGone = errors.New("it is gone")

// draft is an instance's settings on their way to the server.
type draft struct {
	api.Settings
	record record
	// name is what the instance is to be called, and sizes how large its volumes are to be.
	name    string
	sizes   map[string]int64
	catalog *api.Catalog
}

// edit is one change to a draft. It is the Data of a Diff.
type edit func(*draft)

// draft starts from an instance as it is, with what a successor has set aside put back.
func (b *Backend) draft(inst *api.Instance, own *mark.Node, edits ...edit) *draft {
	d := &draft{Settings: inst.Settings, record: recordOf(own), name: inst.Name, sizes: map[string]int64{}, catalog: b.catalog}
	d.Config, d.Devices = map[string]string{}, api.Devices{}
	maps.Copy(d.Config, inst.Config)
	for name, device := range inst.Devices {
		d.Devices[name] = maps.Clone(device)
	}
	if luggage, has := d.Config[luggageKey]; has {
		_ = json.Unmarshal([]byte(luggage), &d.Settings) // if it is damaged, the declared devices are all there is
		delete(d.Config, luggageKey)
	}
	for _, change := range edits {
		change(d)
	}
	return d
}

// expanded is the devices with those of the profiles. Check reports a profile that is missing.
func (d *draft) expanded() api.Devices {
	inherited, _ := d.catalog.Inherited(d.Profiles)
	maps.Copy(inherited.Devices, d.Devices)
	return inherited.Devices
}

// device is the instance's own device of that name, which starts as a profile's or as blank.
func (d *draft) device(name string, blank map[string]string) map[string]string {
	if d.Devices[name] == nil {
		if d.Devices[name] = maps.Clone(d.expanded()[name]); d.Devices[name] == nil {
			d.Devices[name] = maps.Clone(blank)
		}
	}
	return d.Devices[name]
}

// put sets a key, or unsets it for "".
func put(values map[string]string, key, value string) {
	if values[key] = value; value == "" {
		delete(values, key)
	}
}

// stamp puts the mark on the draft.
func (d *draft) stamp(own mark.Node, id string) {
	own.ID, own.Platform = id, d.record.encode()
	d.Config[api.MarkKey] = own.Describe("")
}

// reread makes sure that an instance and its mark are still those that were planned for.
func (b *Backend) reread(ctx context.Context, m *backend.Machine) (*api.Instance, string, error) {
	inst, etag, err := b.api.Instance(ctx, m.ID)
	known := instanceOf(m).Config
	switch {
	case api.Is(err, http.StatusNotFound):
		err = fmt.Errorf("%w: %w", errGone, backend.ErrRaced)
	case err == nil && (inst.Config[api.MarkKey] != known[api.MarkKey] || known[uuidKey] != "" && inst.Config[uuidKey] != known[uuidKey]):
		err = fmt.Errorf("its mark has changed: %w", backend.ErrRaced)
	}
	return inst, etag, api.Failed("read", m.ID, err)
}

// refresh brings a Machine up to date after a write of our own.
func (b *Backend) refresh(ctx context.Context, m *backend.Machine, name string) error {
	inst, _, err := b.api.Instance(ctx, name)
	if api.Is(err, http.StatusNotFound) {
		err = fmt.Errorf("%w: %w", errGone, backend.ErrRaced)
	}
	if err != nil {
		return api.Failed("read", name, err)
	}
	now := b.describe(inst)
	now.Snapshots = m.Snapshots
	*m = *now
	return nil
}

// write makes the edits and records own, in one call that fails if anybody else was in between.
// With no mark, it takes ours off.
func (b *Backend) write(ctx context.Context, t *backend.Target, own *mark.Node, edits ...edit) error {
	m := t.Machine
	for try := 1; ; try++ {
		inst, etag, err := b.reread(ctx, m)
		if err != nil {
			return err
		}
		d := b.draft(inst, &t.Mark, func(d *draft) { d.record.Next, d.record.Succeeds = "", "" }, together(edits))
		d.record.UUID = inst.Config[uuidKey]
		if delete(d.Config, api.MarkKey); own != nil {
			d.stamp(*own, m.ID)
		}
		err = b.api.DoIf(ctx, etag, http.MethodPut, api.Path("instances", m.ID), d.Settings)
		if api.Is(err, http.StatusPreconditionFailed) && try < writeTries {
			continue
		}
		if err != nil {
			return api.Failed("configure", m.ID, err)
		}
		t.Mark.ID, t.Mark.Platform = m.ID, d.record.encode()
		written := d.Config[api.MarkKey]
		if err := b.refresh(ctx, m, m.ID); err != nil || instanceOf(m).Config[api.MarkKey] == written {
			return err
		}
		return api.Failed("configure", m.ID, backend.ErrRaced)
	}
}

func together(edits []edit) edit {
	return func(d *draft) {
		for _, change := range edits {
			change(d)
		}
	}
}

// editsOf gives the edits of all diffs but those of some fields.
func editsOf(diffs []backend.Diff, except ...string) (edits []edit) {
	for _, diff := range diffs {
		if change, ok := diff.Data.(edit); ok && !slices.Contains(except, diff.Field) {
			edits = append(edits, change)
		}
	}
	return edits
}

// configure is write, after the calls that the edits need besides: for volumes, and for a new name.
// Each of those is recorded first, under the mark that the instance has.
func (b *Backend) configure(ctx context.Context, t *backend.Target, own mark.Node, edits ...edit) error {
	m, standing := t.Machine, own
	if b.ours(m) {
		standing = *m.Mark
	}
	want := b.draft(instanceOf(m), &t.Mark, edits...)
	if err := b.provide(ctx, t, standing, want); err != nil {
		return err
	}
	if want.name != m.ID {
		if recordOf(m.Mark).Next != want.name || !b.ours(m) {
			if err := b.write(ctx, t, &standing, func(d *draft) { d.record.Next = want.name }); err != nil {
				return err
			}
		}
		if err := b.api.Do(ctx, http.MethodPost, api.Path("instances", m.ID), map[string]string{"name": want.name}); err != nil {
			return api.Failed("rename", m.ID, err)
		}
		m.ID, m.Name = want.name, want.name
	}
	return b.write(ctx, t, &own, edits...)
}
