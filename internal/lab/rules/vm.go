package rules

import "strconv"

// image holds the keys of every option that names a volume.
var image = Set{"file": volume.Must(), "size": diskSize, "import-from": volume}

var imageFormat = Enum("raw qcow qed qcow2 vmdk cloop")

func drive(slots int, own Set) Rule {
	keys := image.Plus(own).Plus(Set{
		"format": imageFormat, "media": Enum("cdrom disk"), "serial": urlencoded.Len(60),
		"aio": Enum("native threads io_uring"), "cache": Enum("none writethrough writeback unsafe directsync"),
		"discard": Enum("ignore on"), "rerror": Enum("ignore report stop"), "werror": Enum("enospc ignore report stop"),
		"backup": Bool, "detect_zeroes": Bool, "replicate": Bool, "shared": Bool, "snapshot": Bool,
		"cyls": Int.On(8), "heads": Int.On(8), "secs": Int.On(8), "trans": Enum("none lba auto").On(8),
	})
	for _, way := range []string{"", "_rd", "_wr"} {
		keys["bps"+way] = Int
		keys["iops"+way] = Int
		keys["iops"+way+"_max"] = Int
		keys["mbps"+way], keys["mbps"+way+"_max"] = Num, Num
		keys["bps"+way+"_max_length"] = Int.From(1)
		keys["iops"+way+"_max_length"] = Int.From(1)
	}
	return props("file", keys).times(slots)
}

var (
	wwn = Match(`0x[0-9a-fA-F]{16}`)
	ide = drive(4, Set{"ssd": Bool, "wwn": wwn, "model": urlencoded.Len(120)})

	// Machine is the rule of the machine option, which a start may override.
	Machine = props("type", Set{
		"type":   Match(`pc|q35|virt(-\d+(\.\d+)+)?(\+pve\d+)?|pc(-i440fx|-q35)?-\d+(\.\d+)+(\+pve\d+)?(\.pxe)?`).Len(40),
		"viommu": Enum("intel virtio"), "enable-s3": Bool, "enable-s4": Bool, "aw-bits": Num.In(32, 64).On(9),
	})
)

const pciAddress = `([0-9a-fA-F]{4,}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(\.[0-9a-fA-F])?`

var (
	hexID    = Match(`0x[0-9a-fA-F]{4}`)
	deviceID = Match(`[0-9A-Fa-f]{4}:[0-9A-Fa-f]{4}`)

	// PCIMapEntry is one device of a PCI mapping.
	PCIMapEntry = props("", Set{
		"node": Node.Must(), "path": Match(pciAddress + `(;` + pciAddress + `)*`).Must(), "id": deviceID.Must(),
		"subsystem-id": deviceID, "iommugroup": Int, "description": Str.Len(4096),
	})
	// USBMapEntry is one device of a USB mapping.
	USBMapEntry = props("", Set{"node": Node.Must(), "path": Match(`\d+-\d+(\.\d+)*`), "id": deviceID.Must(), "description": Str.Len(4096)})
)

// VMOptions are the settings that creating and configuring a VM share.
var VMOptions = Set{
	// Identity and behaviour.
	"name": DNSName, "description": Str.Len(8192), "tags": ListOf(tag),
	"onboot": Bool, "autostart": Bool, "protection": Bool, "template": Bool, "reboot": Bool, "freeze": Bool,
	"localtime": Bool, "tdf": Bool, "args": Str, "hookscript": volumeID, "vmstatestorage": Storage,
	"lock":      Enum("backup clone create migrate rollback snapshot snapshot-delete suspending suspended"),
	"ostype":    Enum("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
	"keyboard":  Enum("da de de-ch en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sl sv tr"),
	"startup":   props("order", Set{"order": Int.From(0), "up": Int.From(0), "down": Int.From(0)}),
	"startdate": Match(`now|\d{4}-\d\d?-\d\d?(T\d\d?:\d\d?:\d\d?)?`),
	"vmgenid":   Match(`[01]|(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`),
	"smbios1": props("", Set{
		"uuid": Str, "base64": Bool, "family": Str, "manufacturer": Str, "product": Str, "serial": Str, "sku": Str, "version": Str,
	}).Len(512),
	"agent": props("enabled", Set{
		"enabled": Bool.Must(), "type": Enum("virtio isa"), "fstrim_cloned_disks": Bool,
		"freeze-fs-on-backup": Bool, "freeze-fs": Bool.On(9), "guest-fsfreeze": Bool.On(9),
	}),
	"migrate_downtime": Num.From(0), "migrate_speed": Int.From(0),

	// Processor and memory.
	"cores": Int.From(1), "sockets": Int.From(1), "smp": Int.From(1), "vcpus": Int.From(1),
	"cpulimit": Num.In(0, 128), "cpuunits": Int.In(1, 262144), "affinity": Str, "arch": Enum("x86_64 aarch64"),
	"cpu": props("cputype", Set{
		"cputype": Str, "flags": Str, "hidden": Bool, "hv-vendor-id": Str, "phys-bits": Str, "guest-phys-bits": Int, "reported-model": Str,
	}),
	"memory":  props("current", Set{"current": Int.From(16).Must()}),
	"balloon": Int.From(0), "shares": Int.In(0, 50000), "hugepages": Enum("any 2 1024"), "keephugepages": Bool,
	"numa": Bool, "allow-ksm": Bool.On(9), "amd-sev": Str, "intel-tdx": Str.On(9),
	"numa[n]": props("", Set{"cpus": Str.Must(), "hostnodes": Str, "memory": Num, "policy": Enum("preferred bind interleave")}).times(8),

	// Board and devices.
	"acpi": Bool, "kvm": Bool, "tablet": Bool, "bios": Enum("seabios ovmf"), "machine": Machine,
	"hotplug": ListOf(format(`[01]|network|disk|cpu|memory|usb|cloudinit`, "invalid hotplug feature '%s'")),
	"boot":    props("legacy", Set{"legacy": Match(`[acdn]{1,4}`), "order": ListOf(bootDevice)}),
	"vga": props("type", Set{
		"type":   Enum("cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware"),
		"memory": Int.In(4, 512), "clipboard": Enum("vnc"),
	}),
	"audio0":             props("", Set{"device": Enum("ich9-intel-hda intel-hda AC97").Must(), "driver": Enum("spice none")}),
	"rng0":               props("source", Set{"source": Enum("/dev/urandom /dev/random /dev/hwrng").Must(), "max_bytes": Int, "period": Int}),
	"watchdog":           props("model", Set{"model": Enum("i6300esb ib700"), "action": Enum("reset shutdown poweroff pause debug none")}),
	"ivshmem":            props("", Set{"name": Str, "size": Int.From(1).Must()}),
	"spice_enhancements": props("", Set{"foldersharing": Bool, "videostreaming": Enum("off all filter")}),
	"serial[n]":          Match(`socket|/dev/.+`).times(4),
	"parallel[n]":        Match(`/dev/(parport|usb/lp)\d+`).times(3),
	"hostpci[n]": props("host", Set{
		"host": Match(pciAddress + `(;` + pciAddress + `)*`), "mapping": ConfigID, "mdev": Match(`[^/.:]+`), "romfile": Match(`[^,;]+`),
		"pcie": Bool, "rombar": Bool, "x-vga": Bool, "legacy-igd": Bool, "driver": Enum("vfio keep").On(9),
		"vendor-id": hexID, "device-id": hexID, "sub-vendor-id": hexID, "sub-device-id": hexID,
	}).times(16),
	"usb[n]": props("host", Set{"host": Str, "mapping": ConfigID, "usb3": Bool}).times(14),
	"virtiofs[n]": props("dirid", Set{
		"dirid": ConfigID.Must(), "cache": Enum("auto always metadata never"), "direct-io": Bool, "expose-acl": Bool, "expose-xattr": Bool,
	}).times(10),
	"net[n]": props("model", Set{
		"model": Enum("e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er " +
			"ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3").Must(),
		"macaddr": macAddress, "bridge": bridge, "firewall": Bool, "link_down": Bool, "trunks": Match(`\d+(-\d+)?(;\d+(-\d+)?)*`),
		"mtu": Int.In(1, 65520), "queues": Int.In(0, 64), "rate": Num.From(0), "tag": Int.In(1, 4094),
	}).times(32),

	// Disks.
	"scsihw":   Enum("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
	"bootdisk": Match(`(ide|sata|scsi|virtio)\d+`),
	"cdrom":    ide, "ide[n]": ide,
	"sata[n]":   drive(6, Set{"ssd": Bool, "wwn": wwn}),
	"virtio[n]": drive(16, Set{"iothread": Bool, "ro": Bool}),
	"scsi[n]": drive(31, Set{
		"ssd": Bool, "wwn": wwn, "iothread": Bool, "ro": Bool, "scsiblock": Bool, "queues": Int.From(2), "vendor": Str, "product": Str,
	}),
	"efidisk0": props("file", image.Plus(Set{
		"format": imageFormat, "efitype": Enum("2m 4m"), "pre-enrolled-keys": Bool, "ms-cert": Enum("2011 2023 2023w 2023k"),
	})),
	"tpmstate0": props("file", image.Plus(Set{"version": Enum("v1.2 v2.0"), "format": Enum("raw qcow2 vmdk").On(9)})),
	"unused[n]": props("file", Set{"file": volumeID.Must()}).times(256),

	// cloud-init.
	"ciuser": Str, "cipassword": Str, "ciupgrade": Bool, "citype": Enum("configdrive2 nocloud opennebula"),
	"sshkeys": urlencoded, "nameserver": ListOf(address), "searchdomain": Str,
	"cicustom": props("", Set{"user": volumeID, "vendor": volumeID, "meta": volumeID, "network": volumeID}),
	"ipconfig[n]": props("", Set{
		"ip": ip(4, true, "ipv4 network configuration", "dhcp", "manual"), "gw": ip(4, false, "IPv4 address"),
		"ip6": ip(6, true, "ipv6 network configuration", "dhcp", "manual", "auto"), "gw6": ip(6, false, "IPv6 address"),
	}).times(32),
}

// IsDrive reports whether a VM option attaches a volume. unusedN does not.
func IsDrive(option string) bool {
	switch Family(option) {
	case "ide", "sata", "scsi", "virtio", "efidisk", "tpmstate":
		return true
	}
	return false
}

// DriveSlot accepts the name of a drive option, and of an unused disk if asked.
func DriveSlot(orUnused bool) Rule {
	rule := Enum("efidisk0 tpmstate0")
	for _, family := range []string{"ide", "sata", "scsi", "virtio", "unused"} {
		for slot := range VMOptions[family+"[n]"].Slots {
			if family != "unused" || orUnused {
				rule.Enum = append(rule.Enum, family+strconv.Itoa(slot))
			}
		}
	}
	return rule
}
