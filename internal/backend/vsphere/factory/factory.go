// Package factory builds templates on a vCenter. A build has one copy, as any host can clone it,
// and leaves no file beside it, as an import goes straight into a VM.
package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Factory is one build's view of a vCenter.
type Factory struct {
	vc      *vcenter.Client
	options backend.VSphereOrder
	// refs finds an Instance's VM by its id.
	refs sync.Map

	inv *vcenter.Inventory

	// The rest is set by Accept.
	order         backend.Order
	place         vcenter.Place
	host, network *vcenter.Object
	backing       types.BaseVirtualDeviceBackingInfo
	source        *vcenter.Object
	// imported is the VM that Stage made, and sample the one that Sample did.
	imported, sample vcenter.Ref
}

// Open connects.
func Open(ctx context.Context, connection spec.VSphere, options backend.VSphereOrder) (backend.Factory, error) {
	vc, err := vcenter.Open(ctx, connection)
	if err != nil {
		return nil, err
	}
	return &Factory{vc: vc, options: options}, nil
}

// Close ends the session.
func (f *Factory) Close() { f.vc.Close() }

func (f *Factory) wish() vcenter.Wish {
	return vcenter.Wish{VSpherePlace: f.vc.Given.VSpherePlace, Datastore: cmp.Or(f.order.Storage, f.vc.Given.Datastore), Hosts: f.order.Hosts,
		Field: func(option string) string {
			if option == "storage" {
				return option
			}
			return "vsphere." + option
		}}
}

func (f *Factory) instance(inv *vcenter.Inventory, vm vcenter.VM) backend.Instance {
	f.refs.Store(vm.ID(), vm.Self)
	i := backend.Instance{ID: vm.ID(), Host: inv.HostOf(vm), Mark: *cmp.Or(vcenter.BuildOf(vm), &mark.Template{})}
	if nics := vm.NICs(); len(nics) > 0 {
		i.MAC = nics[0].GetVirtualEthernetCard().MacAddress
	}
	return i
}

func (f *Factory) ref(i backend.Instance) vcenter.Ref {
	ref, _ := f.refs.Load(i.ID)
	return ref.(vcenter.Ref) // every Instance comes from instance
}

// Stock lists the builds of the datacenter, since each may have its own of one name, and their users anywhere.
func (f *Factory) Stock(ctx context.Context) (*backend.Stock, error) {
	inv, err := f.vc.Survey(ctx)
	if err != nil {
		return nil, err
	}
	f.inv = cmp.Or(f.inv, inv)
	datacenter := inv.Datacenter(f.wish(), nil, new(spec.Faults))
	if f.place.Datacenter != nil {
		datacenter = inv.Object(&f.place.Datacenter.Ref)
	}
	stock, builds, users := &backend.Stock{}, map[string]*backend.Build{}, map[string][]string{}
	for _, o := range slices.Concat(inv.Templates, inv.VMs) {
		vm := o.VM()
		if vm.ID() == "" {
			if vm.Runtime.ConnectionState == types.VirtualMachineConnectionStateDisconnected {
				stock.Blind = append(stock.Blind, fmt.Sprintf("VM %s on %s is disconnected", o.Path(), inv.HostOf(vm)))
			}
			continue
		}
		if node, _ := mark.ReadNode(vm.Extra(vcenter.MarkKey)); node != nil {
			users[node.Template+"@"+node.Build] = append(users[node.Template+"@"+node.Build], o.Name)
		}
		if m := vcenter.BuildOf(vm); m != nil && (datacenter == nil || inv.DatacenterOf(vm) == datacenter) {
			b := &backend.Build{Template: *m}
			if builds[b.Ref()] == nil {
				builds[b.Ref()], stock.Builds = b, append(stock.Builds, b)
			}
			builds[b.Ref()].Copies = append(builds[b.Ref()].Copies, f.instance(inv, vm))
		}
	}
	for _, b := range stock.Builds {
		b.Users = users[b.Ref()]
	}
	slices.SortFunc(stock.Builds, func(a, b *backend.Build) int { return cmp.Or(strings.Compare(a.Name, b.Name), b.Time.Compare(a.Time)) })
	return stock, nil
}

// Accept resolves the names, and checks privileges. It returns the one host that builds.
func (f *Factory) Accept(ctx context.Context, order backend.Order) (hosts []string, err error) {
	f.order = order
	if f.inv, err = f.vc.Survey(ctx); err != nil {
		return nil, err
	}
	var faults spec.Faults
	var source vcenter.VM
	wish := f.wish()
	if order.Template != "" {
		near := f.inv.Datacenter(wish, nil, new(spec.Faults))
		if f.source = f.inv.Template(order.Template, near, "source_template", &faults); f.source == nil {
			return nil, faults
		}
		if err := f.vc.ReadAll(ctx, f.inv, []*vcenter.Object{f.source}); err != nil {
			return nil, err
		}
		source = f.source.VM()
		if disk := source.BootDisk(); disk != nil {
			faults.Join(f.fits(vcenter.Size(disk))...)
		}
	}
	datacenter := f.inv.Datacenter(wish, f.source, &faults)
	if datacenter == nil {
		return nil, faults
	}
	f.place = f.inv.Place(wish, datacenter, source, &faults)
	f.findNetwork(&faults)
	for _, name := range order.Hosts {
		if vcenter.Named(f.inv.Hosts, name) == nil {
			faults.Add("hosts", fmt.Sprintf("there is no host %q", name), vcenter.Choice(name, vcenter.Names(f.inv.Hosts)))
		}
	}
	if len(faults) > 0 {
		return nil, faults
	}
	able := f.inv.HostsWith(f.place.Cluster, f.place.Datastore, f.network)
	i := slices.IndexFunc(able, func(o *vcenter.Object) bool { return len(order.Hosts) == 0 || slices.Contains(order.Hosts, o.Name) })
	if i < 0 {
		return nil, spec.Fault{Path: "hosts", Problem: "no allowed host of " + f.place.Cluster.Name + " is online and has the datastore and the network", Remedy: spec.Suggest("", vcenter.Names(able))}
	}
	if f.host = able[i]; f.network != nil {
		if f.backing, err = f.vc.Backing(ctx, f.network); err != nil {
			return nil, err
		}
	}
	vcenter.Room(f.place.Datastore, 0, "storage", &faults)
	lacking, err := f.vc.Lacks(ctx, f.needs())
	return []string{f.host.Name}, cmp.Or(err, append(faults, lacking...).Err())
}

func (f *Factory) fits(size int64) (faults spec.Faults) {
	if f.order.Disk != 0 && f.order.Disk < size {
		faults.Add("disk", fmt.Sprintf("%s is less than the source's %s, and a disk cannot shrink", spec.Size(f.order.Disk), spec.Size(size)), "raise it, or drop it")
	}
	return faults
}

// findNetwork leaves a template's NIC where it is, unless a network is named.
func (f *Factory) findNetwork(faults *spec.Faults) {
	name := cmp.Or(f.order.Bridge, vcenter.DefaultNetwork())
	if name == "" && f.source == nil {
		name = "VM Network"
	}
	if name != "" {
		f.network = vcenter.Pick(vcenter.Within(f.inv.Networks, f.place.Datacenter), "network", name, "bridge", faults)
	}
}

func (f *Factory) needs() (needs vcenter.Needs) {
	vm := func(privileges ...string) {
		for _, p := range privileges {
			needs.Add(f.place.Folder, "vsphere.user", "VirtualMachine."+p)
		}
	}
	vm("Config.Annotation", "Config.AdvancedConfig", "Config.Settings", "Inventory.Delete", "State.CreateSnapshot", "Provisioning.MarkAsTemplate")
	needs.Add(f.place.Pool, "vsphere.user", "Resource.AssignVMToPool")
	needs.Add(f.place.Datastore, "storage", "Datastore.AllocateSpace")
	needs.Add(f.network, "bridge", "Network.Assign")
	if needs.Add(f.source, "source_template", "VirtualMachine.Provisioning.DeployTemplate"); f.source != nil {
		vm("Inventory.CreateFromExisting")
	} else {
		vm("Config.AddNewDisk", "Config.AddRemoveDevice")
		needs.Add(f.place.Pool, "vsphere.user", "VApp.Import")
	}
	if f.order.Boots {
		vm("Interact.PowerOn", "Interact.PowerOff", "Config.AddRemoveDevice")
		needs.Add(f.place.Datastore, "storage", "Datastore.FileManagement")
	}
	return needs
}

// Files finds none: a build's only file beside its disks is its seed, which goes with its VM.
func (f *Factory) Files(context.Context) ([]backend.File, error) { return nil, nil }

// Unstage is never due, as Files lists none.
func (f *Factory) Unstage(context.Context, backend.File) error { return errors.ErrUnsupported }

// Copy is never due, as Accept names one host.
func (f *Factory) Copy(context.Context, backend.Instance, string) (backend.Instance, error) {
	return backend.Instance{}, errors.ErrUnsupported
}
