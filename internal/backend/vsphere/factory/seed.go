package factory

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const seedFile = "drover-seed.iso"

// needsCD is false for the sample, which must prove that it reads guestinfo, and for a layer on a build that has.
func (f *Factory) needsCD(vm vcenter.VM) bool {
	if vm.Self.Value == f.sample.Value {
		return false
	}
	if f.source == nil {
		return true
	}
	base := vcenter.BuildOf(f.source.VM())
	return base == nil || !base.Verified
}

// Boot puts the seed in guestinfo and, for an image that may have no VMware Tools yet, on a CD too.
func (f *Factory) Boot(ctx context.Context, instance backend.Instance, seed spec.Seed) error {
	payload, err := vcenter.Pack(seed, spec.SeedGuestInfo)
	if err != nil {
		return err
	}
	return vcenter.Failed("starting the VM", f.boot(context.WithoutCancel(ctx), instance, seed, payload))
}

func (f *Factory) boot(ctx context.Context, instance backend.Instance, seed spec.Seed, payload vcenter.Payload) error {
	vm, err := f.vc.Read(ctx, f.ref(instance))
	if err != nil {
		return err
	}
	if err := f.vc.Stop(ctx, vm); err != nil { // it runs if this is a second attempt
		return err
	}
	if f.needsCD(vm) {
		if err := f.uploadSeed(ctx, vm, seed); err != nil {
			return err
		}
	}
	vm, err = f.vc.Change(ctx, vm.Self, func(draft *vcenter.Draft) error {
		draft.Seed(payload)
		if f.needsCD(draft.VM) && seedDrive(draft.VM) == nil {
			return insertSeed(draft)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return f.vc.Start(ctx, vm)
}

func (f *Factory) uploadSeed(ctx context.Context, vm vcenter.VM, seed spec.Seed) error {
	image, err := cloudinit.Image(seed)
	if err != nil {
		return err
	}
	var file object.DatastorePath
	file.FromString(vm.File(seedFile))
	store := object.NewDatastore(f.vc.Client, f.place.Datastore.Ref)
	store.InventoryPath = f.place.Datastore.Path()
	store.DatacenterPath = strings.TrimPrefix(f.place.Datacenter.Path(), "/")
	upload := soap.DefaultUpload
	upload.ContentLength = image.Size()
	if err := store.Upload(ctx, image, file.Path, &upload); err != nil {
		return fmt.Errorf("sending the seed to %s: %w", &file, err)
	}
	return nil
}

// insertSeed adds a drive on IDE, which even a cloud kernel sees.
func insertSeed(draft *vcenter.Draft) error {
	drive := &types.VirtualCdrom{}
	drive.Backing = &types.VirtualCdromIsoBackingInfo{VirtualDeviceFileBackingInfo: types.VirtualDeviceFileBackingInfo{FileName: draft.VM.File(seedFile)}}
	drive.Connectable = &types.VirtualDeviceConnectInfo{StartConnected: true}
	for _, slot := range []string{"ide0:0", "ide1:0", "ide0:1", "ide1:1"} {
		if !draft.IsFree(slot) {
			continue
		}
		if seated := draft.Seat(drive, slot); seated {
			draft.Add(drive, false)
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

// removeSeed undoes Boot on the stopped VM.
func (f *Factory) removeSeed(ctx context.Context, vm vcenter.VM) error {
	_, err := f.vc.Change(ctx, vm.Self, func(draft *vcenter.Draft) error {
		draft.Seed(vcenter.Payload{})
		if drive := seedDrive(draft.VM); drive != nil {
			draft.Remove(drive, false)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return f.deleteSeedFile(ctx, vm)
}

// deleteSeedFile is needed even if the VM goes, as that leaves an ISO in its folder alone.
func (f *Factory) deleteSeedFile(ctx context.Context, vm vcenter.VM) error {
	_, err := f.vc.Run(ctx, func() (*object.Task, error) {
		return object.NewFileManager(f.vc.Client).DeleteDatastoreFile(ctx, vm.File(seedFile), f.vc.DatacenterOf(f.inventory, vm))
	})
	// A login that may not delete files cannot have sent one.
	if fault.Is(err, &types.FileNotFound{}) || fault.Is(err, &types.NoPermission{}) {
		return nil
	}
	return err
}
