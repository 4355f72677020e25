package compare

import (
	"fmt"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// DiskChanges are a platform's ways to change the disks of a VM.
type DiskChanges[D any] interface {
	// AddDisk makes a new, blank disk, and records its `keep`.
	AddDisk(want spec.Disk) Change[D]
	// AttachDisk puts a detached disk back, as it is declared now.
	AttachDisk(have backend.Disk, want spec.Disk) Change[D]
	// DetachDisk takes a disk out. Its volume and its record stay.
	DetachDisk(have backend.Disk) Change[D]
	GrowDisk(have backend.Disk, size int64) Change[D]
	MoveDisk(have backend.Disk, storage string) Change[D]
	// KeepDisk records whether a disk outlives its node.
	KeepDisk(have backend.Disk, keep bool) func(D)
	// CompareDrive compares how an attached disk is attached. field is "boot_disk" or "disks[N]".
	CompareDrive(field string, have backend.Disk, want spec.Drive)
}

// Disks compares the boot disk and `disks`. A disk that is dropped from the list is detached, never deleted.
func (c *Comparison[D]) Disks(platform DiskChanges[D]) {
	c.compared = append(c.compared, "disk", "storage", "disks[].name", "disks[].size", "disks[].storage", "disks[].keep")
	if boot, found := c.VM.Disk(backend.BootDisk, ""); found {
		c.Text("storage", boot.Storage, c.Node.Storage, platform.MoveDisk(boot, c.Node.Storage))
		c.DiskSize("disk", boot.Size, int64(c.Node.Disk), platform.GrowDisk(boot, int64(c.Node.Disk)))
		platform.CompareDrive("boot_disk", boot, c.Node.BootDisk)
	}
	for i, want := range c.Node.Disks {
		c.dataDisk(platform, fmt.Sprintf("disks[%d]", i), want)
	}
	for _, have := range c.VM.Disks {
		listed := slices.ContainsFunc(c.Node.Disks, func(want spec.Disk) bool { return want.Name == have.Name })
		if have.Role == backend.DataDisk && have.Slot != "" && !listed && !have.Doubtful {
			change := platform.DetachDisk(have)
			if change.Class == backend.Live {
				change.Class = backend.Restart // pulling a disk from under a running guest is no live change
			}
			c.Value("disks", have.Name+" attached", have.Name+" detached", change)
		}
	}
}

func (c *Comparison[D]) dataDisk(platform DiskChanges[D], field string, want spec.Disk) {
	have, found := c.VM.Disk(backend.DataDisk, want.Name)
	if !found {
		c.Value(field, "", want.Name+" of "+Bytes(int64(want.Size)), platform.AddDisk(want))
		return
	}
	// Leaving `keep` out changes nothing: only `keep: false` clears it.
	c.Flag(field+".keep", have.Keep, want.Keep, Live(platform.KeepDisk(have, spec.On(want.Keep))))
	if have.Slot == "" && !backend.Shrinks(have.Size, int64(want.Size)) {
		c.Value(field, want.Name+" detached", want.Name+" attached", platform.AttachDisk(have, want))
		return
	}
	c.Text(field+".storage", have.Storage, want.Storage, platform.MoveDisk(have, want.Storage))
	c.DiskSize(field+".size", have.Size, int64(want.Size), platform.GrowDisk(have, int64(want.Size)))
	if have.Slot != "" {
		platform.CompareDrive(field, have, want.Drive)
	}
}

// DiskSize compares the size of a disk, which can only grow.
func (c *Collector[D]) DiskSize(field string, have, want int64, grow Change[D]) {
	switch {
	case backend.Shrinks(have, want):
		c.Size(field, have, want, Refusal[D](backend.CannotShrink))
	case want > have:
		c.Size(field, have, want, grow)
	}
}

// Adopt makes the attached foreign disks of a VM that is being adopted its declared disks: by serial number,
// then by size, and then in order. Only a volume of a storage can be one, never a device that is passed through.
// It returns the position in m.Disks for each name that found a disk, for the back end's record.
func Adopt(declared []spec.Disk, m *backend.Machine, serial func(backend.Disk) string) map[string]int {
	rules := []func(spec.Disk, backend.Disk) bool{
		func(want spec.Disk, have backend.Disk) bool { return serial(have) == want.Name },
		func(want spec.Disk, have backend.Disk) bool {
			return have.Size >= int64(want.Size) && !backend.Shrinks(have.Size, int64(want.Size))
		},
		func(spec.Disk, backend.Disk) bool { return true },
	}
	m.Disks = slices.Clone(m.Disks)
	matches := map[string]int{}
	for _, fits := range rules {
		for _, want := range declared {
			i := slices.IndexFunc(m.Disks, func(have backend.Disk) bool {
				return have.Role == backend.ForeignDisk && have.Slot != "" && have.Volume != "" && fits(want, have)
			})
			if _, taken := m.Disk(backend.DataDisk, want.Name); !taken && i >= 0 {
				m.Disks[i].Role = backend.DataDisk
				m.Disks[i].Name = want.Name
				m.Disks[i].Keep = spec.On(want.Keep)
				matches[want.Name] = i
			}
		}
	}
	return matches
}
