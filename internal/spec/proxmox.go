package spec

// The ways in which cloud-init data reaches a Proxmox guest.
const (
	SeedDisk     = "disk"
	SeedISO      = "iso"
	SeedSnippets = "snippets"
	SeedNative   = "native"
)

// Proxmox is the connection to a cluster. What is left out comes from the PROXMOX_* variables.
type Proxmox struct {
	// The API's address, with or without `/api2/json`. A list is tried in turn.
	URL []string `json:"url" words:"true"`
	// An API token, as `USER@REALM!ID=SECRET`.
	Token Secret `json:"token"`
	// A user, as `USER@REALM`, to log in by password.
	User string `json:"user"`
	// That user's password.
	Password Secret `json:"password"`
	// A PEM file with the authority that signed the cluster's certificates.
	CAFile string `json:"ca_file"`
	// The same, as text.
	CACert string `json:"ca_cert"`
	// The SHA-256 fingerprint of the server's certificate.
	Fingerprint string `json:"fingerprint"`
	// Do not verify the server's certificate.
	Insecure bool `json:"insecure" default:"false"`
	// How to reach the hosts over SSH. Only `seed: snippets` needs it.
	SSH *SSH `json:"ssh"`
}

// SSH is a login on the hypervisors, for snippet files.
type SSH struct {
	// The user. It must be able to write the storage's `snippets` folder.
	User string `json:"user" default:"root"`
	// A private key file. By default the SSH agent's keys are used.
	PrivateKeyFile string `json:"private_key_file"`
	// A private key, as text.
	PrivateKey Secret `json:"private_key"`
	// Offer the SSH agent's keys.
	Agent *bool `json:"agent" default:"true"`
	// The file that the hosts' keys are verified against.
	KnownHosts string `json:"known_hosts" default:"~/.ssh/known_hosts"`
	// Public keys to accept from the hosts, in place of `known_hosts`.
	HostKeys []string `json:"host_keys" format:"ssh-key"`
	// The SSH port.
	Port int `json:"port" min:"1" max:"65535" default:"22"`
	// The address of each host, by name. By default, the one that the cluster reports.
	Addresses map[string]string `json:"addresses"`
}

// ProxmoxNode holds a node's options that only Proxmox has.
type ProxmoxNode struct {
	// New nodes take the lowest free VM id from here.
	VMIDStart int `json:"vmid_start" min:"100" max:"999999999" default:"100"`
	// A fixed VM id for a new node.
	VMID int `json:"vmid" min:"100" max:"999999999"`
	// How cloud-init data reaches the guest. By default `disk`, or `iso` where no storage accepts imports.
	Seed string `json:"seed" enum:"disk,iso,snippets,native"`
	// The storage that seeds are sent to. By default, one that accepts them.
	SeedStorage string `json:"seed_storage" format:"word"`
	// The kind of clone. By default linked, where the storage allows.
	Clone string `json:"clone" enum:"linked,full"`
	// The resource pool.
	Pool string `json:"pool" format:"path"`
	// The SCSI controller.
	SCSIController string `json:"scsi_controller" enum:"virtio-scsi-single,virtio-scsi-pci,lsi,lsi53c810,megasas,pvscsi"`
	// Put the VM under the HA manager.
	HA *bool `json:"ha"`
	// Keep the set's HA nodes on different hosts. It needs Proxmox 9.
	AntiAffinity *bool `json:"anti_affinity"`
	// How long a guest has to shut down before it is stopped.
	ShutdownTimeout Duration `json:"shutdown_timeout" default:"2m"`
	// Any other VM option, by Proxmox's own name.
	Options map[string]string `json:"options" format:"name"`
}
