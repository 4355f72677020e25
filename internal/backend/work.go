package backend

import (
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Target is a node as it should be, beside the VM that it is.
type Target struct {
	// Node is nil for a VM that is on its way out.
	Node *spec.Node
	// Machine is nil until the VM exists.
	Machine *Machine
	// Mark is what the work records. The back end sets its ID and Platform, and the stages on the way.
	Mark   mark.Node
	Host   string
	Source *Source
	// Force allows the loss of snapshots and of disks that the mark does not list.
	Force bool
	// Warnings collects what the back end has to say about work that succeeded.
	Warnings []string
	// Seed renders the node's cloud-init files.
	Seed func() (spec.Seed, error)
}

// Class says what it takes to apply a difference.
type Class string

// The classes, from harmless to impossible.
const (
	Live    Class = "live"
	Restart Class = "restart"
	Replace Class = "replace"
	Remove  Class = "remove"
	Refused Class = "refused"
)

// Diff is one declared field whose value is not the VM's. It holds no secret.
type Diff struct {
	// Field is the option's path within a node, such as "cores" or "networks[0].vlan".
	Field string `json:"field"`
	// Old is the value that the VM has.
	Old string `json:"old"`
	// New is the value that it should have.
	New string `json:"new"`
	// Class says what the change takes.
	Class Class `json:"class"`
	// Why explains a refusal or a replacement.
	Why string `json:"why,omitempty"`
	// Cause is what update.replace must allow, for a replacement.
	Cause string `json:"cause,omitempty"`
	// Data is the back end's own.
	Data any `json:"-"`
}

// Work is all that one run will do to one node. The steps run in the order of the fields.
type Work struct {
	Target
	// Stop shuts the VM down.
	Stop bool
	// Create makes the VM, or finishes one that never booted.
	Create bool
	// Replace swaps the boot disk and the seed.
	Replace bool
	// Update writes Diffs and the mark.
	Update bool
	Diffs  []Diff
	Start  bool
	// Finish records that creation has finished, once the node is ready.
	Finish  bool
	Remove  bool
	Release bool
	// Health is a command that must then succeed in the guest.
	Health string
}

// Writes reports whether the work changes anything.
func (w *Work) Writes() bool {
	return w.Create || w.Stop || w.Replace || w.Update || w.Start || w.Finish || w.Remove || w.Release
}
