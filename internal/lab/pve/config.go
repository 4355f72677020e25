package pve

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// options returns the VM options among the parameters, as Proxmox stores them.
func (k *call) options() (map[string]string, error) {
	set := map[string]string{}
	for name, value := range k.p {
		if _, ok := rules.VMOptions.Find(name, k.cfg.Version); !ok {
			continue
		}
		switch rules.Family(name) {
		case "cdrom":
			d := parseDrive(name, value)
			d["media"] = "cdrom"
			name, value = "ide2", d.String()
		case "net":
			value = formatNIC(rules.Split(name, value))
		case "description":
			value = strings.TrimRight(value, " \t\r\n")
		case "tags":
			value = cmp.Or(strings.Join(slices.Compact(slices.Sorted(slices.Values(rules.List(strings.ToLower(value))))), ";"), " ")
		case "vmgenid":
			if value == "1" {
				value = NewUUID()
			}
		case "sshkeys":
			for _, key := range sshKeys(value) {
				if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key)); err != nil {
					return nil, fail("SSH public key validation error")
				}
			}
		}
		set[name] = value
	}
	return set, nil
}

func formatNIC(nic map[string]string) string {
	return rules.Join(nic["model"]+"="+cmp.Or(nic["macaddr"], newMAC()), nic, "model", "macaddr")
}

func sshKeys(encoded string) []string {
	text, _ := url.PathUnescape(encoded)
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool {
		return strings.TrimSpace(line) == "" || line[0] == '#'
	})
}

// checkOptions makes the checks on new values that come before the reply.
func (k *call) checkOptions(id int, set map[string]string) error {
	for _, name := range sortedKeys(set) {
		var err error
		switch {
		case rules.IsDrive(name):
			err = k.checkDrive(name, parseDrive(name, set[name]))
		case name == "tags": // checked with the change
		case rules.Family(name) == "net":
			err = cmp.Or(k.checkOptionPrivilege(id, name, ""), k.checkBridge(name, set[name]))
		default:
			err = k.checkOptionPrivilege(id, name, set[name])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *call) checkBridge(name, value string) error {
	nic := rules.Split(name, value)
	if nic["bridge"] == "" {
		return nil
	}
	return k.need(strings.TrimSuffix(bridgePath(nic["bridge"])+"/"+nic["tag"], "/"), "SDN.Use")
}

func (k *call) checkOptionPrivilege(id int, name, value string) error {
	family := rules.Family(name)
	hostDevice := family == "serial" && strings.HasPrefix(value, "/") ||
		(family == "hostpci" || family == "usb") && value != "" && value != "spice" && !strings.Contains(value, "mapping=")
	switch {
	case k.who.root():
		return nil
	case optionPrivileges[family] == nil || hostDevice:
		return fail("only root can set '%s' config", name)
	case name == "startup" && !k.may("/", "Sys.Modify"):
		return k.need("/", "Sys.Modify")
	}
	return k.needOnVM(id, optionPrivileges[family]...)
}

func (k *call) putConfig() (any, error) {
	change, err := k.prepareUpdate()
	if err != nil {
		return nil, err
	}
	return nil, k.withVM(k.number("vmid", 0), change)
}

func (k *call) postConfig() (any, error) {
	change, err := k.prepareUpdate()
	if err != nil {
		return nil, err
	}
	// The checks come before the reply, without the flock, and again in the task.
	v, err := k.findVM()
	if err == nil {
		err = k.checkWritable(v)
	}
	if err != nil {
		return nil, err
	}
	return k.startTaskAndLinger("background_delay", "qmconfig", v.id, func() error { return k.withVM(v.id, change) })
}

func (k *call) unlink() (any, error) {
	k.p["delete"] = k.p["idlist"]
	return k.putConfig()
}

func (k *call) prepareUpdate() (func(*vm) error, error) {
	id, deletes, reverts := k.number("vmid", 0), rules.List(k.p["delete"]), rules.List(k.p["revert"])
	set, err := k.options()
	if err != nil {
		return nil, err
	}
	if len(set)+len(deletes)+len(reverts) == 0 {
		return nil, fail("no options specified")
	}
	for _, name := range deletes {
		if _, both := set[name]; both {
			return nil, badParam("delete", "you can't use '-%s' and -delete %[1]s' at the same time", name)
		}
		if _, known := rules.VMOptions.Find(name, k.cfg.Version); !known {
			return nil, badParam("delete", "unknown option '%s'", name)
		}
		if err := k.checkOptionPrivilege(id, name, ""); err != nil && !rules.IsDrive(name) {
			return nil, err
		}
	}
	if password := set["cipassword"]; password != "" && !strings.HasPrefix(password, "$") {
		// Shaped like crypt's output, but no guest accepts it.
		set["cipassword"] = fmt.Sprintf("$5$lab$%.21x0", sha256.Sum256([]byte(password)))
	}
	return func(v *vm) error {
		for _, name := range reverts {
			k.revert(v, name)
		}
		// Nothing is atomic: what comes before a failure stays, pending.
		if err := k.stage(v, set, deletes); err != nil {
			return err
		}
		return k.applyPending(v)
	}, k.checkOptions(id, set)
}

func (k *call) revert(v *vm, name string) {
	value := v.pending[name]
	if delete(v.pending, name); rules.IsDrive(name) {
		k.release(v, parseDrive(name, value))
	}
}

// stage files changes as pending.
func (k *call) stage(v *vm, set map[string]string, deletes []string) error {
	for _, name := range deletes {
		if err := k.stageDelete(v, name); err != nil {
			return err
		}
	}
	if _, ok := set["tags"]; ok {
		if err := k.need(vmPath(v.id), "VM.Config.Options"); err != nil {
			return err
		}
	}
	for _, device := range rules.List(rules.Split("boot", set["boot"])["order"]) {
		if v.merged()[device] == "" && set[device] == "" {
			return fail("invalid bootorder: device '%s' does not exist'", device)
		}
	}
	for name, value := range set {
		if !rules.IsDrive(name) {
			v.pending[name] = value
		}
	}
	for _, slot := range slots(set, driveFamilies...) {
		if err := k.stageDrive(v, slot, parseDrive(slot, set[slot])); err != nil {
			return err
		}
	}
	return nil
}

func (k *call) stageDrive(v *vm, slot string, d drive) error {
	old := v.merged()[slot]
	if old != "" {
		if err := k.checkDrivePrivileges(v.id, parseDrive(slot, old)); err != nil {
			return err
		}
	}
	if err := k.checkDrivePrivileges(v.id, d); err != nil {
		return err
	}
	k.revert(v, slot)
	value, _, err := k.makeDrive(v, slot, d)
	if err != nil {
		return err
	}
	v.pending[slot] = value
	if order := v.stagedBootOrder(); old == "" && d.cdrom() && !d.cloudInit() && len(order) > 0 && !slices.Contains(order, slot) {
		v.pending["boot"] = formatBootOrder(append(order, slot))
	}
	return nil
}

func (v *vm) stagedBootOrder() []string {
	return rules.List(rules.Split("boot", v.merged()["boot"])["order"])
}

func (v *vm) dropFromBootOrder(device string) {
	order := v.stagedBootOrder()
	if i := slices.Index(order, device); i >= 0 {
		v.pending["boot"] = formatBootOrder(slices.Delete(order, i, i+1))
	}
}

func (k *call) stageDelete(v *vm, name string) error {
	value := cmp.Or(v.config[name], v.pending[name])
	unused, d := rules.Family(name) == "unused", parseDrive(name, value)
	switch protected := v.config["protection"] == "1"; {
	case value == "":
		k.logf("cannot delete '%s' - not set in current configuration!", name)
		return nil
	case unused && protected:
		return fail("can't remove unused disk '%s' - protection mode enabled", value)
	case rules.IsDrive(name) && protected:
		return fail("can't remove drive '%s' - protection mode enabled", name)
	case unused:
		if err := k.deallocate(v, value); err != nil {
			return err
		}
		delete(v.config, name)
		return nil
	case rules.IsDrive(name):
		if err := k.checkDrivePrivileges(v.id, d); err != nil {
			return err
		}
	}
	k.revert(v, name)
	v.pending[name], v.forced[name] = "", k.on("force")
	v.dropFromBootOrder(name)
	return nil
}

// applyPending applies every pending change to a stopped VM, and what can be hot-plugged
// to a running one. A change that fails stays pending, and does not hold up the others.
func (k *call) applyPending(v *vm) error {
	faults := map[string]string{}
	for _, name := range sortedKeys(v.pending) {
		value := v.pending[name]
		if value != v.config[name] && v.running() && !v.hotPluggable(name, value) {
			continue
		}
		switch err := k.applyOne(v, name, value); {
		case err != nil && v.running():
			faults[name] = fmt.Sprintf("hotplug problem - %v\n", err)
		case err != nil:
			faults[name] = fmt.Sprintf("unable to apply pending change %s : %v\n", name, err)
		}
	}
	if len(faults) > 0 {
		return badParams(faults)
	}
	return nil
}

func (k *call) applyOne(v *vm, name, value string) error {
	old := v.drive(name)
	if value == "" && rules.IsDrive(name) {
		if v.running() && v.isBootDisk(name) {
			return fail("can't unplug bootdisk '%s'", name)
		}
		if v.forced[name] {
			if err := k.deallocate(v, old["file"]); err != nil {
				return err
			}
		}
	}
	delete(v.pending, name)
	if v.config[name] = value; value == "" {
		delete(v.config, name)
	}
	if rules.IsDrive(name) {
		file := v.drive(name)["file"]
		maps.DeleteFunc(v.config, func(other, id string) bool { return rules.Family(other) == "unused" && id == file })
		k.release(v, old)
	}
	return nil
}

// deallocate frees a volume if it is the VM's own.
func (k *call) deallocate(v *vm, id string) error {
	vol := k.findVolume(v.host, id)
	if vol == nil || vol.owner != v.id {
		return nil
	}
	if err := k.need(vol.storage.aclPath(), "Datastore.AllocateSpace"); err != nil {
		return err
	}
	if v.inSnapshot(id) {
		return fail("unable to delete '%s' - volume is still in use (snapshot?)", id)
	}
	return k.freeVolume(vol)
}

func (v *vm) isBootDisk(slot string) bool {
	return slices.Contains(v.bootOrder(), slot) && !v.drive(slot).cdrom()
}

var alwaysLive = strings.Fields(cloudInitOptions + ` name description tags onboot startup protection lock shares hookscript
	vmstatestorage migrate_downtime migrate_speed cpulimit cpuunits hotplug unused`)

func (v *vm) hotPluggable(name, value string) bool {
	features := cmp.Or(v.config["hotplug"], "1")
	if features == "1" {
		features = "network,disk,usb"
	}
	family := rules.Family(name)
	if feature, ok := map[string]string{"net": "network", "usb": "usb", "tablet": "usb", "vcpus": "cpu", "memory": "memory"}[family]; ok {
		return strings.Contains(features, feature)
	}
	if name == "balloon" { // the device itself cannot come or go
		return (value == "0") == (v.config[name] == "0")
	}
	if !rules.IsDrive(name) {
		return slices.Contains(alwaysLive, family)
	}
	old, next := v.drive(name), parseDrive(name, value)
	switch {
	case old.cdrom() && next.cdrom():
		return true
	case old["file"] == next["file"]:
		return !slices.ContainsFunc([]string{"aio", "cache", "discard", "iothread", "queues", "ro", "ssd"},
			func(key string) bool { return old[key] != next[key] })
	}
	return (family == "scsi" || family == "virtio") && strings.Contains(features, "disk")
}
