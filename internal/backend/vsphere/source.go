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
	// stores holds the datastores of further disks, by the names that the input gives them.
	stores map[string]*vcenter.Object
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

// sourceOf names a template as a mark does.
func sourceOf(template *vcenter.Object) *backend.Source {
	if build := vcenter.BuildOf(template.VM()); build != nil {
		return &backend.Source{Template: build.Name, Build: build.Build, Distro: build.Distro, Quirks: build.Quirks, Packages: build.Packages}
	}
	return &backend.Source{Template: template.Name}
}

func (s *sources) resolve(ctx context.Context, n *spec.Node) (*backend.Source, error) {
	lookup, wish := s.template(n), s.wish(n)
	o := &origin{template: lookup.object, stores: map[string]*vcenter.Object{}}
	source := &backend.Source{Faults: slices.Clone(lookup.faults)}
	var template vcenter.VM
	// What would default to the template's is not asked for while the template is the trouble.
	faults := new(spec.Faults)
	if o.template != nil {
		template, source = o.template.VM(), sourceOf(o.template)
		source.Hardware, faults = s.hardwareOf(template), &source.Faults
		if err := s.findBase(ctx, n, o, source); err != nil {
			return nil, err
		}
	}
	source.Data = o
	datacenter := s.inv.Datacenter(wish, o.template, faults)
	if datacenter == nil {
		if wish.Datacenter != "" {
			o.misnamed = *faults
		}
		return source, nil
	}
	o.Place = s.inv.Place(wish, datacenter, template, faults)
	needed, err := s.attachments(ctx, n, o)
	if err != nil {
		return nil, err
	}
	source.Faults.Join(o.misnamed...)
	if len(source.Faults) > 0 || o.template == nil {
		return source, nil
	}
	needed = slices.Insert(needed, 0, o.Datastore)
	if n.VSphere.Clone == linked {
		needed = append(needed, s.inv.StoreOf(o.base))
	}
	needed = slices.DeleteFunc(needed, func(o *vcenter.Object) bool { return o == nil })
	source.Hosts = vcenter.Names(s.inv.HostsWith(o.Cluster, needed...))
	if len(source.Hosts) == 0 {
		problem := fmt.Sprintf("no online host of %s has all of %s", o.Cluster.Name, spec.Names(vcenter.Names(needed)))
		source.Faults.Add(wish.Field("cluster"), problem, "choose another cluster, datastore or network")
	}
	return source, nil
}

const linked = "linked"

func (s *sources) findBase(ctx context.Context, n *spec.Node, o *origin, source *backend.Source) error {
	template, name, faults := o.template.VM(), o.template.Name, &source.Faults
	o.base = template.BootDisk()
	if o.base == nil {
		faults.Add(n.Path("template"), name+" has no disk", "choose another template")
		return nil
	}
	source.DiskSize = vcenter.Size(o.base)
	if n.VSphere.Clone != linked {
		return nil
	}
	if int64(n.Disk) > source.DiskSize {
		faults.Add(n.Path("disk"), fmt.Sprintf("the boot disk of a linked clone cannot grow beyond the template's %s", spec.Size(source.DiskSize)), "drop it, or set vsphere.clone to full")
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

// attachments resolves the networks, and the datastores of further disks.
func (s *sources) attachments(ctx context.Context, n *spec.Node, o *origin) ([]*vcenter.Object, error) {
	var all []*vcenter.Object
	for i, nic := range n.Networks {
		name := networkName(i, nic)
		if name == "" {
			continue
		}
		network := vcenter.Pick(vcenter.Within(s.inv.Networks, o.Datacenter), "network", name, n.Path(fmt.Sprintf("networks[%d].bridge", i)), &o.misnamed)
		if err := s.learnBacking(ctx, network); err != nil {
			return nil, err
		}
		all = append(all, network)
	}
	for i, disk := range n.Disks {
		if disk.Storage != "" {
			field := n.Path(fmt.Sprintf("disks[%d].storage", i))
			o.stores[disk.Storage] = vcenter.Pick(vcenter.Within(s.inv.Datastores, o.Datacenter), "datastore", disk.Storage, field, &o.misnamed)
			all = append(all, o.stores[disk.Storage])
		}
	}
	return all, nil
}

func networkName(position int, nic spec.Network) string {
	if position == 0 {
		return cmp.Or(nic.Bridge, vcenter.DefaultNetwork())
	}
	return nic.Bridge
}

// network is the one that a NIC names, or nil. It goes by the name, as a rollback names others than the input does.
func (b *Backend) network(o *origin, position int, nic spec.Network) *vcenter.Object {
	matches := vcenter.Within(vcenter.Matches(b.inv.Networks, networkName(position, nic)), o.Datacenter)
	if len(matches) != 1 {
		return nil
	}
	return matches[0]
}
