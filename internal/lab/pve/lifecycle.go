package pve

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// checkNewVM tells whether the caller may make a VM with an id, in the pool that it names.
func (k *call) checkNewVM(id int) error {
	if _, exists := k.pools[k.p["pool"]]; k.has("pool") && !exists {
		return forbidden(fmt.Sprintf("pool '%s' does not exist", k.p["pool"]))
	}
	if k.needOnVM(id, "VM.Allocate") != nil {
		return forbidden("")
	}
	return nil
}

// reserve takes an id until the call's task fails.
func (k *call) reserve(id int, config map[string]string) *vm {
	v := k.addVM(id, k.host, config)
	k.undo = append(k.undo, func() { delete(k.vms, id) })
	return v
}

func (k *call) discardOnFailure(v *volume) {
	if v != nil {
		k.undo = append(k.undo, func() { k.discard(v) })
	}
}

func (k *call) create() (any, error) {
	id := k.number("vmid", 0)
	set, err := k.options()
	if err := cmp.Or(k.checkNewVM(id), err, k.checkOptions(id, set)); err != nil {
		return nil, err
	}
	if k.has("archive") {
		return nil, fail("the lab cannot restore backups")
	}
	if other := k.vms[id]; other != nil {
		return nil, fail("unable to create VM %d - VM %[1]d already exists on node '%s'", id, other.host.name)
	}
	v := k.reserve(id, map[string]string{"lock": "create"})
	return k.startTask("qmcreate", id, func() error {
		if err := k.build(v, set); err != nil {
			return fail("unable to create VM %d - %v", id, err)
		}
		if k.on("ha-managed") {
			k.ha["resources"][v.sid()] = object{"sid": v.sid(), "type": "vm", "state": map[bool]string{true: "started", false: "stopped"}[k.on("start")]}
		}
		if k.on("start") {
			return k.fork().powerTask(v, true)
		}
		return nil
	})
}

func (k *call) build(v *vm, set map[string]string) error {
	made := &vm{id: v.id, config: maps.Clone(set)}
	maps.DeleteFunc(made.config, func(name, value string) bool { return value == "" || rules.IsDrive(name) })
	k.spend(costClone)
	for _, slot := range slots(set, driveFamilies...) {
		value, vol, err := k.makeDrive(made, slot, parseDrive(slot, set[slot]))
		if err != nil {
			return err
		}
		made.config[slot] = value
		k.discardOnFailure(vol)
	}
	if _, tagged := set["tags"]; tagged && k.cfg.Version > 8 { // ignores the pool
		if err := k.need(vmPath(v.id), "VM.Config.Options"); err != nil {
			return err
		}
	}
	v.config = map[string]string{
		"boot": formatBootOrder(made.defaultBootOrder()), "smbios1": "uuid=" + NewUUID(), "vmgenid": NewUUID(),
		"meta": fmt.Sprint("creation-qemu=10.0.0,ctime=", time.Now().Unix()),
	}
	maps.Copy(v.config, made.config)
	v.pool = k.p["pool"]
	return nil
}

// cloneJob is a checked request to clone.
type cloneJob struct {
	source  *vm
	target  *host
	full    bool
	storage *storage // nil to stay on the source's
}

func (k *call) checkClone() (job cloneJob, err error) {
	id := k.number("vmid", 0)
	job.source, job.target = k.vms[id], k.findHost(cmp.Or(k.p["target"], k.host.name))
	switch {
	case job.target == nil:
		return job, fail("no such cluster node '%s'", k.p["target"])
	case job.source == nil || job.source.host != k.host:
		return job, fail("unable to find configuration file for VM %d on node '%s'", id, k.host.name)
	case k.has("snapname"):
		return job, fail("the lab cannot clone from a snapshot")
	}
	job.full = k.on("full") || !k.has("full") && !job.source.template()
	for _, name := range []string{"storage", "format"} {
		if k.has(name) && !job.full {
			return job, fail("parameter '%s' not allowed for linked clones", name)
		}
	}
	if k.has("storage") {
		if err := k.checkImageStorage(k.p["storage"]); err != nil {
			return job, err
		}
		if job.storage, _ = k.findStorage(k.p["storage"]); job.target != k.host && !job.storage.shared {
			return job, fail("can't clone to non-shared storage '%s'", job.storage.name)
		}
	}
	err = k.checkWritable(job.source)
	for _, slot := range slots(job.source.config, "net") {
		err = cmp.Or(err, k.checkBridge(slot, job.source.config[slot]))
	}
	for _, slot := range job.source.drives() {
		err = cmp.Or(err, k.checkClonedDrive(job, slot))
	}
	if other := k.vms[k.number("newid", 0)]; err == nil && other != nil && other.host == k.host {
		err = fail("unable to create VM %d: config file already exists", other.id)
	}
	return job, err
}

func (k *call) checkClonedDrive(job cloneJob, slot string) error {
	d := job.source.drive(slot)
	if d.empty() {
		return nil
	}
	s, err := k.findStorage(d.storage())
	vol := k.findVolume(k.host, d["file"])
	switch {
	case err != nil:
		return err
	case job.target != k.host && !s.shared:
		return fail("can't clone VM to node '%s' (VM uses local storage)", job.target.name)
	case d.cdrom():
		return nil
	case vol == nil:
		return fail("volume '%s' does not exist", d["file"])
	case !job.full && !vol.isBase():
		return fail("Linked clone feature is not supported for '%s' (%s)", d["file"], slot)
	}
	return k.need(cmp.Or(job.storage, s).aclPath(), "Datastore.AllocateSpace")
}

func (k *call) clone() (any, error) {
	id, newID := k.number("vmid", 0), k.number("newid", 0)
	if err := k.checkNewVM(newID); err != nil {
		return nil, err
	}
	if _, err := k.checkClone(); err != nil {
		return nil, err
	}
	return k.startTask("qmclone", id, func() error {
		releaseSource, err := k.flock(id, k.vms[id] == nil || !k.vms[id].running(), time.Second)
		if err != nil {
			return err
		}
		defer releaseSource()
		releaseNew, err := k.flock(newID, false, time.Second)
		if err != nil {
			return err
		}
		defer releaseNew()
		job, err := k.checkClone()
		if err != nil {
			return err
		}
		if other := k.vms[newID]; other != nil {
			return fail("unable to create VM %d: VM %[1]d already exists on node '%s'", newID, other.host.name)
		}
		k.logf("creating a clone of VM %d with ID %d", id, newID)
		v := k.reserve(newID, map[string]string{"lock": "clone", "description": " qmclone temporary file"})
		config, err := k.cloneConfig(job, newID)
		if err != nil {
			return fail("clone failed: %v", err)
		}
		v.config, v.host, v.pool = config, job.target, k.p["pool"]
		return nil
	})
}

func (k *call) cloneConfig(job cloneJob, id int) (map[string]string, error) {
	config := maps.Clone(job.source.config)
	maps.DeleteFunc(config, func(name, _ string) bool {
		return name == "template" || name == "parent" || rules.Family(name) == "unused"
	})
	config["name"] = cmp.Or(k.p["name"], "Copy-of-VM-"+cmp.Or(config["name"], k.p["vmid"]))
	config["smbios1"], config["vmgenid"] = "uuid="+NewUUID(), NewUUID()
	if description := strings.TrimRight(k.p["description"], " \t\r\n"); description != "" {
		config["description"] = description
	}
	for _, slot := range slots(config, "net") {
		nic := rules.Split(slot, config[slot])
		delete(nic, "macaddr")
		config[slot] = formatNIC(nic)
	}
	k.spend(costClone)
	k.pause(waitClone)
	for _, slot := range slots(config, driveFamilies...) {
		d := parseDrive(slot, config[slot])
		from := k.findVolume(k.host, d["file"])
		var made *volume
		var err error
		switch {
		case from == nil: // an ISO
			continue
		case d.cloudInit():
			made, err = k.allocate(newVolume{storage: cmp.Or(job.storage, from.storage), owner: id, size: cloudInitSize, cloudInit: true})
		case job.full:
			k.logf("create full clone of drive %s (%s)", slot, d["file"])
			made, err = k.copyVolume(from, cmp.Or(job.storage, from.storage), id, k.p["format"])
		default:
			k.logf("create linked clone of drive %s (%s)", slot, d["file"])
			made, err = k.linkVolume(from, id)
		}
		if err != nil {
			return nil, err
		}
		k.discardOnFailure(made)
		config[slot] = d.attach(made)
	}
	return config, nil
}

func (k *call) makeTemplate() (any, error) {
	check := func(v *vm) error {
		switch {
		case len(v.snapshots) > 0:
			return fail("unable to create template, because VM contains snapshots")
		case v.template() && !k.has("disk"):
			return fail("you can't convert a template to a template")
		case v.running():
			return fail("you can't convert a VM to template if VM is running")
		}
		return k.checkWritable(v)
	}
	return k.checkedTask("qmtemplate", check, func(v *vm) error {
		v.config["template"] = "1"
		for _, slot := range v.drives() {
			d := v.drive(slot)
			vol := k.findVolume(k.host, d["file"])
			if vol != nil && !d.cdrom() && vol.storage.kind != "lvm" && cmp.Or(k.p["disk"], slot) == slot {
				k.spend(costVolume)
				vol.markAsBase()
				v.config[slot] = d.attach(vol)
			}
		}
		return nil
	})
}

// checkedTask checks a VM before the reply, and again in the task that changes it.
func (k *call) checkedTask(kind string, check, change func(*vm) error) (any, error) {
	v, err := k.findVM()
	if err == nil {
		err = check(v)
	}
	if err != nil {
		return nil, err
	}
	return k.vmTask(kind, func(v *vm) error {
		if err := check(v); err != nil {
			return err
		}
		return change(v)
	})
}

func (k *call) destroy() (any, error) {
	check := func(v *vm) error {
		switch {
		case v.config["protection"] == "1":
			return fail("can't remove VM %d - protection mode enabled", v.id)
		case k.ha["resources"][v.sid()] != nil && !k.on("purge"):
			return fail("unable to remove VM %d - used in HA resources and purge parameter not set.", v.id)
		case v.running():
			return fail("VM %d is running - destroy failed", v.id)
		}
		return nil
	}
	return k.checkedTask("qmdestroy", check, func(v *vm) error {
		doomed := k.ownVolumes(v, k.on("destroy-unreferenced-disks"))
		for _, vol := range doomed {
			if vol.isBase() && vol.hasClones() {
				return fail("base volume '%s' is still in use by linked cloned", vol.id())
			}
		}
		k.spend(costDestroy)
		for _, vol := range doomed {
			if err := k.freeVolume(vol); err != nil { // the disk leaks
				k.warnf("Could not remove disk '%s', check manually: %v", vol.id(), err)
			}
		}
		k.unmanage(v.sid())
		delete(k.vms, v.id)
		return nil
	})
}

// ownVolumes lists the volumes that a VM owns and, unless all are wanted, refers to.
func (k *call) ownVolumes(v *vm, all bool) []*volume {
	var own []*volume
	add := func(vol *volume) {
		if vol != nil && vol.owner == v.id && !slices.Contains(own, vol) {
			own = append(own, vol)
		}
	}
	configs := []map[string]string{v.config, v.pending}
	for _, saved := range v.snapshots {
		configs = append(configs, saved.config)
	}
	for _, config := range configs {
		for _, slot := range (&vm{config: config}).disks() {
			add(k.findVolume(v.host, parseDrive(slot, config[slot])["file"]))
		}
	}
	for _, s := range k.storages {
		for key, vol := range s.volumes {
			if all && key == s.key(v.host, key.name) {
				add(vol)
			}
		}
	}
	return own
}
