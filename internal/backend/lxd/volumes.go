package lxd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

type volumeKey struct {
	Pool string `json:"pool"`
	Name string `json:"name"`
}

// volume is the custom volume behind one of `disks`. It is recorded before it is made, and its
// name holds a nonce, so a volume of that name is ours.
type volume struct {
	volumeKey
	Keep bool `json:"keep,omitempty"`
	// Dropped is set once the node no longer lists it. It is then detached.
	Dropped bool `json:"dropped,omitempty"`
}

func (v volumeKey) path() string {
	return api.Path("storage-pools", v.Pool, "volumes", "custom", v.Name)
}

func deviceOf(disk string) string { return "disk-" + disk }

type customVolume struct {
	Name   string            `json:"name"`
	Config map[string]string `json:"config"`
}

// readSizes lists the custom volumes, if any node has a use for them.
func (b *Backend) readSizes(ctx context.Context) error {
	b.sizes = map[volumeKey]int64{}
	if !slices.ContainsFunc(b.d.Nodes(), func(n *spec.Node) bool { return len(n.Disks) > 0 }) {
		return nil
	}
	for _, pool := range b.catalog.Pools {
		volumes, err := api.List[customVolume](ctx, b.api, api.Path("storage-pools", pool, "volumes", "custom"))
		if err != nil {
			return fmt.Errorf("listing the volumes of pool %s: %w", pool, err)
		}
		for _, v := range volumes {
			b.sizes[volumeKey{pool, v.Name}] = api.Bytes(v.Config["size"])
		}
	}
	return nil
}

func (c *comparison) volumes() {
	for i, disk := range c.n.Disks {
		c.volume(fmt.Sprintf("disks[%d]", i), disk)
	}
	for _, name := range slices.Sorted(maps.Keys(c.record.Volumes)) {
		v := c.record.Volumes[name]
		if !v.Dropped && !slices.ContainsFunc(c.n.Disks, func(d spec.Disk) bool { return d.Name == name }) {
			v.Dropped = !v.Keep
			if attached := c.Devices[deviceOf(name)] != nil; attached || v.Dropped {
				c.note(backend.Diff{Field: "disks", Old: name, Why: "its volume " + v.Name + " stays", Class: backend.Restart}, func(d *draft) {
					delete(d.Devices, deviceOf(name))
					d.record.Volumes[name] = v
				})
			}
		}
	}
}

func (c *comparison) volume(field string, disk spec.Disk) {
	device, devices := c.Devices[deviceOf(disk.Name)], c.expanded()
	had, recorded := c.record.Volumes[disk.Name]
	v := volume{volumeKey: had.volumeKey, Keep: spec.On(disk.Keep)}
	switch {
	case recorded:
	case device["pool"] != "": // of a node that was released, and is now adopted
		v.volumeKey = volumeKey{device["pool"], device["source"]}
	default:
		v.volumeKey = volumeKey{cmp.Or(disk.Storage, devices[devices.Root()]["pool"]), fmt.Sprintf("%s-%s-%.6s", c.n.Name, disk.Name, c.t.Mark.Salt)}
	}
	want := map[string]string{"type": "disk", "pool": v.Pool, "source": v.Name}
	if c.kind == spec.LXDContainer {
		want["path"] = cmp.Or(c.n.LXD.Mounts[disk.Name], "/mnt/"+disk.Name)
	}
	resize := func(d *draft) { d.record.Volumes[disk.Name], d.sizes[disk.Name] = v, int64(disk.Size) }
	attach := func(d *draft) { resize(d); maps.Copy(d.device(deviceOf(disk.Name), want), want) }
	c.refuse(field+".storage", v.Pool, cmp.Or(disk.Storage, v.Pool), "Drover moves no volume; give the disk another name to get a new one")
	size, exists := c.b.sizes[v.volumeKey]
	switch {
	case size > int64(disk.Size):
		c.refuse(field+".size", api.Size(size), api.Size(disk.Size), "a disk never shrinks")
	case device == nil || !exists || !recorded || had.Dropped:
		c.add(field, "", disk.Name+" ("+api.Size(disk.Size)+")", c.hot(), attach)
	default:
		c.add(field+".size", api.Size(size), api.Size(disk.Size), c.hot(), resize)
		c.add("lxd.mounts."+disk.Name, device["path"], want["path"], backend.Restart, attach)
		c.add(field+".keep", strconv.FormatBool(had.Keep), strconv.FormatBool(spec.On(disk.Keep)), backend.Live, func(d *draft) { d.record.Volumes[disk.Name] = v })
	}
}

// provide makes or grows the volumes that a draft asks for.
func (b *Backend) provide(ctx context.Context, t *backend.Target, standing mark.Node, want *draft) error {
	for _, disk := range slices.Sorted(maps.Keys(want.sizes)) {
		m, v, size := t.Machine, want.record.Volumes[disk], want.sizes[disk]
		if _, recorded := recordOf(m.Mark).Volumes[disk]; !recorded {
			if err := b.write(ctx, t, &standing, func(d *draft) { d.record.Volumes[disk] = v }); err != nil {
				return err
			}
		}
		var found customVolume
		config := map[string]string{"size": api.Size(size)}
		err := b.api.Get(ctx, b.api.On(m.Host, v.path()), &found)
		switch {
		case api.Is(err, http.StatusNotFound):
			err = b.api.Do(ctx, http.MethodPost, b.api.On(m.Host, api.Path("storage-pools", v.Pool, "volumes")), map[string]any{
				"name": v.Name, "type": "custom", "config": config,
				"content_type": map[string]string{spec.LXDContainer: "filesystem", spec.LXDMachine: "block"}[instanceOf(m).Type],
				"description":  fmt.Sprintf("Disk %s of node %s in deployment %s", disk, t.Mark.Name, t.Mark.Deployment),
			})
		case err == nil && api.Bytes(found.Config["size"]) < size:
			err = b.api.Do(ctx, http.MethodPatch, b.api.On(m.Host, v.path()), map[string]any{"config": config})
		}
		if err != nil {
			return api.Failed("provide volume "+v.Name+" for", m.ID, err)
		}
	}
	return nil
}

// shed detaches and deletes the volumes that do not outlive the node. The mark lists each until it is gone.
func (b *Backend) shed(ctx context.Context, t *backend.Target, keep func(volume) bool) (forget edit, err error) {
	m, doomed := t.Machine, recordOf(&t.Mark).Volumes
	maps.DeleteFunc(doomed, func(_ string, v volume) bool { return keep(v) })
	if len(doomed) > 0 {
		err = b.write(ctx, t, m.Mark, func(d *draft) {
			for disk := range doomed {
				delete(d.Devices, deviceOf(disk))
			}
		})
	}
	for _, v := range doomed {
		if err == nil {
			err = api.Failed("delete volume "+v.Name+" of", m.ID, b.api.Delete(ctx, b.api.On(m.Host, v.path())))
		}
	}
	return func(d *draft) { maps.DeleteFunc(d.record.Volumes, func(_ string, v volume) bool { return !keep(v) }) }, err
}
