package spec

// The ways in which cloud-init data reaches a vSphere guest.
const (
	SeedGuestInfo = "guestinfo"
	SeedVApp      = "vapp"
)

// VSphere is the connection to a vCenter, and where nodes go that do not say.
// What is left out comes from the VSPHERE_* and GOVC_* variables.
type VSphere struct {
	// vCenter's address: a host name, or a URL with or without `/sdk`.
	URL string `json:"url"`
	// The user, such as `drover@vsphere.local`.
	User string `json:"user"`
	// That user's password.
	Password Secret `json:"password"`
	// A PEM file with the authority that signed vCenter's certificate.
	CAFile string `json:"ca_file"`
	// The same, as text.
	CACert string `json:"ca_cert"`
	// The SHA-256 or SHA-1 fingerprint of vCenter's certificate.
	Fingerprint string `json:"fingerprint"`
	// Do not verify the server's certificate.
	Insecure bool `json:"insecure" default:"false"`
	// The datastore of nodes that give no `storage`. By default, the template's.
	Datastore string `json:"datastore" format:"object"`

	VSpherePlace
}

// VSpherePlace says where in the inventory new VMs go. Each is a name, or a path where the name is ambiguous.
type VSpherePlace struct {
	// The datacenter. By default the only one, or the template's.
	Datacenter string `json:"datacenter" format:"object"`
	// The cluster, or a host that is in none. By default the only one, or the template's.
	Cluster string `json:"cluster" format:"object"`
	// The resource pool. By default, the cluster's own.
	ResourcePool string `json:"resource_pool" format:"object"`
	// The VM folder. By default, the datacenter's own.
	Folder string `json:"folder" format:"object"`
}

// VSphereNode holds a node's options that only vSphere has.
type VSphereNode struct {
	VSpherePlace

	// The kind of clone. A linked one needs a template with a snapshot, and its boot disk cannot grow.
	Clone string `json:"clone" enum:"full,linked" default:"full"`
	// How cloud-init data reaches the guest: in `guestinfo.*` keys, in vApp properties, or in both.
	Seed []string `json:"seed" words:"true" enum:"guestinfo,vapp" default:"guestinfo"`
	// How long a guest has to shut down before it is stopped. A node that is deleted with all its disks gets its set's time.
	ShutdownTimeout Duration `json:"shutdown_timeout" default:"2m"`
	// Advanced settings, such as `disk.EnableUUID`. A change takes a restart.
	ExtraConfig map[string]string `json:"extra_config" format:"object"`
}
