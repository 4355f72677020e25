// Package backend is the seam between planning and a platform.
package backend

import (
	"context"
	"errors"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Opener connects to the platform that a deployment names.
type Opener func(ctx context.Context, d *spec.Deployment) (Backend, error)

// Backend manages the VMs of one deployment on one platform. Its methods are called concurrently,
// but never for the same node. Each write keeps the Machine it was given up to date, and can be
// cut off at any point: the mark's stage then tells the next run what is left.
type Backend interface {
	// Observe reads all that planning needs. It writes nothing.
	Observe(ctx context.Context) (*World, error)
	// Diff compares an existing node's declared hardware with its VM. It makes no call.
	Diff(t *Target) []Diff
	// Check finds, before the first write, whatever would stop this work: privileges, storage,
	// networks, capacity. It gives each new node its id, in t.Mark.ID.
	Check(ctx context.Context, work []*Work) (warnings []string, faults spec.Faults, err error)

	// Create makes the VM with its seed and leaves it stopped, at t.Mark.Stage, in t.Machine. Given a
	// t.Machine at stage Cloned, it finishes that one. It returns ErrRaced if another run was first.
	Create(ctx context.Context, t *Target) error
	// Update applies diffs that Diff returned, and records t.Mark. Restart diffs come with the VM stopped.
	Update(ctx context.Context, t *Target, diffs []Diff) error
	// Replace gives a stopped VM a fresh boot disk and seed and its declared hardware, and leaves it at t.Mark.Stage.
	Replace(ctx context.Context, t *Target) error
	// Power starts the VM, or reads its mark again, shuts it down and, if it will not go, stops it.
	Power(ctx context.Context, t *Target, on bool) error
	// Remove reads the mark again and deletes a stopped VM, or leaves it as a Holder if it keeps disks.
	Remove(ctx context.Context, t *Target) error
	// Release takes the mark off a VM.
	Release(ctx context.Context, t *Target) error

	// Probe looks once at a running guest. A guest that is not up yet is no error.
	Probe(ctx context.Context, m *Machine) (Guest, error)
	// Close ends the connection.
	Close()
}

// Execer is a Backend that can run a shell command in a guest.
type Execer interface {
	Exec(ctx context.Context, m *Machine, command string) (output string, exitCode int, err error)
}

// Surrounder is a Backend with objects beside the VMs, such as placement rules, networks or stray
// uploads. It makes no call here: the chores do, when they run.
type Surrounder interface {
	Chores(work []*Work) []Chore
}

// Chore is a change to something that is not a node.
type Chore struct {
	Name, Action, Reason string
	// Early chores run in order before any node is touched; the others after the last.
	Early bool
	Do    func(ctx context.Context) error
}

// ErrRaced means that somebody else took an id, a node or an address since it was planned.
// Nothing of this attempt is left, and planning again is the remedy.
var ErrRaced = errors.New("another run took it first")
