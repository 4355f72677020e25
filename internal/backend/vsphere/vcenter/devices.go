package vcenter

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
)

// Devices lists the VM's devices.
func (vm VM) Devices() object.VirtualDeviceList { return vm.Config.Hardware.Device }

// Slot names where a device is attached, such as "scsi0:1". Unlike its key, that is known before the device exists.
func Slot(devices object.VirtualDeviceList, device types.BaseVirtualDevice) string {
	d := device.GetVirtualDevice()
	if c, ok := devices.FindByKey(d.ControllerKey).(types.BaseVirtualController); ok && d.UnitNumber != nil {
		return fmt.Sprintf("%s:%d", busOf(c), *d.UnitNumber)
	}
	return fmt.Sprint("key", d.Key)
}

func busOf(c types.BaseVirtualController) string {
	kind := "ide"
	switch c.(type) {
	case types.BaseVirtualSCSIController:
		kind = "scsi"
	case types.BaseVirtualSATAController:
		kind = "sata"
	case *types.VirtualNVMEController:
		kind = "nvme"
	}
	return fmt.Sprint(kind, c.GetVirtualController().BusNumber)
}

func devicesOf[T types.BaseVirtualDevice](devices object.VirtualDeviceList) (found []T) {
	for _, device := range devices {
		if d, ok := device.(T); ok {
			found = append(found, d)
		}
	}
	slices.SortStableFunc(found, func(x, y T) int {
		a := x.GetVirtualDevice()
		b := y.GetVirtualDevice()
		return cmp.Or(cmp.Compare(a.ControllerKey, b.ControllerKey), cmp.Compare(*cmp.Or(a.UnitNumber, &a.Key), *cmp.Or(b.UnitNumber, &b.Key)))
	})
	return found
}

// NIC is a network card of any model.
type NIC interface {
	types.BaseVirtualDevice
	types.BaseVirtualEthernetCard
}

// NICs lists the VM's network cards in order.
func (vm VM) NICs() []NIC { return devicesOf[NIC](vm.Devices()) }

// Disks lists the VM's disks in order.
func (vm VM) Disks() []*types.VirtualDisk { return devicesOf[*types.VirtualDisk](vm.Devices()) }

// SlotOf names where one of the VM's devices is attached.
func (vm VM) SlotOf(device types.BaseVirtualDevice) string { return Slot(vm.Devices(), device) }

// BootOptions is a copy of the VM's.
func (vm VM) BootOptions() types.VirtualMachineBootOptions {
	return *cmp.Or(vm.Config.BootOptions, &types.VirtualMachineBootOptions{})
}

// BootDisk is the first disk of the boot order, or else the first disk. It may be nil.
func (vm VM) BootDisk() *types.VirtualDisk {
	for _, entry := range vm.BootOptions().BootOrder {
		if e, ok := entry.(*types.VirtualMachineBootOptionsBootableDiskDevice); ok {
			if disk, ok := vm.Devices().FindByKey(e.DeviceKey).(*types.VirtualDisk); ok {
				return disk
			}
		}
	}
	if disks := vm.Disks(); len(disks) > 0 {
		return disks[0]
	}
	return nil
}

// Disk is the disk in a slot. It may be nil.
func (vm VM) Disk(slot string) *types.VirtualDisk {
	for _, disk := range vm.Disks() {
		if Slot(vm.Devices(), disk) == slot {
			return disk
		}
	}
	return nil
}

// File is the path of a file in the VM's own folder.
func (vm VM) File(name string) string {
	var p object.DatastorePath
	p.FromString(vm.Config.Files.VmPathName)
	p.Path = path.Join(path.Dir(p.Path), name)
	return p.String()
}

// Size is a disk's size in bytes.
func Size(disk *types.VirtualDisk) int64 { return cmp.Or(disk.CapacityInBytes, disk.CapacityInKB<<10) }

// FileOf is the file behind a device. It is empty if there is none.
func FileOf(device types.BaseVirtualDevice) types.VirtualDeviceFileBackingInfo {
	if b, ok := device.GetVirtualDevice().Backing.(types.BaseVirtualDeviceFileBackingInfo); ok {
		return *b.GetVirtualDeviceFileBackingInfo()
	}
	return types.VirtualDeviceFileBackingInfo{}
}

// StoreOf is a disk's datastore. Both may be nil.
func (inv *Inventory) StoreOf(disk *types.VirtualDisk) *Object {
	if disk == nil {
		return nil
	}
	return inv.Object(FileOf(disk).Datastore)
}
