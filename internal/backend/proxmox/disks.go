package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// shrinks allows for storages that round a volume up to whole extents.
func shrinks(actual, want int64) bool { return actual-want >= 4*units.MiB }

// recordFor is the VM's record or, for one being adopted, the record that fits it: declared disks
// take its data disks by serial number, or else in slot order.
func recordFor(t *backend.Target, s *state) record {
	if s.record.Boot != "" || t.Node == nil {
		return s.record
	}
	r := record{Boot: s.config.BootDisk()}.clone()
	free := slices.DeleteFunc(dataDisks(s.config), func(slot string) bool { return slot == r.Boot })
	take := func(match func(slot string) bool) string {
		i := slices.IndexFunc(free, match)
		if i < 0 {
			return ""
		}
		slot := free[i]
		free = slices.Delete(free, i, i+1)
		return slot
	}
	serial := func(name string) func(string) bool {
		return func(slot string) bool { return s.config.Props(slot).Get("serial") == name }
	}
	r.SeedSlot = take(serial(seedSerial))
	for _, bySerial := range []bool{true, false} {
		for _, disk := range t.Node.Disks {
			if _, found := r.Disks[disk.Name]; found {
				continue
			}
			if slot := take(func(slot string) bool { return !bySerial || serial(disk.Name)(slot) }); slot != "" {
				r.Disks[disk.Name] = diskRecord{Slot: slot, Keep: spec.On(disk.Keep)}
			}
		}
	}
	return r
}

// place is where a disk is attached. Edits ask each time, as an earlier edit may have moved it.
type place struct {
	get func(*draft) string
	set func(*draft, string)
}

func (c *comparison) disks() {
	if slot := c.record.Boot; c.config[slot] != "" {
		boot := place{func(d *draft) string { return d.record.Boot }, (*draft).bootFrom}
		c.volume("disk", "storage", slot, int64(c.n.Disk), c.n.Storage)
		c.drive("boot_disk", slot, boot, c.n.BootDisk)
	}
	for i, disk := range c.n.Disks {
		c.disk(fmt.Sprintf("disks[%d]", i), disk)
	}
	for _, name := range slices.Sorted(maps.Keys(c.record.Disks)) {
		slot := c.record.Disks[name].Slot
		switch {
		case c.config[slot] == "" || slices.ContainsFunc(c.n.Disks, func(d spec.Disk) bool { return d.Name == name }):
		case c.config.Bool("protection"):
			c.refuse("disks", name+" attached", "detached", "lift the VM's protection by hand first")
		default:
			// Pulling a disk from under a running guest is no live change.
			c.add("disks", name+" attached", name+" detached", backend.Restart, func(d *draft) {
				if d.config[slot] != "" {
					d.record.Disks[name] = diskRecord{Volume: d.config.Volume(slot), Size: sizeOf(d.config, slot), Keep: d.record.Disks[name].Keep}
					d.detach(slot)
				}
			})
		}
	}
}

func (c *comparison) disk(field string, want spec.Disk) {
	had := c.record.Disks[want.Name]
	at := place{
		func(d *draft) string { return d.record.Disks[want.Name].Slot },
		func(d *draft, slot string) {
			d.record.Disks[want.Name] = diskRecord{Slot: slot, Keep: spec.On(want.Keep)}
		},
	}
	if c.config[had.Slot] != "" {
		c.volume(field+".size", field+".storage", had.Slot, int64(want.Size), want.Storage)
		c.drive(field, had.Slot, at, want.Drive)
		c.flag(field+".keep", had.Keep, new(spec.On(want.Keep)), backend.Live, func(d *draft) { at.set(d, at.get(d)) })
		return
	}
	bus, class := cmp.Or(want.Bus, "scsi"), plugged(c.config, "disk")
	if bus == "sata" || bus == "ide" {
		class = backend.Restart
	}
	props := withFlags(api.Props{{Key: "serial", Value: want.Name}}, want.Drive)
	if unusedKey(c.config, had.Volume) == "" {
		c.add(field, "", want.Name+" of "+exactSize(int64(want.Size)), class, func(d *draft) {
			if d.config[at.get(d)] == "" {
				at.set(d, d.freeSlot(bus))
				d.allocate(at.get(d), c.storageFor(d, want.Storage), strconv.FormatFloat(float64(want.Size)/units.GiB, 'f', -1, 64), int64(want.Size), props)
			}
		})
		return
	}
	if shrinks(had.Size, int64(want.Size)) {
		c.refuse(field+".size", exactSize(had.Size), exactSize(int64(want.Size)), "a disk cannot shrink")
	}
	c.add(field, want.Name+" detached", want.Name+" attached", class, func(d *draft) {
		if d.config[at.get(d)] == "" {
			at.set(d, d.freeSlot(bus))
			d.setProps(at.get(d), append(api.Props{{Value: had.Volume}}, props...))
		}
		if int64(want.Size) > had.Size {
			d.after = append(d.after, c.resize(at.get(d), int64(want.Size)))
		}
		if want.Storage != "" && want.Storage != api.StorageOf(had.Volume) {
			d.after = append(d.after, c.move(at.get(d), want.Storage))
		}
	})
}

// volume compares a disk's size and storage. Both change while the guest runs.
func (c *comparison) volume(sizeField, storageField, slot string, size int64, storage string) {
	was := sizeOf(c.config, slot)
	// A VM that migrated to a host without that storage has not drifted.
	if storage != "" && (c.cluster.storage(c.t.Host, storage).Name != "" || !slices.Contains(c.cluster.storagesFor("images"), storage)) {
		c.add(storageField, storageOf(c.config, slot), storage, backend.Live, func(d *draft) {
			if d.base[slot] != "" && storageOf(d.base, slot) != storage {
				d.before = append(d.before, c.move(slot, storage))
			}
		})
	}
	if size != 0 && shrinks(was, size) {
		c.refuse(sizeField, exactSize(was), exactSize(size), "a disk cannot shrink")
	} else if size > was {
		c.add(sizeField, exactSize(was), exactSize(size), backend.Live, func(d *draft) {
			if d.base[slot] != "" && sizeOf(d.base, slot) < size {
				d.before = append(d.before, c.resize(slot, size))
			}
		})
	}
}

// drive compares how a disk is attached, which changes only while the VM is down.
func (c *comparison) drive(field, slot string, at place, want spec.Drive) {
	props := c.config.Props(slot)
	bus := cmp.Or(want.Bus, busOf(slot))
	if problem := unfitFlags(bus, want); problem != "" {
		c.refuse(field, busOf(slot), "these options", problem)
		return
	}
	c.add(field+".bus", busOf(slot), bus, backend.Restart, func(d *draft) {
		if from := at.get(d); busOf(from) != bus {
			to, kept := d.freeSlot(bus), d.config.Props(from)
			if bus == "virtio" {
				kept = kept.With("ssd", "")
			} else if bus != "scsi" {
				kept = kept.With("iothread", "")
			}
			d.setProps(to, kept)
			delete(d.config, from)
			at.set(d, to)
		}
	})
	set := func(only spec.Drive) edit {
		return func(d *draft) { d.setProps(at.get(d), withFlags(d.config.Props(at.get(d)), only)) }
	}
	c.flag(field+".iothread", api.IsTrue(props.Get("iothread")), want.IOThread, backend.Restart, set(spec.Drive{IOThread: want.IOThread}))
	c.flag(field+".discard", props.Get("discard") == "on", want.Discard, backend.Restart, set(spec.Drive{Discard: want.Discard}))
	c.flag(field+".ssd", api.IsTrue(props.Get("ssd")), want.SSD, backend.Restart, set(spec.Drive{SSD: want.SSD}))
}

func unfitFlags(bus string, want spec.Drive) string {
	switch {
	case spec.On(want.SSD) && bus == "virtio":
		return "a virtio disk cannot be an SSD: use scsi"
	case spec.On(want.IOThread) && (bus == "sata" || bus == "ide"):
		return "an I/O thread needs the scsi or virtio bus"
	}
	return ""
}

func withFlags(props api.Props, want spec.Drive) api.Props {
	for _, f := range []struct {
		key, on string
		want    *bool
	}{{"iothread", "1", want.IOThread}, {"discard", "on", want.Discard}, {"ssd", "1", want.SSD}} {
		if spec.On(f.want) {
			props = props.With(f.key, f.on)
		} else if f.want != nil {
			props = props.With(f.key, "")
		}
	}
	return props
}

// storageFor is where a new volume goes: the named storage, or the node's, or its boot disk's.
func (c *comparison) storageFor(d *draft, name string) api.Storage {
	name = cmp.Or(name, c.n.Storage, storageOf(d.config, d.record.Boot))
	s := c.cluster.storage(d.vm.Host, name)
	s.Name = name
	return s
}

// detach takes a disk out of its slot. Proxmox keeps it as unusedN.
func (d *draft) detach(slot string) { delete(d.config, slot) }

// dropVolume records that the volume in a slot is to be deleted once it is swapped out.
func (d *draft) dropVolume(slot string) { d.drop(d.base, slot) }

func (d *draft) drop(config api.Config, slot string) {
	disk := config[slot] != "" && config.Props(slot).Get("media") != "cdrom"
	// A snapshot needs its volumes, and Proxmox would refuse.
	if volume := config.Volume(slot); disk && config["parent"] == "" && !slices.Contains(d.record.Drop, volume) {
		d.record.Drop = append(d.record.Drop, volume)
	}
}

func (b *Backend) resize(slot string, size int64) job {
	return job{"", "VM.Config.Disk", func(ctx context.Context, vm api.VM) error {
		return failed("grow "+slot+" of", vm, b.task(ctx, http.MethodPut, vm.Path("resize"), api.Params{"disk": slot, "size": api.FormatSize(size)}))
	}}
}

func (b *Backend) move(slot, storage string) job {
	return job{"/storage/" + storage, "Datastore.AllocateSpace", func(ctx context.Context, vm api.VM) error {
		params := api.Params{"disk": slot, "storage": storage, "delete": true}
		if format := b.cluster.storage(vm.Host, storage).DiskFormat(); format != "" {
			params["format"] = format
		}
		return failed("move "+slot+" of", vm, b.taskOnce(ctx, http.MethodPost, vm.Path("move_disk"), params, func() (bool, error) {
			_, config, err := b.follow(ctx, vm)
			return storageOf(config, slot) == storage, err
		}, b.onStorage(vm.Host, storage)))
	}}
}
