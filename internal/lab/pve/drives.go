package pve

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// drive is the parsed value of a drive option.
type drive map[string]string

func parseDrive(slot, value string) drive { return rules.Split(slot, value) }

var (
	cloudInitFile = regexp.MustCompile(`[:/](vm-\d+-)?cloudinit(\.\w+)?$`)
	newDiskFile   = regexp.MustCompile(`^([^/:\s]+):(\d+(\.\d+)?)$`)
)

func (d drive) String() string  { return rules.Join(d["file"], d, "file") }
func (d drive) cloudInit() bool { return cloudInitFile.MatchString(d["file"]) }
func (d drive) cdrom() bool     { return d["media"] == "cdrom" || d.cloudInit() }
func (d drive) empty() bool     { return d["file"] == "none" || d["file"] == "cdrom" }

func (d drive) storage() string {
	name, _, _ := strings.Cut(d["file"], ":")
	return name
}

func (d drive) attach(v *volume) string {
	d["file"], d["size"] = v.id(), rules.Size(v.size)
	delete(d, "format")
	delete(d, "import-from")
	return d.String()
}

// checkDrive makes the checks that come before the reply.
func (k *call) checkDrive(slot string, d drive) error {
	isNew := newDiskFile.MatchString(d["file"])
	if source := d["import-from"]; source != "" {
		if !isNew || !strings.HasSuffix(d["file"], ":0") {
			return badParam(slot, "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>")
		}
		if _, content := k.findFile(k.host, source); content != "" && content != "import" {
			return badParam(slot, "%s has wrong type '%s' - needs to be 'images' or 'import'", source, content)
		}
		if err := k.checkImport(source); err != nil {
			return err
		}
	}
	switch _, content := k.findFile(k.host, d["file"]); {
	case d.empty():
		return nil
	case content == "iso" && !d.cdrom():
		return badParam(slot, "explicit 'media=cdrom' is required for iso images")
	case content != "" && content != "iso":
		return badParam(slot, "%s has wrong type '%s' - needs to be 'images' or 'iso'", d["file"], content)
	case !isNew && !d.cloudInit():
		return k.checkAccess(d["file"])
	}
	return k.checkImageStorage(d.storage())
}

func (k *call) checkImport(source string) error {
	if v := k.findVolume(k.host, source); v != nil && k.vms[v.owner] != nil {
		return k.need(vmPath(v.owner), "VM.Clone")
	}
	return k.checkAccess(source)
}

func (k *call) checkImageStorage(name string) error {
	if err := k.need("/storage/"+name, "Datastore.AllocateSpace"); err != nil {
		return err
	}
	s, err := k.findStorage(name)
	if err == nil && !s.holds("images") {
		return fail("storage '%s' does not support vm images", name)
	}
	return err
}

func (k *call) checkDrivePrivileges(id int, d drive) error {
	switch {
	case d.cloudInit():
		return cmp.Or(k.needOnVM(id, "VM.Config.Cloudinit"), k.needOnVM(id, "VM.Config.CDROM"))
	case d.cdrom():
		return k.needOnVM(id, "VM.Config.CDROM")
	}
	return k.needOnVM(id, "VM.Config.Disk")
}

// makeDrive allocates what a drive option asks for. It returns the value to store, and the volume if it is new.
func (k *call) makeDrive(v *vm, slot string, d drive) (string, *volume, error) {
	if d.empty() {
		return d.String(), nil, nil
	}
	if existing := k.findVolume(k.host, d["file"]); existing != nil {
		return d.attach(existing), nil, nil
	}
	size := newDiskFile.FindStringSubmatch(d["file"])
	if size == nil && !d.cloudInit() {
		path, _ := k.findFile(k.host, d["file"])
		info, err := os.Stat(path)
		if err != nil {
			return "", nil, fail("volume '%s' does not exist", d["file"])
		}
		d["size"] = rules.Size(info.Size())
		return d.String(), nil, nil
	}
	s, err := k.findStorage(d.storage())
	if err != nil {
		return "", nil, err
	}
	var made *volume
	switch {
	case d.cloudInit():
		return k.makeCloudInitDrive(v, slot, s)
	case d["import-from"] != "":
		made, err = k.importVolume(d["import-from"], s, v.id, d["format"])
	default:
		gib, _ := strconv.ParseFloat(size[2], 64)
		bytes := cmp.Or(map[string]int64{"efidisk0": 528 << 10, "tpmstate0": 4 << 20}[slot], int64(gib*(1<<30)))
		made, err = k.allocate(newVolume{storage: s, owner: v.id, format: d["format"], size: bytes})
	}
	if err != nil {
		return "", nil, err
	}
	value := d.attach(made)
	k.logf("%s: successfully created disk '%s'", slot, value)
	return value, made, nil
}

func (k *call) makeCloudInitDrive(v *vm, slot string, s *storage) (string, *volume, error) {
	for _, other := range v.drives() {
		if v.drive(other).cloudInit() {
			return "", nil, fail("%s - cloud-init drive is already attached at '%s'", slot, other)
		}
	}
	made, err := k.allocate(newVolume{storage: s, owner: v.id, size: cloudInitSize, cloudInit: true})
	if err != nil {
		return "", nil, err
	}
	return made.id() + ",media=cdrom", made, nil
}

func (k *call) importVolume(source string, s *storage, owner int, format string) (*volume, error) {
	if from := k.findVolume(k.host, source); from != nil {
		if holder := k.vms[from.owner]; holder != nil && holder.host != k.host {
			return nil, fail("owner VM %d not on local node", from.owner)
		}
		return k.copyVolume(from, s, owner, format)
	}
	path, _ := k.findFile(k.host, source)
	if path == "" {
		return nil, fail("volume '%s' does not exist", source)
	}
	size, err := imageSize(path, extension(path))
	if err != nil {
		return nil, err
	}
	if format = cmp.Or(format, extension(path)); s.path == "" {
		format = "raw"
	}
	k.spend(costImport)
	return k.allocate(newVolume{storage: s, owner: owner, format: format, size: size, fill: func(file string) error {
		return k.cfg.Driver.ImportDisk(file, path, extension(path))
	}})
}

// release deals with the volume of a drive that has left the config: a disk of
// the VM's own becomes unused, and a cloud-init drive is deleted.
func (k *call) release(v *vm, d drive) {
	vol := k.findVolume(v.host, d["file"])
	if vol == nil || vol.owner != v.id {
		return
	}
	for _, config := range []map[string]string{v.config, v.pending} {
		for _, slot := range slots(config, append([]string{"unused"}, driveFamilies...)...) {
			if parseDrive(slot, config[slot])["file"] == d["file"] {
				return
			}
		}
	}
	if !d.cloudInit() {
		v.config[v.freeUnusedSlot()] = d["file"]
	} else if err := k.freeVolume(vol); err != nil { // the volume leaks, and the call succeeds
		k.logf("%v", err)
	}
}

func (v *vm) freeUnusedSlot() string {
	for i := 0; ; i++ {
		if slot := fmt.Sprint("unused", i); v.config[slot] == "" {
			return slot
		}
	}
}

func (k *call) resize() (any, error) {
	slot := k.p["disk"]
	return k.vmTask("resize", func(v *vm) (err error) {
		d := v.drive(slot)
		vol := k.findVolume(k.host, d["file"])
		switch {
		case d.cdrom():
			return fail("you can't resize a cdrom")
		case vol == nil:
			return fail("disk '%s' does not exist", slot)
		}
		if err := k.need(vol.storage.aclPath(), "Datastore.AllocateSpace"); err != nil {
			return err
		}
		size := rules.Bytes(k.p["size"])
		if strings.HasPrefix(k.p["size"], "+") {
			size += vol.size
		}
		k.spend(costResize)
		switch machine, running := v.machine, v.running(); {
		case size < vol.size:
			return fail("shrinking disks is not supported")
		case size == vol.size:
			return nil
		case vol.storage.full:
			return vol.storage.noSpace()
		case running:
			k.unlocked(func() { err = machine.ResizeDrive(slot, size) })
		default:
			k.unlocked(func() { err = k.cfg.Driver.ResizeDisk(vol.file, size) })
		}
		if err == nil {
			vol.size = size
			v.config[slot] = d.attach(vol)
		}
		return err
	})
}

func (k *call) moveDisk() (any, error) {
	v, err := k.findVM()
	if err != nil {
		return nil, err
	}
	switch {
	case k.has("storage") && k.has("target-vmid"):
		return nil, badParam("storage", "either set 'storage' or 'target-vmid', but not both")
	case k.has("target-vmid"):
		return k.reassignDisk(v)
	case !k.has("storage"):
		return nil, badParam("storage", "both 'storage' and 'target-vmid' missing, either needs to be set")
	}
	slot := k.p["disk"]
	if err := cmp.Or(k.checkImageStorage(k.p["storage"]), k.checkWritable(v), k.checkMovable(v, slot)); err != nil {
		return nil, err
	}
	target, _ := k.findStorage(k.p["storage"])
	if old := k.findVolume(k.host, v.drive(slot)["file"]); old.storage == target && cmp.Or(k.p["format"], old.format) == old.format {
		return nil, fail("you can't move to the same storage with same format")
	}
	return k.vmTask("qmmove", func(v *vm) error {
		if err := k.checkMovable(v, slot); err != nil {
			return err
		}
		old := k.findVolume(k.host, v.drive(slot)["file"])
		moved, err := k.copyVolume(old, target, v.id, k.p["format"])
		if err != nil {
			return fail("storage migration failed: %v", err)
		}
		// The guest carries on with the file that it knows.
		moved.file, old.file, moved.pinned, old.pinned = old.file, moved.file, old.pinned, false
		before := v.drive(slot)
		v.config[slot] = v.drive(slot).attach(moved)
		if k.on("delete") {
			return k.freeVolume(old)
		}
		k.release(v, before)
		return nil
	})
}

func (k *call) checkMovable(v *vm, slot string) error {
	switch d := v.drive(slot); {
	case d.cdrom():
		return fail("you can't move a cdrom")
	case k.findVolume(k.host, d["file"]) == nil:
		return fail("disk '%s' does not exist", slot)
	case v.inSnapshot(d["file"]) && (k.on("delete") || k.has("target-vmid")):
		return fail("you can't move a disk with snapshots (and delete the source)")
	}
	return nil
}

// reassignDisk hands a disk to another VM on the same host.
func (k *call) reassignDisk(source *vm) (any, error) {
	slot, targetID := k.p["disk"], k.number("target-vmid", 0)
	targetSlot := cmp.Or(k.p["target-disk"], slot)
	check := func() error {
		switch target := k.vms[targetID]; {
		case target == nil:
			return fail("could not find VM %d", targetID)
		case target == source:
			return badParam("target-vmid", "must be different than source VMID to reassign disk")
		case target.host != source.host:
			return fail("Both VMs need to be on the same node (%s != %s)", source.host.name, target.host.name)
		case target.config[targetSlot] != "":
			return fail("Target disk key '%s' is already in use for VM '%d'", targetSlot, targetID)
		case source.running() && rules.IsDrive(slot):
			return fail("Cannot move disk to another VM while the source VM is running - detach first")
		}
		return k.checkMovable(source, slot)
	}
	if err := cmp.Or(k.need(vmPath(targetID), "VM.Config.Disk"), k.checkWritable(source), check()); err != nil {
		return nil, err
	}
	return k.vmTask("qmmove", func(source *vm) error {
		return k.withVM(targetID, func(target *vm) error {
			if err := check(); err != nil {
				return err
			}
			d := source.drive(slot)
			vol := k.findVolume(k.host, d["file"])
			vol.unplace()
			vol.owner = targetID
			vol.place(vol.storage, k.host, false)
			delete(source.config, slot)
			source.dropFromBootOrder(slot)
			if target.config[targetSlot] = d.attach(vol); !rules.IsDrive(targetSlot) {
				target.config[targetSlot] = vol.id()
			}
			return k.applyPending(source)
		})
	})
}
