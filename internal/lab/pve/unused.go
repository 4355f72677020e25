package pve

import (
	"fmt"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// checkUnused accepts only a volume that exists: unusedN can neither allocate nor import.
func (k *call) checkUnused(slot, value string) error {
	id := parseDrive(slot, value)["file"]
	if k.findVolume(k.host, id) == nil {
		return fail("unable to parse volume ID '%s'", id)
	}
	return k.checkAttach(id)
}

// dropAttachedFromUnused does what each write of a config does. A pending drive counts too.
func (v *vm) dropAttachedFromUnused() {
	for _, slot := range slots(v.config, "unused") {
		if id := v.config[slot]; attaches(v.config, id) || attaches(v.pending, id) {
			delete(v.config, slot)
		}
	}
}

func (v *vm) freeUnusedSlot() string {
	for i := 0; ; i++ {
		if slot := fmt.Sprint("unused", i); v.config[slot] == "" {
			return slot
		}
	}
}

func isUnused(name, _ string) bool { return rules.Family(name) == "unused" }

// release deals with the volume of a drive that has left the config: a disk of
// the VM's own becomes unused, and a cloud-init drive is deleted.
func (k *call) release(v *vm, d drive) {
	id := d["file"]
	vol := k.findVolume(v.host, id)
	if vol == nil || vol.owner != v.id {
		return
	}
	listed := slices.ContainsFunc(slots(v.config, "unused"), func(slot string) bool { return v.config[slot] == id })
	if listed || attaches(v.config, id) || attaches(v.pending, id) {
		return
	}
	if !d.cloudInit() {
		v.config[v.freeUnusedSlot()] = id
		return
	}
	if err := k.freeVolume(vol); err != nil { // the volume leaks, and the call succeeds
		k.logf("%v", err)
	}
}
