package vsphere

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// origin is all that a node's names resolve to.
type origin struct {
	vcenter.Place
	template *vcenter.Object
	// base is the boot disk that a new one is copied from or, for a linked clone, rests on.
	base *types.VirtualDisk
	// networks and backings go by the NIC's position. One that names no network has nil.
	networks []*vcenter.Object
	backings []types.BaseVirtualDeviceBackingInfo
	// stores go by the position in the node's disks, with nil for the VM's own.
	stores []*vcenter.Object
	// misnamed are the faults that count for an existing node too.
	misnamed spec.Faults
}

func originOf(t *backend.Target) *origin { return t.Source.Data.(*origin) }

// sources resolves each different wish once, as the nodes of a set mostly share theirs.
type sources struct {
	*Backend
	templates map[string]found
	resolved  map[string]*backend.Source
}

type found struct {
	object *vcenter.Object
	faults spec.Faults
}

func newSources(b *Backend) *sources {
	return &sources{Backend: b, templates: map[string]found{}, resolved: map[string]*backend.Source{}}
}

// wish lays a node's place over the connection block's. A node that names another datacenter or
// cluster does not inherit the names that belong inside the block's.
func (s *sources) wish(n *spec.Node) vcenter.Wish {
	own, given := n.VSphere.VSpherePlace, s.vc.Given
	if own.Datacenter != "" && own.Datacenter != cmp.Or(given.Datacenter, own.Datacenter) {
		given = spec.VSphere{}
	}
	if own.Cluster != "" && own.Cluster != given.Cluster {
		given.ResourcePool = ""
	}
	if own.ResourcePool != "" && own.Cluster == "" && len(vcenter.Matches(s.inv.Pools, own.ResourcePool)) == 1 {
		given.Cluster = ""
	}
	return vcenter.Wish{
		VSpherePlace: spec.VSpherePlace{
			Datacenter: cmp.Or(own.Datacenter, given.Datacenter), Cluster: cmp.Or(own.Cluster, given.Cluster),
			ResourcePool: cmp.Or(own.ResourcePool, given.ResourcePool), Folder: cmp.Or(own.Folder, given.Folder),
		},
		Datastore: cmp.Or(n.Storage, given.Datastore), Hosts: n.Hosts,
		Field: func(option string) string {
			field, inBlock := "vsphere."+option, "vsphere."+option
			if option == "storage" {
				field, inBlock = option, "vsphere.datastore"
			}
			if slices.Contains(n.Declared(), field) {
				return n.Path(field)
			}
			return inBlock
		},
	}
}

func (s *sources) template(n *spec.Node) found {
	datacenter := cmp.Or(n.VSphere.Datacenter, s.vc.Given.Datacenter)
	key := fmt.Sprintf("%q", []string{n.Template, datacenter, n.Path("template")})
	f, known := s.templates[key]
	if !known && n.Template != "" {
		near := append(vcenter.Matches(s.inv.Datacenters, datacenter), nil)[0]
		f.object = s.inv.Template(n.Template, near, n.Path("template"), &f.faults)
		s.templates[key] = f
	}
	return f
}

func (s *sources) of(ctx context.Context, n *spec.Node) (*backend.Source, error) {
	key := fmt.Sprintf("%q %#v %v %d", []string{n.Set, n.Template, n.Storage, n.VSphere.Clone}, n.VSphere.VSpherePlace, n.Hosts, n.Disk)
	for _, nic := range n.Networks {
		key += fmt.Sprintf(" %q", nic.Bridge)
	}
	for _, disk := range n.Disks {
		key += fmt.Sprintf(",%q", disk.Storage)
	}
	if s.resolved[key] == nil {
		source, err := s.resolve(ctx, n)
		if err != nil {
			return nil, err
		}
		s.resolved[key] = source
	}
	return s.resolved[key], nil
}

func (s *sources) resolve(ctx context.Context, n *spec.Node) (*backend.Source, error) {
	f, wish := s.template(n), s.wish(n)
	o := &origin{template: f.object, networks: make([]*vcenter.Object, len(n.Networks)),
		backings: make([]types.BaseVirtualDeviceBackingInfo, len(n.Networks)), stores: make([]*vcenter.Object, len(n.Disks))}
	source := &backend.Source{Data: o, Faults: slices.Clone(f.faults)}
	var template vcenter.VM
	if o.template != nil {
		template = o.template.VM()
		source.Template, source.Memory = o.template.Name, int64(template.Config.Hardware.MemoryMB)<<20
		if m := vcenter.BuildOf(template); m != nil {
			source.Template, source.Build, source.Distro, source.Quirks, source.Packages = m.Name, m.Build, m.Distro, m.Quirks, m.Packages
		}
		if err := s.findBase(ctx, n, o, &source.Faults); err != nil {
			return nil, err
		}
	}
	// What would default to the template's is not asked for while the template is the trouble.
	faults := &source.Faults
	if o.template == nil {
		faults = new(spec.Faults)
	}
	datacenter := s.inv.Datacenter(wish, o.template, faults)
	if datacenter == nil {
		if wish.Datacenter != "" {
			o.misnamed = *faults
		}
		return source, nil
	}
	o.Place = s.inv.Place(wish, datacenter, template, faults)
	if err := s.attachments(ctx, n, o); err != nil {
		return nil, err
	}
	if source.Faults.Join(o.misnamed...); len(source.Faults) > 0 || o.template == nil {
		return source, nil
	}
	needed := slices.Concat([]*vcenter.Object{o.Datastore}, o.networks, o.stores)
	if n.VSphere.Clone == linked {
		needed = append(needed, s.inv.StoreOf(o.base))
	}
	if source.Hosts = vcenter.Names(s.inv.HostsWith(o.Cluster, needed...)); len(source.Hosts) == 0 {
		names := vcenter.Names(slices.DeleteFunc(needed, func(o *vcenter.Object) bool { return o == nil }))
		source.Faults.Add(wish.Field("cluster"), fmt.Sprintf("no online host of %s has all of %s", o.Cluster.Name, spec.Names(names)), "choose another cluster, datastore or network")
	}
	return source, nil
}

const linked = "linked"

func (s *sources) findBase(ctx context.Context, n *spec.Node, o *origin, faults *spec.Faults) error {
	template, name := o.template.VM(), o.template.Name
	if o.base = template.BootDisk(); o.base == nil {
		faults.Add(n.Path("template"), name+" has no disk", "choose another template")
		return nil
	}
	size := vcenter.Size(o.base)
	if n.Disk != 0 && int64(n.Disk) < size {
		faults.Add(n.Path("disk"), fmt.Sprintf("%s is less than the %s of template %s, and a disk cannot shrink", spec.Size(n.Disk), spec.Size(size), name), "raise it, or drop it")
	}
	if n.VSphere.Clone != linked {
		return nil
	}
	if int64(n.Disk) > size {
		faults.Add(n.Path("disk"), fmt.Sprintf("the boot disk of a linked clone cannot grow beyond the template's %s", spec.Size(size)), "drop it, or set vsphere.clone to full")
	}
	if template.Snapshot == nil || template.Snapshot.CurrentSnapshot == nil {
		faults.Add(n.Path("vsphere.clone"), "a linked clone needs a snapshot, and "+name+" has none", "take one of the template, or set it to full")
		return nil
	}
	var snapshot mo.VirtualMachineSnapshot
	if err := s.vc.Get(ctx, *template.Snapshot.CurrentSnapshot, &snapshot, "config"); err != nil {
		return vcenter.Failed("reading the snapshot of "+name, err)
	}
	o.base = cmp.Or(vcenter.VM{VirtualMachine: &mo.VirtualMachine{Config: &snapshot.Config}}.BootDisk(), o.base)
	return nil
}

// attachments resolves the networks and the datastores of further disks.
func (s *sources) attachments(ctx context.Context, n *spec.Node, o *origin) (err error) {
	for i, nic := range n.Networks {
		name, field := nic.Bridge, n.Path(fmt.Sprintf("networks[%d].bridge", i))
		if i == 0 {
			name = cmp.Or(name, vcenter.DefaultNetwork())
		}
		if name == "" {
			continue
		}
		if o.networks[i] = vcenter.Pick(vcenter.Within(s.inv.Networks, o.Datacenter), "network", name, field, &o.misnamed); o.networks[i] != nil {
			if o.backings[i], err = s.vc.Backing(ctx, o.networks[i]); err != nil {
				return err
			}
		}
	}
	for i, disk := range n.Disks {
		if disk.Storage != "" {
			o.stores[i] = vcenter.Pick(vcenter.Within(s.inv.Datastores, o.Datacenter), "datastore", disk.Storage, n.Path(fmt.Sprintf("disks[%d].storage", i)), &o.misnamed)
		}
	}
	return nil
}
