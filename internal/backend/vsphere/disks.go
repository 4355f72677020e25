package vsphere

import (
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func (c comparison) AddDisk(want spec.Disk) change {
	return compare.Live(func(d *draft) {
		folder := "" // vCenter names the file
		if store := originOf(c.Target).stores[want.Storage]; store != nil {
			folder = "[" + store.Name + "]"
		}
		d.attachData(want.Name, vcenter.NewDisk(folder, int64(want.Size)), identity{Size: int64(want.Size)}, spec.On(want.Keep))
	})
}

// AttachDisk leaves the disk at its size, as only an attached one can grow. The write's second call does that.
func (c comparison) AttachDisk(have backend.Disk, want spec.Disk) change {
	return compare.Live(func(d *draft) {
		was := d.record.Detached[have.Name]
		d.attachData(have.Name, vcenter.NewDisk(was.File, was.Size), was.identity, was.Keep)
		d.growLater[d.record.Disks[have.Name].Slot] = int64(want.Size)
	})
}

// attachData puts a data disk in a free slot. One that has no file yet is made.
func (d *draft) attachData(name string, disk *types.VirtualDisk, id identity, keep bool) {
	slot := d.SeatOnSCSI(disk, d.record.Vacated)
	d.Add(disk, id.File == "")
	d.record.Disks[name], d.record.Known[slot] = dataDisk{Slot: slot, Keep: keep}, id
	delete(d.record.Detached, name)
}

func (c comparison) DetachDisk(have backend.Disk) change {
	detach := compare.Restart(func(d *draft) {
		d.record.Detached[have.Name] = detachedDisk{identity: d.detach(have.Slot), Keep: have.Keep}
		delete(d.record.Disks, have.Name)
	})
	detach.Why = "it stays as " + have.Volume
	return detach
}

// detach takes the disk out of a slot, and leaves its file.
func (d *draft) detach(slot string) identity {
	disk := d.VM.Disk(slot)
	d.Remove(disk, false)
	delete(d.record.Known, slot)
	return identityOf(disk)
}

func (c comparison) GrowDisk(have backend.Disk, size int64) change {
	disk := c.vm.Disk(have.Slot)
	grow := func(d *draft) { d.Grow(disk, size) }
	switch {
	case c.VM.Snapshots:
		return compare.Refusal[*draft]("vSphere cannot grow a disk that has snapshots; delete them first")
	case disk != nil && vcenter.Linked(disk):
		return compare.Refusal[*draft]("vSphere cannot grow the disk of a linked clone")
	case strings.HasPrefix(have.Slot, "ide"):
		return compare.Restart(grow)
	}
	return compare.Live(grow)
}

// MoveDisk finds no difference, as Storage DRS and people move disks. Check warns of a boot disk that is elsewhere.
func (c comparison) MoveDisk(backend.Disk, string) change { return change{} }

func (c comparison) KeepDisk(have backend.Disk, keep bool) func(*draft) {
	return func(d *draft) { d.keep(have.Name, keep) }
}

func (d *draft) keep(name string, keep bool) {
	if disk, isDetached := d.record.Detached[name]; isDetached {
		d.record.Detached[name] = detachedDisk{identity: disk.identity, Keep: keep}
	}
	if disk, isAttached := d.record.Disks[name]; isAttached {
		d.record.Disks[name] = dataDisk{Slot: disk.Slot, Keep: keep}
	}
}

// CompareDrive compares nothing, so every option of a drive is refused.
func (c comparison) CompareDrive(string, backend.Disk, spec.Drive) {}

// keepBootDiskFirst names the boot disk in the boot order, where the firmware would choose another: a BIOS
// prefers the first SCSI disk, even a blank one. An order that names a disk which exists is somebody's choice, and stays.
func (d *draft) keepBootDiskFirst() {
	boot := d.VM.Disk(d.record.Boot)
	if boot == nil || d.Devices.FindByKey(boot.Key) != boot {
		return // a disk has no key to be named by until it is attached
	}
	var order []types.BaseVirtualMachineBootOptionsBootableDevice
	namesLostDisk := false
	for _, entry := range d.VM.BootOptions().BootOrder {
		disk, isDisk := entry.(*types.VirtualMachineBootOptionsBootableDiskDevice)
		switch {
		case !isDisk:
			order = append(order, entry)
		case d.Devices.FindByKey(disk.DeviceKey) != nil:
			return
		default:
			namesLostDisk = true
		}
	}
	hasRival := d.record.Boot != "scsi0:0" && len(d.Devices.SelectByType(boot)) > 1
	if hasRival || namesLostDisk {
		d.BootOptions().BootOrder = append(slices.Clip(order), &types.VirtualMachineBootOptionsBootableDiskDevice{DeviceKey: boot.Key})
	}
}
