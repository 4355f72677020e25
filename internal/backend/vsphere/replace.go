package vsphere

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// Replace swaps the boot disk inside the VM, which so keeps its id, its other disks and whatever
// people have attached to it. The old disk goes in the same call that attaches the new one.
func (b *Backend) Replace(ctx context.Context, t *backend.Target) error {
	o := originOf(t)
	vm, err := b.reread(ctx, t.Machine)
	if err == nil {
		err = errors.Join(b.dropFresh(ctx, vm), b.dropSnapshots(ctx, t, vm))
	}
	if err != nil {
		return failed("replace the disk of", t.Machine, raced(err))
	}
	// The mark names the file before it exists, so that a killed run leaves no orphan.
	file, links := vm.File(fmt.Sprintf("%s-%s.vmdk", t.Node.Name, t.Mark.Salt)), t.Node.VSphere.Clone == linked
	if err := b.write(ctx, t, "mark", func(d *draft) error { d.stage, d.record.Fresh = mark.Swapping, file; return nil }); err != nil {
		return err
	}
	disk := vcenter.NewDisk(file, vcenter.Size(o.base))
	if links {
		parent := vcenter.NewDisk(vcenter.FileOf(o.base).FileName, 0)
		disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo).Parent = parent.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
	} else if _, err := b.vc.Run(ctx, func() (*object.Task, error) {
		// vCenter takes no disk type here. The file's name is this run's own, so a repeated call may overwrite it.
		return object.NewVirtualDiskManager(b.vc.Client).CopyVirtualDisk(ctx, vcenter.FileOf(o.base).FileName, b.vc.DatacenterOf(b.inv, o.template.VM()), file, b.vc.DatacenterOf(b.inv, vm), nil, true)
	}); err != nil {
		return failed("copy the template's disk for", t.Machine, err)
	}
	err = b.write(ctx, t, "swap the disk of", func(d *draft) error {
		if old := d.VM.Disk(d.record.Boot); old != nil {
			d.Remove(old, true)
		}
		if !d.Seat(disk, d.record.Boot) {
			d.record.Boot = d.SeatOnSCSI(disk, d.record.slots()...)
		}
		d.Add(disk, links)
		// The new disk boots the way that its template does, unless the node says otherwise.
		if want := o.template.VM().Config.Firmware; want != d.VM.Config.Firmware && t.Node.Firmware == "" && t.Node.SecureBoot == nil {
			d.Spec.Firmware, d.Spec.BootOptions = want, &types.VirtualMachineBootOptions{EfiSecureBootEnabled: new(false)}
		}
		d.stage, d.record.Fresh = mark.Swapping, ""
		return nil
	})
	if err != nil {
		return err
	}
	// A disk can grow only once it is attached.
	return b.furnish(ctx, t, func(field string) bool { return field == "disk" || !t.Node.Ignores(field) })
}

// dropFresh deletes the disk that an unfinished replacement left. A killed run's copy may still be writing it.
func (b *Backend) dropFresh(ctx context.Context, vm vcenter.VM) error {
	file := recordOf(vm, nil).Fresh
	if file == "" || file != vm.File(path.Base(file)) { // an adopted copy's mark names its original's file
		return nil
	}
	return vcenter.Poll(ctx, vcenter.TaskTime, "the lock on "+file+" to go", func() (bool, error) {
		_, err := b.vc.Run(ctx, func() (*object.Task, error) {
			return object.NewVirtualDiskManager(b.vc.Client).DeleteVirtualDisk(ctx, file, b.vc.DatacenterOf(b.inv, vm))
		})
		if locked := fault.Is(err, &types.FileLocked{}); locked || fault.Is(err, &types.FileNotFound{}) {
			return !locked, nil
		}
		return true, err
	})
}

// dropSnapshots clears the way for deleting a disk. Planning has refused that unless it is forced.
func (b *Backend) dropSnapshots(ctx context.Context, t *backend.Target, vm vcenter.VM) error {
	if vm.Snapshot == nil {
		return nil
	}
	if !t.Force {
		return errors.New("it has snapshots; delete them, or set update.force")
	}
	_, err := b.vc.Run(ctx, func() (*object.Task, error) { return b.vc.Handle(vm).RemoveAllSnapshot(ctx, nil) })
	return err
}
