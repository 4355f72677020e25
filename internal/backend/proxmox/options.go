package proxmox

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// cloudInitOptions are Proxmox's own cloud-init fields, besides ipconfigN.
var cloudInitOptions = []string{"cicustom", "cipassword", "citype", "ciupgrade", "ciuser", "nameserver", "searchdomain", "sshkeys"}

// liveOptions take effect on a running VM.
var liveOptions = []string{"cpulimit", "cpuunits", "hookscript", "migrate_downtime", "migrate_speed", "shares", "startup", "vmstatestorage"}

// optionPrivileges gives the privilege that each VM option needs. Numbered ones stand without their
// number. Those that only root@pam may set have none.
var optionPrivileges = func() map[string]string {
	all := map[string]string{}
	for privilege, options := range map[string]string{
		"VM.Config.CPU":     "cores cpu cpulimit cpuunits numa smp sockets vcpus",
		"VM.Config.Memory":  "allow-ksm balloon memory shares",
		"VM.Config.HWType":  "acpi audio hostpci hotplug kvm machine rng scsihw serial smbios tablet usb vga virtiofs watchdog",
		"VM.Config.Options": "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot ostype protection reboot startdate startup tags tdf",
		"VM.Config.Disk":    "boot bootdisk efidisk ide sata scsi tpmstate unused virtio vmstatestorage",
		"VM.Config.Network": "net ipconfig " + strings.Join(cloudInitOptions, " "),
		"VM.PowerMgmt":      "freeze",
		"":                  "affinity amd-sev arch args hookscript hugepages intel-tdx ivshmem keephugepages parallel spice_enhancements vmgenid",
	} {
		for option := range strings.FieldsSeq(options) {
			all[option] = privilege
		}
	}
	return all
}()

// ownOptions maps the Proxmox options that Drover manages to the field that sets them.
var ownOptions = map[string]string{
	"name": "vm_name", "description": "notes", "tags": "tags", "protection": "protection", "onboot": "on_boot",
	"cores": "cores", "sockets": "sockets", "memory": "memory", "balloon": "balloon", "scsihw": "proxmox.scsi_controller",
	"bios": "firmware", "efidisk": "firmware", "tpmstate": "tpm", "net": "networks", "ipconfig": "networks",
	"ide": "disks", "sata": "disks", "scsi": "disks", "virtio": "disks", "unused": "disks",
}

// sharedOptions may be given raw, for their further properties, when their field is not.
var sharedOptions = map[string]string{"cpu": "cpu_type", "machine": "machine", "agent": "agent"}

// refusals names the node's options that this cluster cannot honour.
func (b *Backend) refusals(n *spec.Node) (faults spec.Faults) {
	if n.Proxmox.Seed == spec.SeedNative {
		faults = nativeRefusals(n)
	}
	if n.Notes != "" && strings.Contains(n.Notes, "<!-- drover-") {
		faults.Add(n.Path("notes"), "they hold the text that starts a mark", `take "<!-- drover-" out`)
	}
	for i, disk := range n.Disks {
		if problem := unfitFlags(disk.Bus, disk.Drive); problem != "" {
			faults.Add(n.Path(fmt.Sprintf("disks[%d]", i)), problem, "")
		}
		if disk.Name == seedSerial {
			faults.Add(n.Path(fmt.Sprintf("disks[%d].name", i)), "the seed disk has that name", "choose another")
		}
	}
	if spec.On(n.Proxmox.AntiAffinity) && !spec.On(n.Proxmox.HA) {
		faults.Add(n.Path("proxmox.anti_affinity"), "it applies only to HA nodes", "set proxmox.ha too")
	} else if spec.On(n.Proxmox.AntiAffinity) && b.api.Version().Major < 9 {
		faults.Add(n.Path("proxmox.anti_affinity"), "it needs Proxmox 9, and this is "+b.api.Version().String(), "drop it; new nodes are spread over the hosts anyway")
	}
	for _, key := range slices.Sorted(maps.Keys(n.Proxmox.Options)) {
		if problem, remedy := rawRefusal(n, key); problem != "" {
			faults.Add(n.Path("proxmox.options."+key), problem, remedy)
		}
	}
	return faults
}

func rawRefusal(n *spec.Node, key string) (problem, remedy string) {
	option, value := busOf(key), n.Proxmox.Options[key]
	_, known := optionPrivileges[option]
	isCD := busSlots[option] > 0 && api.ParseProps(value).Get("media") == "cdrom"
	switch {
	case !known:
		return "Proxmox has no such VM option", spec.Suggest(key, slices.Collect(maps.Keys(optionPrivileges)))
	case slices.Contains(cloudInitOptions, key):
		return "it would fight with the seed", "use cloud_init"
	case ownOptions[option] != "" && !isCD, sharedOptions[key] != "" && slices.Contains(n.Declared(), sharedOptions[key]):
		return "Drover manages this option", "use " + ownOptions[option] + sharedOptions[key]
	case value == "" || strings.ContainsAny(value, "\r\n\x00"):
		return "its value is empty, or is more than one line", "write it as `qm set` takes it"
	}
	return "", ""
}

// rawValue spells a flag as the API takes it.
func rawValue(value string) string {
	switch strings.ToLower(value) {
	case "true", "yes", "on":
		return "1"
	case "false", "no", "off":
		return "0"
	}
	return value
}

// covers reports whether a property string has all the wanted properties. Proxmox may reorder them,
// add some, and spell flags otherwise.
func covers(have, want api.Props) bool {
	return !slices.ContainsFunc(want, func(w api.Prop) bool {
		return !slices.ContainsFunc(have, func(h api.Prop) bool {
			return (h.Key == w.Key || h.Key == "" || w.Key == "") && rawValue(h.Value) == rawValue(w.Value)
		})
	})
}
