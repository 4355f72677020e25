package backend

import (
	"net/netip"

	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// World is what a platform holds, as far as one deployment is concerned.
type World struct {
	// Hosts is empty where the platform places VMs itself.
	Hosts []Host
	// Machines are all VMs but templates: ours, other deployments' and unmarked ones.
	Machines []*Machine
	// Sources says, by node name, what that node would be made from today.
	Sources map[string]*Source
	// Blind describes each place that could not be read and may hold nodes of ours.
	Blind []string
	// UniqueNames is set where two VMs cannot share a name.
	UniqueNames bool
	// Scope tells apart deployments of one name that may share a network, such as those of two LXD projects.
	Scope string
	// Faults name the options that the platform cannot honour.
	Faults   spec.Faults
	Warnings []string
}

// Host is a hypervisor.
type Host struct {
	Name   string `json:"name"`
	Online bool   `json:"online"`
	// Memory and Free are in bytes. Both are 0 where they may not be read.
	Memory int64 `json:"memory"`
	Free   int64 `json:"free"`
}

// Machine is an existing VM.
type Machine struct {
	ID, Name, Host string
	Running        bool
	Memory         int64
	// Mark is nil on a VM that has none. With MarkErr it holds only what could be made out.
	Mark    *mark.Node
	MarkErr error
	// MACs are its NICs' addresses, by position.
	MACs []string
	// Addresses are static addresses that the platform knows of, apart from the mark.
	Addresses []netip.Addr
	Protected bool
	// Snapshots is set when it has any, and Strays names the disks that the mark does not list.
	Snapshots bool
	Strays    []string
	// Keeps names the disks that outlive the node.
	Keeps []string
	// Data is the back end's own.
	Data any
}

// Source is a template, resolved for a node.
type Source struct {
	// Template and Build are recorded in the mark. A node whose mark has others is out of date.
	Template, Build string
	Distro          string
	Quirks          spec.Quirks
	// Packages lists what the build installed.
	Packages []string
	// Memory is what a node gets that declares none.
	Memory int64
	// Hosts are the online hosts that can hold the node.
	Hosts []string
	// Faults say why the node cannot be made. They count only if it has to be.
	Faults spec.Faults
	// Data is the back end's own.
	Data any
}

// Guest is one look at a running guest.
type Guest struct {
	// Waiting names the stage that has not finished. It is empty once nothing more is to come.
	Waiting string
	// InCloudInit says that the guest is up and cloud-init is at work.
	InCloudInit bool
	// Unsure says that nothing is known of cloud-init, so an address has to do.
	Unsure bool
	// Errors are cloud-init's own, and fail the node.
	Errors []string
	// Warnings tell of a degraded cloud-init, or of how little the platform can know.
	Warnings  []string
	Addresses []netip.Addr
	HostKeys  []string
}
