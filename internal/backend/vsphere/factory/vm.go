package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const (
	seedFile     = "drover-seed.iso"
	shutdownTime = 10 * time.Minute
)

func firmwareOf(name string) string { return strings.TrimPrefix(name, "u") }

// identity names a new VM of the build, and gives it an id and the mark. The mark is in the notes,
// since those are all that a template lets anyone change, and promoting a build changes it.
func (f *Factory) identity(m mark.Template, role string) (name string, config *types.VirtualMachineConfigSpec) {
	m.ID, m.Alive = uuid.NewString(), time.Now().UTC().Truncate(time.Second)
	if name = "-" + m.Build; role != "" {
		name += "-" + role + "-" + m.ID[:4]
	}
	return m.Name[:min(len(m.Name), vcenter.MaxName-len(name))] + name, &types.VirtualMachineConfigSpec{InstanceUuid: m.ID, Annotation: m.Describe(f.order.Notes)}
}

func (f *Factory) clone(ctx context.Context, template vcenter.VM, m mark.Template, role string) (vcenter.Ref, error) {
	name, config := f.identity(m, role)
	vm, err := f.vc.Clone(ctx, template, f.place.Folder, name, types.VirtualMachineCloneSpec{Config: config, Location: types.VirtualMachineRelocateSpec{
		Pool: &f.place.Pool.Ref, Host: &f.host.Ref, Datastore: &f.place.Datastore.Ref, Folder: &f.place.Folder.Ref,
		DiskMoveType: string(types.VirtualMachineRelocateDiskMoveOptionsMoveAllDiskBackingsAndDisallowSharing),
		DeviceChange: vcenter.Rewired(template, []types.BaseVirtualDeviceBackingInfo{f.backing}),
	}})
	if err != nil {
		return vcenter.Ref{}, vcenter.Failed("cloning "+template.Name, err)
	}
	return vm.Self, nil
}

// Create clones the source template or takes the imported VM, and gives it the order's hardware.
func (f *Factory) Create(ctx context.Context, m mark.Template) (_ backend.Instance, err error) {
	ctx = context.WithoutCancel(ctx)
	ref := f.imported
	if f.source != nil {
		if ref, err = f.clone(ctx, f.source.VM(), m, ""); err != nil {
			return backend.Instance{}, err
		}
	}
	vm, err := f.vc.Change(ctx, ref, func(d *vcenter.Draft) error {
		m.ID, m.Alive = d.VM.ID(), time.Now().UTC().Truncate(time.Second)
		d.Spec.Annotation = m.Describe(f.order.Notes)
		return f.furnish(d)
	})
	if err != nil {
		return backend.Instance{}, vcenter.Failed("configuring the VM", err)
	}
	return f.instance(f.inv, vm), nil
}

func (f *Factory) furnish(d *vcenter.Draft) error {
	disk := d.VM.BootDisk()
	if disk == nil {
		return errors.New("the source has no disk")
	}
	if faults := f.fits(vcenter.Size(disk)); len(faults) > 0 {
		return faults
	}
	d.Grow(disk, f.order.Disk)
	d.Spec.MemoryMB, d.Spec.Firmware, d.Spec.GuestId = f.order.Memory>>20, firmwareOf(f.options.Firmware), f.options.GuestID
	if cores := int32(f.order.Cores); cores != 0 {
		d.Spec.NumCPUs, d.Spec.NumCoresPerSocket = cores, &cores
	}
	if len(d.VM.NICs()) == 0 && f.backing != nil {
		d.Add(vcenter.NewNIC("", "", f.backing), false)
	}
	// Cloud images have their console on a serial port, and some panic without one. It need lead nowhere.
	if len(d.Devices.SelectByType((*types.VirtualSerialPort)(nil))) == 0 {
		if port, err := d.Devices.CreateSerialPort(); err == nil {
			port.Connectable = &types.VirtualDeviceConnectInfo{}
			port.Backing = &types.VirtualSerialPortFileBackingInfo{VirtualDeviceFileBackingInfo: types.VirtualDeviceFileBackingInfo{FileName: d.VM.File("serial.log")}}
			d.Add(port, false)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.options.ExtraConfig)) {
		d.Set(key, f.options.ExtraConfig[key])
	}
	return nil
}

// Sample makes a full clone with a larger disk.
func (f *Factory) Sample(ctx context.Context, template backend.Instance, grow int64) (backend.Instance, error) {
	ctx = context.WithoutCancel(ctx)
	vm, err := f.vc.Read(ctx, f.ref(template))
	if err == nil {
		f.sample, err = f.clone(ctx, vm, template.Mark, "verify")
	}
	if err == nil {
		vm, err = f.vc.Change(ctx, f.sample, func(d *vcenter.Draft) error {
			d.Grow(d.VM.BootDisk(), vcenter.Size(d.VM.BootDisk())+grow)
			return nil
		})
	}
	if err != nil {
		return backend.Instance{}, vcenter.Failed("making the sample", err)
	}
	return f.instance(f.inv, vm), nil
}

// readsGuestInfo is true of the sample, which must prove it, and of a layer on a build that has.
func (f *Factory) readsGuestInfo(vm vcenter.VM) bool {
	return vm.Self.Value == f.sample.Value || f.source != nil && cmp.Or(vcenter.BuildOf(f.source.VM()), &mark.Template{}).Verified
}

// Boot puts the seed in guestinfo and, for an image that may have no VMware Tools yet, on a CD too.
func (f *Factory) Boot(ctx context.Context, i backend.Instance, seed spec.Seed) error {
	ctx = context.WithoutCancel(ctx)
	payload, err := vcenter.Pack(seed, spec.SeedGuestInfo)
	if err != nil {
		return err
	}
	vm, err := f.vc.Read(ctx, f.ref(i))
	if err == nil {
		err = f.vc.Stop(ctx, vm) // it runs if this is a second attempt
	}
	if err == nil && !f.readsGuestInfo(vm) {
		err = f.uploadSeed(ctx, vm, seed)
	}
	if err == nil {
		vm, err = f.vc.Change(ctx, vm.Self, func(d *vcenter.Draft) error {
			if d.Seed(payload); f.readsGuestInfo(d.VM) || seedDrive(d.VM) != nil {
				return nil
			}
			return insertSeed(d)
		})
	}
	if err == nil {
		err = f.vc.Start(ctx, vm)
	}
	return vcenter.Failed("starting the VM", err)
}

func (f *Factory) uploadSeed(ctx context.Context, vm vcenter.VM, seed spec.Seed) error {
	image, err := cloudinit.Image(seed)
	if err != nil {
		return err
	}
	var file object.DatastorePath
	file.FromString(vm.File(seedFile))
	store := object.NewDatastore(f.vc.Client, f.place.Datastore.Ref)
	store.InventoryPath, store.DatacenterPath = f.place.Datastore.Path(), strings.TrimPrefix(f.place.Datacenter.Path(), "/")
	upload := soap.DefaultUpload
	upload.ContentLength = image.Size()
	if err := store.Upload(ctx, image, file.Path, &upload); err != nil {
		return fmt.Errorf("sending the seed to %s: %w", &file, err)
	}
	return nil
}

// insertSeed adds a drive on IDE, which even a cloud kernel sees.
func insertSeed(d *vcenter.Draft) error {
	drive := &types.VirtualCdrom{}
	drive.Backing = &types.VirtualCdromIsoBackingInfo{VirtualDeviceFileBackingInfo: types.VirtualDeviceFileBackingInfo{FileName: d.VM.File(seedFile)}}
	drive.Connectable = &types.VirtualDeviceConnectInfo{StartConnected: true}
	for _, slot := range []string{"ide0:0", "ide1:0", "ide0:1", "ide1:1"} {
		taken := slices.ContainsFunc(d.Devices, func(other types.BaseVirtualDevice) bool { return vcenter.Slot(d.Devices, other) == slot })
		if !taken && d.Seat(drive, slot) {
			d.Add(drive, false)
			return nil
		}
	}
	return errors.New("it has no free IDE slot for the seed's CD")
}

func seedDrive(vm vcenter.VM) types.BaseVirtualDevice {
	for _, drive := range vm.Devices().SelectByType((*types.VirtualCdrom)(nil)) {
		if strings.HasSuffix(vcenter.FileOf(drive).FileName, "/"+seedFile) {
			return drive
		}
	}
	return nil
}

// deleteSeed is apart from deleting the VM, which leaves an ISO in its folder alone.
func (f *Factory) deleteSeed(ctx context.Context, vm vcenter.VM) error {
	_, err := f.vc.Run(ctx, func() (*object.Task, error) {
		return object.NewFileManager(f.vc.Client).DeleteDatastoreFile(ctx, vm.File(seedFile), f.vc.DatacenterOf(f.inv, vm))
	})
	// Who may not delete files cannot have sent one.
	if fault.Is(err, &types.FileNotFound{}) || fault.Is(err, &types.NoPermission{}) {
		return nil
	}
	return err
}

// Addresses asks what VMware Tools have reported.
func (f *Factory) Addresses(ctx context.Context, i backend.Instance) ([]netip.Addr, error) {
	vm, err := f.vc.Read(ctx, f.ref(i))
	if err != nil {
		return nil, vcenter.Failed("looking at the VM", err)
	}
	return vm.Addresses(), nil
}

// Freeze leaves a template with a snapshot, which linked clones need and nobody can take later.
func (f *Factory) Freeze(ctx context.Context, i backend.Instance) error {
	vm, err := f.vc.Read(ctx, f.ref(i))
	if err == nil {
		err = f.vc.Shutdown(ctx, vm, shutdownTime)
	}
	ctx = context.WithoutCancel(ctx)
	if err == nil && f.order.Boots {
		vm, err = f.vc.Change(ctx, vm.Self, func(d *vcenter.Draft) error {
			if d.Seed(vcenter.Payload{}); seedDrive(d.VM) != nil {
				d.Remove(seedDrive(d.VM), false)
			}
			return nil
		})
		if err == nil {
			err = f.deleteSeed(ctx, vm)
		}
	}
	if err == nil && vm.Snapshot == nil {
		_, err = f.vc.Run(ctx, func() (*object.Task, error) {
			return f.vc.Handle(vm).CreateSnapshot(ctx, "drover", "The base of linked clones.", false, false)
		})
	}
	if err == nil && !vm.Config.Template {
		err = f.vc.Handle(vm).MarkAsTemplate(ctx)
	}
	return vcenter.Failed("making the template", err)
}

func own(vm vcenter.VM, i backend.Instance) error {
	if m := vcenter.BuildOf(vm); m == nil || m.Name != i.Mark.Name || m.Build != i.Mark.Build {
		return fmt.Errorf("%s no longer has the mark of %s@%s", vm.Name, i.Mark.Name, i.Mark.Build)
	}
	return nil
}

// Mark writes the mark, and keeps the notes around it.
func (f *Factory) Mark(ctx context.Context, i backend.Instance) error {
	_, err := f.vc.Change(ctx, f.ref(i), func(d *vcenter.Draft) error {
		d.Spec.Annotation = i.Mark.Describe(d.VM.Config.Annotation)
		return own(d.VM, i)
	})
	return vcenter.Failed("marking the template", err)
}

// Remove reads the mark again, then stops and deletes the VM.
func (f *Factory) Remove(ctx context.Context, i backend.Instance) error {
	vm, err := f.vc.Read(ctx, f.ref(i))
	if vcenter.Gone(err) {
		return nil
	}
	if err == nil {
		err = own(vm, i)
	}
	if err == nil {
		err = f.vc.Stop(ctx, vm)
	}
	if err == nil && !vm.Config.Template {
		err = f.deleteSeed(ctx, vm)
	}
	if err == nil {
		err = f.vc.Destroy(ctx, vm)
	}
	return vcenter.Failed("deleting VM "+i.ID, err)
}
