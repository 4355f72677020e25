package pve

import (
	"maps"
	"slices"
	"time"
)

// savedState is a snapshot. It keeps the config and holds on to the disks, but saves no data.
type savedState struct {
	name, description string
	taken             int64
	config            map[string]string
}

func (v *vm) findSnapshot(name string) (int, error) {
	i := slices.IndexFunc(v.snapshots, func(s *savedState) bool { return s.name == name })
	if i < 0 {
		return i, fail("snapshot '%s' does not exist", name)
	}
	return i, nil
}

func (v *vm) inSnapshot(volumeID string) bool {
	for _, saved := range v.snapshots {
		for _, slot := range slots(saved.config, driveFamilies...) {
			if parseDrive(slot, saved.config[slot])["file"] == volumeID {
				return true
			}
		}
	}
	return false
}

func (k *call) supports(v *vm, feature string) bool {
	for _, slot := range v.drives() {
		d := v.drive(slot)
		if vol := k.findVolume(k.host, d["file"]); vol != nil && !d.cdrom() &&
			(feature == "snapshot" && !vol.canSnapshot() || feature == "clone" && !vol.isBase()) {
			return false
		}
	}
	return true
}

func (k *call) feature() (any, error) {
	v, err := k.findVM()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, h := range k.hosts {
		if h == v.host || len(k.localDisks(v)) == 0 {
			names = append(names, h.name)
		}
	}
	return object{"hasFeature": flag(k.supports(v, k.p["feature"])), "nodes": names}, nil
}

func (k *call) listSnapshots() (any, error) {
	v, err := k.findVM()
	if err != nil {
		return nil, err
	}
	var list []object
	for _, saved := range v.snapshots {
		list = append(list, object{"name": saved.name, "description": saved.description, "snaptime": saved.taken, "vmstate": 0})
	}
	list = append(list, object{"name": "current", "description": "You are here!", "digest": v.digest(), "running": flag(v.running())})
	for i, saved := range v.snapshots {
		list[i+1]["parent"] = saved.name
	}
	return list, nil
}

func (k *call) takeSnapshot() (any, error) {
	name := k.p["snapname"]
	if name == "current" || name == "pending" {
		return nil, fail("unable to use snapshot name '%s' (reserved name)", name)
	}
	return k.vmTask("qmsnapshot", func(v *vm) error {
		switch _, missing := v.findSnapshot(name); {
		case v.template():
			return fail("you can't take a snapshot if it's a template")
		case missing == nil:
			return fail("snapshot name '%s' already used", name)
		case !k.supports(v, "snapshot"):
			return fail("snapshot feature is not available")
		}
		v.snapshots = append(v.snapshots, &savedState{name, k.p["description"], time.Now().Unix(), maps.Clone(v.config)})
		v.config["parent"] = name
		return nil
	})
}

func (k *call) deleteSnapshot() (any, error) {
	return k.vmTask("qmdelsnapshot", func(v *vm) error {
		i, err := v.findSnapshot(k.p["snapname"])
		if err != nil {
			return err
		}
		v.snapshots = slices.Delete(v.snapshots, i, i+1)
		if delete(v.config, "parent"); len(v.snapshots) > 0 {
			v.config["parent"] = v.snapshots[len(v.snapshots)-1].name
		}
		return nil
	})
}
