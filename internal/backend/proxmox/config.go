package proxmox

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// These functions read a VM's configuration.

// numbered reads the 3 of "net3".
func numbered(key, prefix string) (int, bool) {
	rest, ok := strings.CutPrefix(key, prefix)
	n, err := strconv.Atoi(rest)
	return n, ok && err == nil && n >= 0
}

// keysOf lists the numbered options of a family, such as "unused", in order.
func keysOf(config api.Config, family string) []string {
	var keys []string
	for key := range config {
		if _, ok := numbered(key, family); ok {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, spec.NaturalOrder)
	return keys
}

// familyOf is an option's name without its number: for a drive, its bus.
func familyOf(key string) string { return strings.TrimRight(key, "0123456789") }

func netKey(i int) string { return "net" + strconv.Itoa(i) }

// dataDisks lists the slots that hold a disk, not a CD.
func dataDisks(config api.Config) []string {
	slots := slices.DeleteFunc(config.Drives(), func(slot string) bool { return isCD(config, slot) || isCloudInit(config, slot) })
	slices.SortFunc(slots, spec.NaturalOrder)
	return slots
}

func isCD(config api.Config, slot string) bool { return config.Props(slot).Get("media") == "cdrom" }

// isCloudInit tells Proxmox's own cloud-init drive, as in vm-100-cloudinit.qcow2 or local:cloudinit.
func isCloudInit(config api.Config, slot string) bool {
	volume := config.Volume(slot)
	name, _, _ := strings.Cut(volume[strings.LastIndexAny(volume, ":/")+1:], ".")
	return name == "cloudinit" || (strings.HasPrefix(name, "vm-") && strings.HasSuffix(name, "-cloudinit"))
}

// isLinked reports whether a volume's name shows that it is a linked clone. On LVM-thin it never does.
func isLinked(volume string) bool { return strings.Contains(volume, "base-") }

// volumeKeys lists the options that may hold an attached volume.
func volumeKeys(config api.Config) []string { return append(config.Drives(), efiSlot, tpmSlot) }

const (
	efiSlot = "efidisk0"
	tpmSlot = "tpmstate0"
)

// unusedKey finds a detached volume.
func unusedKey(config api.Config, volume string) string {
	for _, key := range keysOf(config, "unused") {
		if config.Volume(key) == volume {
			return key
		}
	}
	return ""
}

func bootOrder(config api.Config) []string {
	return strings.Split(config.Props("boot").Get("order"), ";")
}

// nicOf reads "virtio=MAC" and "model=virtio,macaddr=MAC".
func nicOf(props api.Props) (model, mac string) {
	model, mac = props.Get("model")+props.Get(""), props.Get("macaddr")
	for _, p := range props {
		if _, err := net.ParseMAC(p.Value); err == nil && p.Key != "macaddr" {
			model, mac = p.Key, p.Value
		}
	}
	return model, strings.ToLower(mac)
}

// leading is the value of a property string's default key, which may or may not be spelt out.
func leading(config api.Config, key, name string) string {
	props := config.Props(key)
	return props.Get("") + props.Get(name)
}

func sizeOf(config api.Config, slot string) int64 {
	size, _ := api.ParseSize(config.Props(slot).Get("size")) // 0 where Proxmox does not say
	return size
}

func serialOf(config api.Config, slot string) string { return config.Props(slot).Get("serial") }

func storageOf(config api.Config, slot string) string { return api.StorageOf(config.Volume(slot)) }

// driveOptions are a drive's properties without those that describe its volume.
func driveOptions(config api.Config, slot string) api.Props {
	props := config.Props(slot)
	for _, key := range []string{"", "file", "volume", "size", "format"} {
		props = props.With(key, "")
	}
	return props
}

func hasAgent(config api.Config) bool { return api.IsTrue(leading(config, "agent", "enabled")) }

// machineType is "pc" or "q35", whichever version Proxmox has pinned it to.
func machineType(name string) string {
	name = strings.ToLower(name)
	switch {
	case name == "" || name == "i440fx" || strings.HasPrefix(name, "pc-i440fx-"):
		return "pc"
	case strings.HasPrefix(name, "pc-q35-"):
		return "q35"
	}
	return name
}

// hardwareOf fills in Proxmox's defaults for what a configuration leaves out.
func hardwareOf(config api.Config) mark.Hardware {
	mebibytes, err := strconv.ParseInt(leading(config, "memory", "current"), 10, 64)
	if err != nil {
		mebibytes = 512
	}
	uefi := config["bios"] == "ovmf"
	return mark.Hardware{
		Firmware:   compare.FirmwareName(uefi),
		SecureBoot: uefi && hasEnrolledKeys(config),
		Machine:    cmp.Or(leading(config, "machine", "type"), "pc"),
		CPUType:    cmp.Or(leading(config, "cpu", "cputype"), "kvm64"),
		Sockets:    config.Int("sockets", 1),
		Cores:      config.Int("cores", 1),
		Memory:     mebibytes * units.MiB,
	}
}

func hasEnrolledKeys(config api.Config) bool {
	return api.IsTrue(config.Props(efiSlot).Get("pre-enrolled-keys"))
}

// digit spells a flag as Proxmox does.
func digit(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// number is "" for a number that was not declared.
func number[T ~int | ~int64](n T) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}
