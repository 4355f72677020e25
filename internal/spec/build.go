package spec

// ProxmoxBuild holds the options of a template build that only Proxmox has.
type ProxmoxBuild struct {
	Pool, DiskBus             string
	ImportStorage, ISOStorage string
	VMIDStart                 int
	Options                   map[string]string
}

// VSphereBuild holds the options of a template build that only vSphere has.
type VSphereBuild struct {
	// Firmware is empty unless the user gave it, as an OVA has its own.
	Firmware string
	// GuestID and Hardware describe the VM around a bare disk.
	GuestID  string
	Hardware int
	// ExtraConfig goes into the template.
	ExtraConfig map[string]string
}

// LXDBuild holds the options of a template build that only LXD has.
type LXDBuild struct {
	Type, Compression string
	Profiles          []string
	Options           map[string]string
}
