package vcenter

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
)

// Draft is one reconfiguration in the making.
type Draft struct {
	// VM is the VM as it was read.
	VM   VM
	Spec types.VirtualMachineConfigSpec
	// Devices are the VM's, with those added and without those removed.
	Devices object.VirtualDeviceList
}

// NewDraft starts a change to a VM that has been read whole.
func NewDraft(vm VM) *Draft { return &Draft{VM: vm, Devices: slices.Clone(vm.Devices())} }

func (d *Draft) empty() bool { return reflect.ValueOf(d.Spec).IsZero() }

// Set gives an ExtraConfig key a value. An empty one removes the key.
func (d *Draft) Set(key, value string) {
	d.Spec.ExtraConfig = slices.DeleteFunc(d.Spec.ExtraConfig, func(o types.BaseOptionValue) bool { return o.GetOptionValue().Key == key })
	if d.VM.Extra(key) != value {
		d.Spec.ExtraConfig = append(d.Spec.ExtraConfig, &types.OptionValue{Key: key, Value: value})
	}
}

// Extra is the value that an ExtraConfig key will have.
func (d *Draft) Extra(key string) string {
	for _, option := range d.Spec.ExtraConfig {
		if o := option.GetOptionValue(); o.Key == key {
			return o.Value.(string)
		}
	}
	return d.VM.Extra(key)
}

// BootOptions are those to send. They start as the VM's.
func (d *Draft) BootOptions() *types.VirtualMachineBootOptions {
	if d.Spec.BootOptions == nil {
		d.Spec.BootOptions = new(d.VM.BootOptions())
	}
	return d.Spec.BootOptions
}

// IsFree reports whether a slot will be empty.
func (d *Draft) IsFree(slot string) bool {
	return !slices.ContainsFunc(d.Devices, func(device types.BaseVirtualDevice) bool { return Slot(d.Devices, device) == slot })
}

func (d *Draft) forgetAddresses() {
	for _, key := range published {
		d.Set(key, "")
	}
}

func (d *Draft) change(op types.VirtualDeviceConfigSpecOperation, file types.VirtualDeviceConfigSpecFileOperation, device types.BaseVirtualDevice) {
	d.Spec.DeviceChange = append(d.Spec.DeviceChange, &types.VirtualDeviceConfigSpec{Operation: op, FileOperation: file, Device: device})
}

func about(device types.BaseVirtualDevice) func(types.BaseVirtualDeviceConfigSpec) bool {
	return func(c types.BaseVirtualDeviceConfigSpec) bool { return c.GetVirtualDeviceConfigSpec().Device == device }
}

// Add attaches a device. With create, a disk's file is made too.
func (d *Draft) Add(device types.BaseVirtualDevice, create bool) {
	var file types.VirtualDeviceConfigSpecFileOperation
	if create {
		file = types.VirtualDeviceConfigSpecFileOperationCreate
	}
	device.GetVirtualDevice().Key = d.Devices.NewKey()
	d.change(types.VirtualDeviceConfigSpecOperationAdd, file, device)
	d.Devices = append(d.Devices, device)
}

// Edit sends a device as it is when the draft is sent. vCenter takes one change for each device.
func (d *Draft) Edit(device types.BaseVirtualDevice) {
	if !slices.ContainsFunc(d.Spec.DeviceChange, about(device)) {
		d.change(types.VirtualDeviceConfigSpecOperationEdit, "", device)
	}
}

// Remove detaches a device. With destroy, a disk's file is deleted too.
func (d *Draft) Remove(device types.BaseVirtualDevice, destroy bool) {
	var file types.VirtualDeviceConfigSpecFileOperation
	if destroy {
		file = types.VirtualDeviceConfigSpecFileOperationDestroy
	}
	d.Spec.DeviceChange = slices.DeleteFunc(d.Spec.DeviceChange, about(device))
	d.change(types.VirtualDeviceConfigSpecOperationRemove, file, device)
	d.Devices = slices.DeleteFunc(d.Devices, func(other types.BaseVirtualDevice) bool { return other == device })
}

// Grow enlarges a disk.
func (d *Draft) Grow(disk *types.VirtualDisk, size int64) {
	if disk != nil && size > Size(disk) {
		disk.CapacityInBytes, disk.CapacityInKB = size, size>>10
		d.Edit(disk)
	}
}

// Seat puts a new device in a slot, and reports whether the VM has that slot's controller.
func (d *Draft) Seat(device types.BaseVirtualDevice, slot string) bool {
	for _, other := range d.Devices {
		var unit int32
		if c, ok := other.(types.BaseVirtualController); ok && storageController(c) {
			if _, err := fmt.Sscanf(slot, busOf(c)+":%d", &unit); err == nil {
				device.GetVirtualDevice().ControllerKey = other.GetVirtualDevice().Key
				device.GetVirtualDevice().UnitNumber = &unit
				return true
			}
		}
	}
	return false
}

func storageController(c types.BaseVirtualController) bool {
	switch c.(type) {
	case types.BaseVirtualSCSIController, types.BaseVirtualSATAController, *types.VirtualNVMEController, *types.VirtualIDEController:
		return true
	}
	return false
}

// SeatOnSCSI puts a new disk in the first free SCSI slot that is not reserved, on a new controller if need be.
func (d *Draft) SeatOnSCSI(disk *types.VirtualDisk, reserved ...string) (slot string) {
	for _, device := range slices.Concat(d.Devices, d.VM.Devices()) {
		reserved = append(reserved, Slot(d.Devices, device))
	}
	for i := 0; ; i++ {
		bus, unit := i/16, i%16
		slot = fmt.Sprintf("scsi%d:%d", bus, unit)
		if unit == 7 || slices.Contains(reserved, slot) { // 7 is the controller's own
			continue
		}
		if !d.Seat(disk, slot) {
			c := &types.ParaVirtualSCSIController{}
			c.BusNumber = int32(bus)
			c.ScsiCtlrUnitNumber = 7
			c.SharedBus = types.VirtualSCSISharingNoSharing
			d.Add(c, false)
			d.Seat(disk, slot)
		}
		return slot
	}
}

// NewDisk is a thin disk in a file. A file of "[datastore]" or "" leaves its name to vCenter.
func NewDisk(file string, size int64) *types.VirtualDisk {
	disk := object.VirtualDeviceList{}.CreateDisk(nil, Ref{}, "")
	disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo).FileName = file
	disk.CapacityInBytes, disk.CapacityInKB = size, size>>10
	return disk
}

// NewNIC is a card that is connected from the start. An empty model is vmxnet3, and an empty MAC is vCenter's to choose.
func NewNIC(model, mac string, backing types.BaseVirtualDeviceBackingInfo) NIC {
	var nic NIC = &types.VirtualVmxnet3{}
	switch model {
	case "e1000":
		nic = &types.VirtualE1000{}
	case "e1000e":
		nic = &types.VirtualE1000e{}
	}
	card := nic.GetVirtualEthernetCard()
	card.Backing, card.Connectable = backing, &types.VirtualDeviceConnectInfo{StartConnected: true, Connected: true, AllowGuestControl: true}
	card.AddressType = string(types.VirtualEthernetCardMacTypeGenerated)
	if mac != "" {
		card.AddressType = string(types.VirtualEthernetCardMacTypeManual)
		card.MacAddress = mac
	}
	return nic
}

// Join moves a card to a network.
func (d *Draft) Join(nic NIC, backing types.BaseVirtualDeviceBackingInfo) {
	card := nic.GetVirtualEthernetCard()
	card.Backing = backing
	card.ExternalId, card.SubnetId = "", "" // the ids belong to the old network's port
	card.Connectable = &types.VirtualDeviceConnectInfo{StartConnected: true, Connected: d.VM.Running(), AllowGuestControl: true}
	d.Edit(nic)
}

// Rewired gives the device changes that put a clone's NICs on their networks; a nil one stays. They
// go in the clone call itself, which fails if the target host lacks a network of the template.
func Rewired(template VM, backings []types.BaseVirtualDeviceBackingInfo) []types.BaseVirtualDeviceConfigSpec {
	d := NewDraft(template)
	for i, nic := range template.NICs() {
		if i < len(backings) && backings[i] != nil && NetworkID(backings[i]) != NetworkID(nic.GetVirtualDevice().Backing) {
			own := reflect.New(reflect.TypeOf(nic).Elem()) // other clones share the template
			own.Elem().Set(reflect.ValueOf(nic).Elem())
			d.Join(own.Interface().(NIC), backings[i])
		}
	}
	return d.Spec.DeviceChange
}
