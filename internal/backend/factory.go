package backend

import (
	"context"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Factory is what a Packer builder needs of a platform. The builder decides what happens and when;
// a factory only knows how. A write that has begun is seen through even if ctx ends, so that
// Stock and Files then show all that there is to clear away.
type Factory interface {
	// Stock lists the builds of every name, finished or not.
	Stock(ctx context.Context) (*Stock, error)
	// Accept checks an order before the first write, and keeps it for the calls below. It returns
	// the hosts that need a copy each, starting with the one that builds.
	Accept(ctx context.Context, order Order) (hosts []string, err error)

	// Files lists what builds have put on the platform's storage.
	Files(ctx context.Context) ([]File, error)
	// Stage puts an image there, and returns its id.
	Stage(ctx context.Context, m mark.Template, image Image) (id string, err error)
	// Unstage deletes a file.
	Unstage(ctx context.Context, f File) error

	// Create makes the build's VM, marked, from the staged m.Image or from the order's template.
	Create(ctx context.Context, m mark.Template) (Instance, error)
	// Boot hands the VM its cloud-init data and starts it.
	Boot(ctx context.Context, vm Instance, seed spec.Seed) error
	// Addresses asks the guest's agent once. An agent that is not up yet gives none, and no error.
	Addresses(ctx context.Context, vm Instance) ([]netip.Addr, error)
	// Freeze shuts the VM down, takes its seed away and makes it a template.
	Freeze(ctx context.Context, vm Instance) error
	// Sample clones a template as a node would be, with a boot disk that is larger by grow bytes.
	Sample(ctx context.Context, template Instance, grow int64) (Instance, error)
	// Copy puts a template of its own on another host.
	Copy(ctx context.Context, template Instance, host string) (Instance, error)
	// Mark writes vm.Mark.
	Mark(ctx context.Context, vm Instance) error
	// Remove reads the mark again, then stops and deletes the VM.
	Remove(ctx context.Context, vm Instance) error

	// Close ends the connection.
	Close()
}

// Order describes the template to build. With Template set, a zero field keeps that template's.
type Order struct {
	// Template is the source: a build's name, name@build, or any template's name or id.
	// It is empty when the source is an image.
	Template string
	// Volume is the source if that is an image which the user has put on the platform.
	Volume string
	// Boots is false for a plain import. Downloads is set if the platform fetches the image itself.
	Boots, Downloads bool

	Hosts         []string
	Storage       string
	Cores         int
	Memory, Disk  int64
	Firmware, CPU string
	Bridge        string
	// VLAN is for the build's own boots, and is not left on the template.
	VLAN  int
	Notes string
	Tags  []string

	Proxmox ProxmoxOrder
	LXD     LXDOrder `json:",omitzero"`
}

// ProxmoxOrder holds the options of a build that only Proxmox has.
type ProxmoxOrder struct {
	Pool, ImportStorage, DiskBus string
	VMIDStart                    int
	Options                      map[string]string
}

// VSphereOrder holds the options of a build that only vSphere has.
type VSphereOrder struct {
	// Firmware is empty unless the user gave it, as an OVA has its own.
	Firmware string
	// GuestID and Hardware describe the VM around a bare disk.
	GuestID  string
	Hardware int
	// ExtraConfig goes into the template.
	ExtraConfig map[string]string
	// Scratch is the folder in which an image is converted.
	Scratch string
}

// LXDOrder holds the options of a build that only LXD has.
type LXDOrder struct {
	Type, Compression string
	Profiles          []string
	Options           map[string]string
}

// Image is a disk image to stage: Data to upload or, without it, a URL for the platform to fetch.
type Image struct {
	// Format is qcow2, raw or vmdk, or ova where the platform takes that.
	Format string
	// Size is that of Data, and DiskSize that of the disk in it, or 0 if unknown.
	Data           io.ReaderAt
	Size, DiskSize int64
	SHA256         string
	Progress       func(sent int64)

	URL string
	// Checksum is ALGORITHM:HEX, or empty.
	Checksum string
}

// File is an image or a seed that a build put on the platform.
type File struct {
	ID, Host string
	// Name and Build say which build that was.
	Name, Build string
	// AtHand is set if Create can use the file.
	AtHand bool
}

// Instance is a VM or a template that belongs to a build.
type Instance struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// MAC is that of its first NIC.
	MAC       string        `json:"-"`
	Protected bool          `json:"protected"`
	Mark      mark.Template `json:"-"`
}

// Build is one version of a template. Its mark is Ready if that of any copy is.
type Build struct {
	mark.Template
	Copies []Instance `json:"copies"`
	// Users names the VMs that were made from it.
	Users []string `json:"users"`
}

// Ref is the name that pins this build.
func (b *Build) Ref() string { return b.Name + "@" + b.Build }

// Hosts lists where its copies are.
func (b *Build) Hosts() []string {
	hosts := make([]string, len(b.Copies))
	for i, c := range b.Copies {
		hosts[i] = c.Host
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// LastAlive is the last sign of life from the process that builds it.
func (b *Build) LastAlive() time.Time {
	return slices.MaxFunc(b.Copies, func(x, y Instance) int { return x.Mark.Alive.Compare(y.Mark.Alive) }).Mark.Alive
}

// Stock is the builds on a platform.
type Stock struct {
	// Builds are in order of name, and within a name the newest comes first.
	Builds []*Build
	// Blind describes each place that could not be read, and may hold copies or users.
	Blind []string
}

// Find returns a promoted build of a name: the one asked for or, for "", the newest. It is nil if there is none.
func (s *Stock) Find(name, build string) *Build {
	for _, b := range s.Builds {
		if b.Ready && b.Name == name && (build == "" || b.Build == build) {
			return b
		}
	}
	return nil
}

// Refs lists the names and the pins that Find resolves.
func (s *Stock) Refs() (refs []string) {
	for _, b := range s.Builds {
		if b.Ready {
			refs = append(refs, b.Name, b.Ref())
		}
	}
	return refs
}

// FactoryOpener connects to a Proxmox cluster.
type FactoryOpener func(ctx context.Context, connection spec.Proxmox) (Factory, error)
