package pve

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// cloneJob is a checked request to clone.
type cloneJob struct {
	source  *vm
	target  *host
	full    bool
	storage *storage // nil to stay on the source's
}

func (k *call) checkClone() (job cloneJob, err error) {
	id := k.number("vmid", 0)
	job.source = k.vms[id]
	job.target = k.findHost(cmp.Or(k.p["target"], k.host.name))
	switch {
	case job.target == nil:
		return job, fail("no such cluster node '%s'", k.p["target"])
	case job.source == nil || job.source.host != k.host:
		return job, fail("unable to find configuration file for VM %d on node '%s'", id, k.host.name)
	case k.has("snapname"):
		return job, fail("the lab cannot clone from a snapshot")
	}
	job.full = !job.source.template()
	if k.has("full") {
		job.full = k.on("full")
	}
	for _, name := range []string{"storage", "format"} {
		if k.has(name) && !job.full {
			return job, fail("parameter '%s' not allowed for linked clones", name)
		}
	}
	if k.has("storage") {
		if err := k.checkImageStorage(k.p["storage"]); err != nil {
			return job, err
		}
		job.storage, _ = k.findStorage(k.p["storage"])
		if job.target != k.host && !job.storage.shared {
			return job, fail("can't clone to non-shared storage '%s'", job.storage.name)
		}
	}
	return job, k.checkCloneSource(job)
}

// checkCloneSource returns the first obstacle in the source's lock, networks, devices and disks, or in the new id.
func (k *call) checkCloneSource(job cloneJob) error {
	err := k.checkWritable(job.source)
	for _, slot := range slots(job.source.config, "net") {
		err = cmp.Or(err, k.checkBridge(slot, job.source.config[slot]))
	}
	for _, slot := range slots(job.source.config, "hostpci", "usb") {
		err = cmp.Or(err, k.checkDeviceAccess(slot, job.source.config[slot]))
	}
	for _, slot := range job.source.drives() {
		err = cmp.Or(err, k.checkClonedDrive(job, slot))
	}
	if other := k.vms[k.number("newid", 0)]; err == nil && other != nil && other.host == k.host {
		err = fail("unable to create VM %d: config file already exists", other.id)
	}
	return err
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
	id := k.number("vmid", 0)
	newID := k.number("newid", 0)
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
		v.config = config
		v.host = job.target
		v.pool = k.p["pool"]
		v.firewall = job.source.firewall.clone()
		k.deactivate(job.source)
		return nil
	})
}

func (k *call) cloneConfig(job cloneJob, id int) (map[string]string, error) {
	config := maps.Clone(job.source.config)
	maps.DeleteFunc(config, func(name, _ string) bool {
		return name == "template" || name == "parent" || rules.Family(name) == "unused"
	})
	config["name"] = cmp.Or(k.p["name"], "Copy-of-VM-"+cmp.Or(config["name"], k.p["vmid"]))
	config["smbios1"] = "uuid=" + NewUUID()
	config["vmgenid"] = NewUUID()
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
		case job.full || slot == "tpmstate0": // TPM state is always copied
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
