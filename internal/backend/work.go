package backend

import (
	"slices"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Target is a node as it should be, beside the VM that it is.
type Target struct {
	// Node is what the input says of the node. A node on its way out has its set's settings.
	Node *spec.Node
	// Machine is nil until the VM exists.
	Machine *Machine
	// Mark is what the operation records.
	Mark mark.Node
	// Host is where the VM is to be.
	Host string
	// Source is nil for a node on its way out.
	Source *Source
	// Seed renders the node's cloud-init files.
	Seed func() (spec.Seed, error)
	// Undo is set for a Swap that takes back the one before it. The back end then also restores
	// whatever of its own options that one changed.
	Undo bool
	// Warnings collects what the back end has to say about work that succeeded.
	Warnings []string
}

// Leaving reports whether the node is on its way out.
func (t *Target) Leaving() bool { return t.Source == nil }

// ShutdownTime is how long the guest has to shut down, given the `shutdown_timeout` of the platform's block.
func ShutdownTime(declared spec.Duration) time.Duration { return declared.Or(2 * time.Minute) }

// Step is one thing that a run does to a node. Most are named for the operation that they call.
type Step string

// The steps, in the order that they take within a node's work.
const (
	// Prepare makes the next boot disk while the node still runs.
	Prepare Step = "prepare"
	// Drain runs `update.before`.
	Drain     Step = "drain"
	Stop      Step = "stop"
	Migrate   Step = "migrate"
	Create    Step = "create"
	Configure Step = "configure"
	Swap      Step = "swap"
	Update    Step = "update"
	Start     Step = "start"
	// Await waits until the guest is ready.
	Await Step = "await"
	// Verify waits until it is healthy, and has been for `update.min_ready`.
	Verify Step = "verify"
	// Undrain runs `update.after`.
	Undrain Step = "undrain"
	// Finish records that the node is done.
	Finish Step = "finish"
	// Forget gives up the way back.
	Forget Step = "forget"
	// Discard deletes the spares that are not the way back. It also comes first, for those that an earlier run left.
	Discard Step = "discard"
	Hold    Step = "hold"
	Delete  Step = "delete"
	Release Step = "release"
)

// Work is all that one run will do to one node. Its Mark is the one that the node boots with.
type Work struct {
	Target
	Steps []Step
	// Diffs are those that Update or Swap applies.
	Diffs []Diff
	// Group is the node's set, which says how the node is waited for and what may be lost.
	Group *spec.Group
	// Action is the word that the plan and the hooks have for a roll of this node, such as "replace".
	Action string
	// Outgoing describes the boot disk that Swap takes out.
	Outgoing mark.Spare
	// Losses are the disks of the VM that the steps delete, if they all succeed.
	Losses []Disk
	// ReusesRoom is set if the disk that Prepare makes takes the room that an earlier node's old disk has freed.
	ReusesRoom bool
}

// Has reports whether the work takes any of the steps.
func (w *Work) Has(steps ...Step) bool {
	return slices.ContainsFunc(w.Steps, func(step Step) bool { return slices.Contains(steps, step) })
}

// Writes reports whether the work changes anything.
func (w *Work) Writes() bool {
	return slices.ContainsFunc(w.Steps, func(step Step) bool { return step != Await })
}

// Holding says what becomes of the disks of a node that leaves some of them behind.
type Holding struct {
	// Doomed are to be deleted.
	Doomed []Disk
	// Kept are the attached data disks that stay.
	Kept []Disk
}

// DoomedData names the data disks among the doomed.
func (h Holding) DoomedData() []string {
	var names []string
	for _, disk := range h.Doomed {
		if disk.Role == DataDisk {
			names = append(names, disk.Name)
		}
	}
	return names
}
