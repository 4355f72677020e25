// Package instant plays VMs that boot nothing. Their agent answers from the
// attached seed, as if cloud-init had just run.
package instant

import (
	"crypto/rand"
	"errors"
	"os"
	"sync"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

// Behaviour makes a guest misbehave. The zero value is a healthy guest.
type Behaviour struct {
	NoAgent        bool // the agent never answers
	DenyExec       bool // the agent's configuration blocks guest-exec
	DenyFileRead   bool // and guest-file-open
	Degraded       bool // cloud-init ends with a recoverable error
	NeverFinishes  bool // cloud-init stays in its last stage
	IgnoreShutdown bool // only a stop ends the VM
}

// Driver implements guest.Driver.
type Driver struct {
	leases guest.Leases

	mu         sync.Mutex
	systems    map[string]*system // by the path of the boot disk
	behaviours map[string]Behaviour
}

// system is what a boot disk remembers between boots.
type system struct {
	machineID  string
	instanceID string
	keySeed    [32]byte
	files      map[string]string
	network    string
}

// New returns a driver without disks.
func New() *Driver {
	return &Driver{systems: map[string]*system{}, behaviours: map[string]Behaviour{}}
}

// Behave sets the behaviour of the VMs with a name, at once. The name "" stands for all others.
func (d *Driver) Behave(name string, b Behaviour) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.behaviours[name] = b
}

func (d *Driver) behaviour(name string) Behaviour {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b, ok := d.behaviours[name]; ok {
		return b
	}
	return d.behaviours[""]
}

// NewDisk needs no file: a disk without one is blank.
func (*Driver) NewDisk(string, int64) error { return nil }

// ImportDisk shares the file's bytes, which no instant guest changes.
func (*Driver) ImportDisk(path, file, _ string) error { return os.Link(file, path) }

// CloneDisk shares the source's bytes, but not the identity of a guest that ran on it.
func (*Driver) CloneDisk(path, source string, _ bool) error {
	if err := os.Link(source, path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// ResizeDisk has nothing to grow.
func (*Driver) ResizeDisk(string, int64) error { return nil }

// RemoveDisk forgets a disk.
func (d *Driver) RemoveDisk(path string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.systems, path)
	_ = os.Remove(path)
}

// Start runs the seed. A VM with no system in its boot order runs, but has no agent.
func (d *Driver) Start(spec guest.Spec) (guest.Machine, error) {
	m := &machine{driver: d, spec: spec, done: make(chan struct{}), results: map[int]guest.ExecStatus{}}
	var boot guest.Drive
	for _, drive := range spec.Drives {
		if drive.CD || drive.BootIndex == 0 || boot.Path != "" && boot.BootIndex < drive.BootIndex {
			continue
		}
		if _, err := os.Stat(drive.Path); err == nil && readSeedImage(drive.Path) == nil {
			boot = drive
		}
	}
	if boot.Path == "" {
		return m, nil
	}
	seed := findSeed(spec.Drives)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.systems[boot.Path] == nil {
		d.systems[boot.Path] = newSystem()
	}
	m.boot(d.systems[boot.Path], seed)
	return m, nil
}

func (s *system) newHostKeys() { _, _ = rand.Read(s.keySeed[:]) }
