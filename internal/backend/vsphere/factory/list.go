package factory

import (
	"context"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// List reads every VM and template. Each datacenter has its own builds, but their users may be in any.
func (f *Factory) List(ctx context.Context) (listing backend.Listing, err error) {
	inventory, err := f.vc.Survey(ctx)
	if err != nil {
		return listing, err
	}
	all := slices.Concat(inventory.Templates, inventory.VMs)
	files, err := f.readDiskFiles(ctx, all)
	if err != nil { // a VM that went meanwhile is enough, and leaves the links of all in doubt
		listing.Unreadable = append(listing.Unreadable, vcenter.Failed("reading the VMs' disks", err).Error())
	}
	if f.inventory == nil {
		f.inventory = inventory
	}
	datacenter := inventory.Datacenter(f.placeNames(), nil, new(spec.Faults))
	if f.place.Datacenter != nil {
		datacenter = inventory.Object(&f.place.Datacenter.Ref)
	}
	templateOf := map[string]string{} // by the file of a disk
	for _, template := range inventory.Templates {
		for _, file := range files[template.Ref.Value] {
			templateOf[file] = template.VM().ID()
		}
	}
	for _, object := range all {
		vm := object.VM()
		if vm.ID() == "" {
			if vm.Runtime.ConnectionState == types.VirtualMachineConnectionStateDisconnected {
				listing.Unreadable = append(listing.Unreadable, fmt.Sprintf("VM %s on %s is disconnected", object.Path(), inventory.HostOf(vm)))
			}
			continue
		}
		f.refs.Store(vm.ID(), vm.Self)
		entry := backend.Entry{
			ID: vm.ID(), Name: object.Name, Host: inventory.HostOf(vm), Marks: vm.Extra(vcenter.MarkKey) + "\n" + vm.Config.Annotation,
			Foreign: datacenter != nil && inventory.DatacenterOf(vm) != datacenter,
		}
		for _, file := range files[object.Ref.Value] {
			entry.Bases = append(entry.Bases, templateOf[file])
		}
		listing.Entries = append(listing.Entries, entry)
	}
	return listing, nil
}

// readDiskFiles gives each VM's diskFiles by its reference, in one call. The survey leaves devices out.
func (f *Factory) readDiskFiles(ctx context.Context, vms []*vcenter.Object) (map[string][]string, error) {
	if len(vms) == 0 {
		return nil, nil
	}
	refs := make([]vcenter.Ref, len(vms))
	for i, vm := range vms {
		refs[i] = vm.Ref
	}
	var read []mo.VirtualMachine
	err := property.DefaultCollector(f.vc.Client).Retrieve(ctx, refs, []string{"config.hardware.device"}, &read)
	files := map[string][]string{}
	for i := range read {
		files[read[i].Self.Value] = diskFiles(vcenter.VM{VirtualMachine: &read[i]})
	}
	return files, err
}

// diskFiles lists the files of a VM's disks, with the parents that they rest on.
func diskFiles(vm vcenter.VM) (files []string) {
	if vm.Config == nil {
		return nil
	}
	for _, disk := range vm.Disks() {
		files = append(files, vcenter.Chain(disk)...)
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == "" })
}
