package proxmox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// draft is a VM's configuration being edited. What differs from the base goes out in one call.
type draft struct {
	vm           api.VM
	base, config api.Config
	record       record
	notes        string
	stage        mark.Stage
	// retry says that an earlier attempt may have left disks behind.
	retry bool
	// before and after are calls of their own, around the configuration's.
	before, after []job
	// allocates maps each storage to the bytes that this draft takes there.
	allocates map[string]int64
	// unmark leaves the mark out.
	unmark bool
	err    error
}

// job is a call that cannot be part of a configuration write. It may run twice.
type job struct {
	// path and privilege are what it needs. An empty path is the VM's.
	path, privilege string
	run             func(ctx context.Context, vm api.VM) error
}

// edit changes a draft. Run on a configuration that it has already changed, it does nothing.
type edit func(*draft)

func newDraft(vm api.VM, config api.Config, r record, stage mark.Stage) *draft {
	return &draft{
		vm: vm, base: config, config: maps.Clone(config), record: r.clone(),
		notes: mark.Notes(config["description"]), stage: stage, allocates: map[string]int64{},
	}
}

// setProps stores a property string, unless a value would break out of its place.
func (d *draft) setProps(key string, props api.Props) {
	text, err := props.Format()
	if d.config[key] = text; err != nil {
		d.err = fmt.Errorf("%s: %w", key, err)
	}
}

// setLeading changes the value of a property string's default key, and keeps the other properties.
func (d *draft) setLeading(key, name, value string) {
	d.setProps(key, append(api.Props{{Value: value}}, d.config.Props(key).With("", "").With(name, "")...))
}

// allocate puts a new volume in a slot. size is in GiB, as Proxmox takes it.
func (d *draft) allocate(slot string, storage api.Storage, size string, bytes int64, props api.Props) {
	if slot != "tpmstate0" {
		props = props.With("format", storage.DiskFormat())
	}
	d.setProps(slot, append(api.Props{{Value: storage.Name + ":" + size}}, props...))
	d.allocates[storage.Name] += bytes
}

var busSlots = map[string]int{"ide": 4, "sata": 6, "scsi": 31, "virtio": 16}

// freeSlot is the lowest slot of a bus that neither the VM nor its record uses.
func (d *draft) freeSlot(bus string) string {
	for i := range busSlots[bus] {
		if slot := fmt.Sprint(bus, i); d.isFree(slot) {
			return slot
		}
	}
	d.err = fmt.Errorf("the %s bus has no free slot", bus)
	return ""
}

func (d *draft) isFree(slot string) bool {
	return d.config[slot] == "" && d.base[slot] == "" && slot != d.record.Boot && slot != d.record.SeedSlot
}

// bootFrom makes a slot the boot disk.
func (d *draft) bootFrom(slot string) {
	if d.record.Boot = slot; !slices.Contains(strings.Split(d.config.Props("boot").Get("order"), ";"), slot) {
		d.config["boot"] = "order=" + slot
	}
}

// changes are the parameters that turn the base into the draft.
func (d *draft) changes() api.Params {
	params := api.Params{}
	for key, value := range d.config {
		if strings.TrimRight(d.base[key], "\n") != value && d.base[key] != value {
			params[key] = value
		}
	}
	if removed := d.removed(); len(removed) > 0 {
		params["delete"] = strings.Join(removed, ",")
	}
	return params
}

// isWhole reports whether all of a draft that was sent shows in a configuration. The mark alone does
// not say so: Proxmox keeps what it had done before a failure.
func (d *draft) isWhole(now api.Config) bool {
	for key, value := range d.config {
		if value != d.base[key] && now[key] == d.base[key] {
			return false
		}
	}
	return !slices.ContainsFunc(d.removed(), func(key string) bool { return now[key] == d.base[key] })
}

func (d *draft) removed() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.base)), func(key string) bool {
		_, kept := d.config[key]
		return kept
	})
}

// removesOnlyCloudInit reports whether a cloud-init drive leaves the VM, and no disk with it.
func (d *draft) removesOnlyCloudInit() bool {
	drives := slices.DeleteFunc(d.removed(), func(key string) bool { return !slices.Contains(volumeKeys(d.base), key) })
	return len(drives) == 1 && isCloudInit(d.base, drives[0])
}
