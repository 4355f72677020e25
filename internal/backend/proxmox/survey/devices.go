package survey

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

var (

	// volumeOwner is the id of the VM that Proxmox deletes a volume with.
	volumeOwner = regexp.MustCompile(`vm-(\d+)-[^/]*$`)
	diskName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,19}$`)
)

func (d *description) disks(settings tree) {
	boot := d.config.BootDisk()
	storage := d.config.Storage(boot)
	// besideBoot are the volumes that `storage` would move along with the boot disk.
	besideBoot := []string{d.config.Volume("efidisk0"), d.config.Volume("tpmstate0")}
	var data []string
	for _, slot := range slices.SortedFunc(slices.Values(d.config.Drives()), spec.NaturalOrder) {
		d.take(slot)
		volume := d.config.Volume(slot)
		d.vm.Volumes = append(d.vm.Volumes, volume)
		switch {
		case slot == boot || volume == "none":
		case d.config.IsCloudInit(slot) || d.config.Serial(slot) == api.SeedSerial:
			besideBoot = append(besideBoot, volume)
			d.vm.HasSeed = true
		case d.config.IsCD(slot):
			d.skip("the CD in %s", slot)
		case !d.owns(volume):
			d.skip("the disk in %s, which is a device or another VM's", slot)
		case d.size(slot) == "":
			d.skip("the disk in %s, whose size is no whole number of MiB", slot)
		default:
			data = append(data, slot)
		}
	}

	if boot == "" || !d.owns(d.config.Volume(boot)) {
		d.skip("its way to boot: it has no boot disk of its own")
		storage = ""
	} else {
		put(settings, "disk", d.size(boot))
		put(settings, "boot_disk", d.drive(boot))
	}
	d.vm.ClonedFrom = api.BaseOf(d.config.Volume(boot))
	scattered := slices.ContainsFunc(besideBoot, func(volume string) bool { return volume != "" && api.StorageOf(volume) != storage })
	if scattered && storage != "" {
		d.skip("its storage %s: declared, it would move the cloud-init, EFI or TPM disk there too", storage)
		storage = ""
	}
	put(settings, "storage", storage)
	put(settings, "disks", d.dataDisks(data, storage))
}

func (d *description) owns(volume string) bool {
	owner := volumeOwner.FindStringSubmatch(volume)
	return !strings.HasPrefix(volume, "/") && owner != nil && owner[1] == d.vm.ID
}

func (d *description) size(slot string) string { return sizeText(d.config.Size(slot)) }

// dataDisks names each disk by its serial, which is how adoption finds it, or else by its position.
func (d *description) dataDisks(slots []string, bootStorage string) []any {
	var serials []string
	for _, slot := range slots {
		serials = append(serials, d.config.Serial(slot))
	}
	var disks []any
	number := 1
	for i, slot := range slots {
		name := serials[i]
		if !diskName.MatchString(name) || slices.Index(serials, name) < i {
			name = "data"
			for slices.Contains(serials, name) {
				number++
				name = fmt.Sprint("data", number)
			}
			serials = append(serials, name)
		}
		disk := d.drive(slot)
		disk["name"] = name
		disk["size"] = d.size(slot)
		if storage := d.config.Storage(slot); storage != bootStorage {
			disk["storage"] = storage
		}
		disks = append(disks, disk)
	}
	return disks
}

func (d *description) drive(slot string) tree {
	props := d.config.Props(slot)
	options := tree{}
	unless := func(name, value, usual string) {
		if value != usual {
			put(options, name, value)
		}
	}
	unless("bus", api.Family(slot), "scsi")
	unless("cache", props.Get("cache"), "none")
	unless("aio", props.Get("aio"), "io_uring")
	put(options, "discard", props.Get("discard") == "on")
	put(options, "iothread", api.IsTrue(props.Get("iothread")))
	put(options, "ssd", api.IsTrue(props.Get("ssd")))
	for _, name := range []string{"backup", "replicate"} {
		if value := props.Get(name); value != "" && !api.IsTrue(value) {
			options[name] = false
		}
	}
	d.skipOthers(slot, "file", "volume", "size", "format", "serial", "media", "cache", "aio", "discard", "iothread", "ssd", "backup", "replicate")
	return options
}

// networks describes the NICs up to the first gap in their numbers, as the list goes by position.
func (d *description) networks() []any {
	var nics []any
	for i := 0; d.config[fmt.Sprint("net", i)] != ""; i++ {
		nic := d.nic(fmt.Sprint("net", i))
		d.addressing(nic, i)
		nics = append(nics, nic)
	}
	return nics
}

func (d *description) nic(key string) tree {
	props := api.ParseProps(d.take(key))
	nic := tree{}
	model, mac := props.Card()
	d.vm.MACs = append(d.vm.MACs, mac)
	put(nic, "bridge", props.Get("bridge"))
	if model != "virtio" {
		put(nic, "model", model)
	}
	for option, name := range map[string]string{"vlan": "tag", "mtu": "mtu", "queues": "queues"} {
		number, _ := strconv.Atoi(props.Get(name)) // 0 is left out
		put(nic, option, number)
	}
	put(nic, "firewall", api.IsTrue(props.Get("firewall")))
	d.skipOthers(key, model, "model", "macaddr", "bridge", "tag", "mtu", "queues", "firewall")
	return nic
}

func (d *description) addressing(nic tree, position int) {
	props := api.ParseProps(d.take(fmt.Sprint("ipconfig", position)))
	switch ip := props.Get("ip"); {
	case ip == "dhcp":
	case ip != "":
		nic["address"] = ip
		put(nic, "gateway", props.Get("gw"))
	case len(props) > 0 || position > 0:
		nic["dhcp"] = false // without any setting, cloud-init asks for a lease on the first NIC alone
	}
	switch ip := props.Get("ip6"); ip {
	case "":
	case "dhcp":
		nic["ipv6"] = "dhcp"
	case "auto":
		nic["ipv6"] = "slaac"
	default:
		nic["address6"] = ip
		put(nic, "gateway6", props.Get("gw6"))
	}
}
