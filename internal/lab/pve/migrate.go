package pve

import (
	"cmp"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// localDisks lists the options whose volumes only the VM's own host can see.
func (k *call) localDisks(v *vm) []string {
	var local []string
	for _, slot := range v.disks() {
		if s, err := k.findStorage(v.drive(slot).storage()); err == nil && !s.shared {
			local = append(local, slot)
		}
	}
	return local
}

func (k *call) migrationFacts() (any, error) {
	v, err := k.findVM()
	if err != nil {
		return nil, err
	}
	others, disks := []string{}, []object{}
	for _, h := range k.hosts {
		if h != v.host {
			others = append(others, h.name)
		}
	}
	for _, slot := range k.localDisks(v) {
		d, attached := v.drive(slot), rules.IsDrive(slot)
		disks = append(disks, object{
			"drivename": slot, "volid": d["file"], "size": rules.Bytes(d["size"]), "cdrom": flag(d.cdrom()), "shared": 0, "replicate": 1,
			"is_attached": flag(attached), "is_unused": flag(!attached), "is_cloudinit": flag(d.cloudInit()),
			"is_tpmstate": flag(slot == "tpmstate0"), "is_vmstate": 0,
		})
	}
	return object{
		"running": flag(v.running()), "allowed_nodes": others, "not_allowed_nodes": object{}, "local_disks": disks,
		"local_resources": []string{}, "mapped-resources": []string{}, "mapped-resource-info": object{}, "has-dbus-vmstate": 1,
	}, nil
}

func (k *call) migrate() (any, error) {
	target := k.findHost(k.p["target"])
	check := func(v *vm) error {
		switch {
		case target == k.host:
			return badParam("target", "target is local node.")
		case target == nil:
			return fail("no such cluster node '%s'", k.p["target"])
		case target.offline:
			return fail("target node is not online")
		case v.running() && !k.on("online"):
			return fail("can't migrate running VM without --online")
		}
		return k.checkWritable(v)
	}
	return k.checkedTask("qmigrate", check, func(v *vm) error {
		moves, err := k.planMoves(v)
		if err != nil {
			k.logf("ERROR: %v", err)
			return fail("migration aborted")
		}
		v.config["lock"] = "migrate"
		k.spend(costImport * time.Duration(1+len(moves)))
		for slot, to := range moves {
			d := v.drive(slot)
			vol := k.findVolume(k.host, d["file"])
			if vol == nil {
				continue
			}
			if vol.unplace(); to.path == "" {
				vol.format = "raw"
			}
			wasBase := vol.isBase()
			if vol.place(to, target, d.cloudInit()); wasBase {
				vol.markAsBase()
			}
			if v.config[slot] = d.attach(vol); !rules.IsDrive(slot) {
				v.config[slot] = vol.id()
			}
		}
		delete(v.config, "lock")
		v.host = target
		return nil
	})
}

// planMoves returns the storage on the target for each local disk.
func (k *call) planMoves(v *vm) (map[string]*storage, error) {
	mapping := map[string]string{}
	for _, pair := range rules.List(k.p["targetstorage"]) {
		if from, to, ok := strings.Cut(pair, ":"); ok {
			mapping[from] = to
		} else if pair != "1" {
			mapping[""] = pair
		}
	}
	moves := map[string]*storage{}
	for _, slot := range k.localDisks(v) {
		d := v.drive(slot)
		vol := k.findVolume(k.host, d["file"])
		name := cmp.Or(mapping[d.storage()], mapping[""], d.storage())
		switch {
		case vol == nil:
			return nil, fail("can't migrate local disk '%s': local cdrom image", d["file"])
		case vol.base != nil:
			return nil, fail("can't migrate '%s' as it's a clone of '%s'", d["file"], vol.base.name)
		case vol.hasClones():
			return nil, fail("base volume '%s' is still in use by linked clones", vol.name)
		case v.running() && !d.cloudInit() && !k.on("with-local-disks"):
			return nil, fail("can't live migrate attached local disks without with-local-disks option")
		}
		to, err := k.findStorage(name)
		if err == nil && to.full {
			err = to.noSpace()
		}
		if err := cmp.Or(err, k.checkImageStorage(name)); err != nil {
			return nil, err
		}
		moves[slot] = to
	}
	return moves, nil
}
