package pve

import (
	"cmp"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

func (k *call) resize() (any, error) {
	slot := k.p["disk"]
	return k.vmTask("resize", func(v *vm) error {
		d := v.drive(slot)
		vol := k.findVolume(k.host, d["file"])
		switch {
		case d.cdrom():
			return fail("you can't resize a cdrom")
		case vol == nil:
			return fail("disk '%s' does not exist", slot)
		}
		if err := cmp.Or(k.need(vol.storage.aclPath(), "Datastore.AllocateSpace"), vol.storage.activate(k.host)); err != nil {
			return err
		}
		vol.active = true
		size := rules.Bytes(k.p["size"])
		if strings.HasPrefix(k.p["size"], "+") {
			size += vol.size
		}
		k.spend(costResize)
		if size < vol.size {
			return fail("shrinking disks is not supported")
		}
		if size == vol.size {
			return nil
		}
		if err := k.grow(v, slot, vol, size); err != nil {
			return err
		}
		v.config[slot] = d.attachSized(vol, size)
		return nil
	})
}

func (k *call) grow(v *vm, slot string, vol *volume, size int64) error {
	grown := *vol
	grown.size = vol.storage.rounded(size, vol.format)
	err := vol.storage.checkRoom(k.host, grown.taken()-vol.taken())
	if err != nil {
		return err
	}
	if v.running() {
		machine := v.machine
		k.unlocked(func() { err = machine.ResizeDrive(slot, grown.size) })
	} else {
		k.unlocked(func() { err = k.cfg.Driver.ResizeDisk(grown.file, grown.size) })
	}
	if err == nil {
		vol.size = grown.size
	}
	return err
}
