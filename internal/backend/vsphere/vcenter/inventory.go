package vcenter

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// MarkKey is the ExtraConfig key of a node's mark. Without the guestinfo prefix, the guest can neither read nor write it.
const MarkKey = "drover.node"

// surveyed are the properties that are read of every object, beside its name and parent.
// Of ExtraConfig only the mark is read, as the rest holds every VM's user-data.
var surveyed = map[string][]string{
	"Folder":                      nil,
	"Datacenter":                  {"vmFolder"},
	"ComputeResource":             {"resourcePool"},
	"ClusterComputeResource":      {"resourcePool"},
	"ResourcePool":                {"owner"},
	"HostSystem":                  {"datastore", "network", "runtime.connectionState", "runtime.inMaintenanceMode", "summary.hardware.memorySize", "summary.quickStats.overallMemoryUsage"},
	"Datastore":                   {"summary"},
	"Network":                     nil,
	"DistributedVirtualPortgroup": nil,
	"OpaqueNetwork":               nil,
	"VirtualMachine": {"runtime.host", "runtime.powerState", "runtime.connectionState", "config.template", "config.instanceUuid",
		"config.annotation", "config.hardware.memoryMB", `config.extraConfig["` + MarkKey + `"]`},
}

// Object is anything in the inventory.
type Object struct {
	Ref    Ref
	Name   string
	Parent *Object
	// Facts is the object's type from package mo, with the surveyed properties.
	Facts any
}

// Path is where the object stands, as govc writes it.
func (o *Object) Path() string {
	if o == nil {
		return ""
	}
	return o.Parent.Path() + "/" + o.Name
}

// Datacenter is the one that holds the object. It is nil if that cannot be seen.
func (o *Object) Datacenter() *Object {
	for o != nil && o.Ref.Type != "Datacenter" {
		o = o.Parent
	}
	return o
}

// VM is the facts of a VM or a template.
func (o *Object) VM() VM { return VM{o.Facts.(*mo.VirtualMachine)} }

// Online reports whether a host takes new VMs.
func (o *Object) Online() bool {
	runtime := o.Facts.(*mo.HostSystem).Runtime
	return runtime.ConnectionState == types.HostSystemConnectionStateConnected && !runtime.InMaintenanceMode
}

// Inventory is one reading of all that the user may see.
type Inventory struct {
	byRef map[Ref]*Object
	// Each list is in order of path.
	Datacenters, Folders, Clusters, Pools, Hosts, Datastores, Networks, VMs, Templates []*Object
}

// Object finds an object by its reference. It is nil if that cannot be seen.
func (inv *Inventory) Object(ref *Ref) *Object {
	if ref == nil {
		return nil
	}
	return inv.byRef[Ref{Type: ref.Type, Value: ref.Value}]
}

// HostOf names a VM's host.
func (inv *Inventory) HostOf(vm VM) string {
	return cmp.Or(inv.Object(vm.Runtime.Host), &Object{}).Name
}

// DatacenterOf is a VM's datacenter. A VM in a vApp has no folder, so its host tells too.
func (inv *Inventory) DatacenterOf(vm VM) *Object {
	return cmp.Or(inv.Object(vm.Parent).Datacenter(), inv.Object(vm.Runtime.Host).Datacenter())
}

// Survey reads the inventory, in one call however large it is.
func (c *Client) Survey(ctx context.Context) (*Inventory, error) {
	kinds := slices.Sorted(maps.Keys(surveyed))
	var specs []types.PropertySpec
	for _, kind := range kinds {
		if kind != "Folder" {
			specs = append(specs, types.PropertySpec{Type: kind, PathSet: append([]string{"name", "parent"}, surveyed[kind]...)})
		}
	}
	var contents []types.ObjectContent
	err := retry(ctx, tries, func() error {
		all, err := view.NewManager(c.Client).CreateContainerView(ctx, c.ServiceContent.RootFolder, kinds, true)
		if err != nil {
			return err
		}
		defer func() { _ = all.Destroy(ctx) }() // it ends with the session anyway
		return all.Retrieve(ctx, []string{"Folder"}, []string{"name", "parent"}, &contents, specs...)
	})
	if err != nil {
		return nil, Failed("reading the inventory", err)
	}
	return newInventory(contents)
}

// unescape undoes the only three escapes that vCenter puts in names.
var unescape = strings.NewReplacer("%2f", "/", "%5c", `\`, "%25", "%").Replace

func newInventory(contents []types.ObjectContent) (*Inventory, error) {
	inv, parents := &Inventory{byRef: map[Ref]*Object{}}, map[*Object]Ref{}
	for _, content := range contents {
		facts, err := mo.ObjectContentToType(content, true)
		if Gone(err) {
			continue
		} else if err != nil {
			return nil, Failed("reading "+content.Obj.String(), err)
		}
		o := &Object{Ref: Ref{Type: content.Obj.Type, Value: content.Obj.Value}, Facts: facts}
		for _, p := range content.PropSet {
			if name, ok := p.Val.(string); ok && p.Name == "name" {
				o.Name = unescape(name)
			} else if parent, ok := p.Val.(Ref); ok && p.Name == "parent" {
				parents[o] = parent
			}
		}
		inv.byRef[o.Ref] = o
	}
	for o, parent := range parents {
		o.Parent = inv.Object(&parent)
	}
	paths := map[*Object]string{}
	for _, o := range inv.byRef {
		paths[o] = o.Path() + " " + o.Ref.Value
	}
	for _, o := range slices.SortedFunc(maps.Keys(paths), func(a, b *Object) int { return strings.Compare(paths[a], paths[b]) }) {
		if list := inv.listOf(o); list != nil {
			*list = append(*list, o)
		}
	}
	return inv, nil
}

func (inv *Inventory) listOf(o *Object) *[]*Object {
	switch facts := o.Facts.(type) {
	case *mo.Datacenter:
		return &inv.Datacenters
	case *mo.Folder:
		// Only those below a datacenter's VM folder can hold VMs.
		for f := o; f.Parent != nil; f = f.Parent {
			if dc, ok := f.Parent.Facts.(*mo.Datacenter); ok && dc.VmFolder.Value == f.Ref.Value {
				return &inv.Folders
			}
		}
	case *mo.ComputeResource, *mo.ClusterComputeResource:
		return &inv.Clusters
	case *mo.ResourcePool:
		return &inv.Pools
	case *mo.HostSystem:
		return &inv.Hosts
	case *mo.Datastore:
		return &inv.Datastores
	case *mo.Network, *mo.DistributedVirtualPortgroup, *mo.OpaqueNetwork:
		return &inv.Networks
	case *mo.VirtualMachine:
		if facts.Config != nil && facts.Config.Template {
			return &inv.Templates
		}
		return &inv.VMs
	}
	return nil
}

// Within keeps the objects that stand below another.
func Within(objects []*Object, above *Object) []*Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o *Object) bool {
		for o != nil && o != above {
			o = o.Parent
		}
		return o == nil
	})
}

// Matches keeps the objects with that name, end of a path, or id.
func Matches(among []*Object, name string) []*Object {
	if name == "" {
		return nil
	}
	whole := "/" + strings.Trim(name, "/")
	if exact := slices.IndexFunc(among, func(o *Object) bool { return o.Path() == whole }); exact >= 0 && name[0] == '/' {
		return []*Object{among[exact]}
	}
	return slices.DeleteFunc(slices.Clone(among), func(o *Object) bool { return o.Ref.Value != name && !strings.HasSuffix(o.Path(), whole) })
}

// Pick finds the one object that matches. Otherwise it adds a fault that lists the candidates.
func Pick(among []*Object, kind, name, field string, faults *spec.Faults) *Object {
	found := Matches(among, name)
	if len(found) == 1 {
		return found[0]
	}
	if len(found) == 0 {
		faults.Add(field, fmt.Sprintf("there is no %s %q", kind, name), Choice(name, Names(among)))
		return nil
	}
	paths := make([]string, len(found))
	for i, o := range found {
		paths[i] = fmt.Sprintf("%s (%s)", o.Path(), o.Ref.Value)
	}
	faults.Add(field, fmt.Sprintf("%q matches %d %ss", name, len(found), kind), "give the path or the id of one of "+spec.Names(paths))
	return nil
}

// Choice is the remedy for an unknown name: the candidates, after the nearest if one is near.
func Choice(name string, known []string) string {
	nearest := spec.Suggest(name, known)
	all := spec.Suggest("", known)
	if nearest == all {
		return all
	}
	return nearest + " Otherwise " + all
}

// Names lists the objects' names.
func Names(objects []*Object) []string {
	names := make([]string, len(objects))
	for i, o := range objects {
		names[i] = o.Name
	}
	return names
}

// BuildOf is the mark of a VM or template that belongs to a build. A copy made by hand has none.
func BuildOf(vm VM) *mark.Template {
	if vm.Config == nil {
		return nil
	}
	return mark.OwnTemplate(vm.Config.Annotation, vm.ID())
}

// Template finds the newest build of a name, a pinned build, or any template by name, path or id.
// Those of the datacenter come first, so that each can have its own of one name. It may be nil.
func (inv *Inventory) Template(name string, datacenter *Object, field string, faults *spec.Faults) *Object {
	var templates backend.Templates[*Object]
	for _, among := range [][]*Object{Within(inv.Templates, datacenter), inv.Templates} {
		templates = backend.SortTemplates(among, func(o *Object) *mark.Template { return BuildOf(o.VM()) })
		if copies := templates.Copies(name); len(copies) > 0 {
			return copies[0]
		}
		if i := slices.IndexFunc(templates.Usable, func(o *Object) bool { return strings.EqualFold(o.VM().ID(), name) }); i >= 0 {
			return templates.Usable[i]
		}
		if len(Matches(templates.Usable, name)) > 0 {
			return Pick(templates.Usable, "template", name, field, faults)
		}
	}
	if len(Matches(inv.VMs, name)) > 0 {
		faults.Add(field, name+" is a VM, not a template", "convert it to a template")
		return nil
	}
	known := Names(templates.Usable)
	remedy := templates.Remedy(name, known...)
	if strings.HasSuffix(remedy, "?") { // a guess is followed by the candidates, as in Choice
		remedy += " Otherwise " + templates.Remedy("", known...)
	}
	faults.Add(field, fmt.Sprintf("there is no template %q", name), remedy)
	return nil
}

// Backing is how a NIC joins the network.
func (c *Client) Backing(ctx context.Context, network *Object) (backing types.BaseVirtualDeviceBackingInfo, err error) {
	err = retry(ctx, tries, func() (err error) {
		backing, err = object.NewReference(c.Client, network.Ref).(object.NetworkReference).EthernetCardBackingInfo(ctx)
		return err
	})
	return backing, Failed("reading the network "+network.Name, err)
}

// NetworkID tells one backing from another.
func NetworkID(backing types.BaseVirtualDeviceBackingInfo) string {
	switch b := backing.(type) {
	case *types.VirtualEthernetCardNetworkBackingInfo:
		return unescape(b.DeviceName)
	case *types.VirtualEthernetCardDistributedVirtualPortBackingInfo:
		return b.Port.PortgroupKey
	case *types.VirtualEthernetCardOpaqueNetworkBackingInfo:
		return b.OpaqueNetworkId
	}
	return ""
}

// NetworkName is a backing's network as people know it.
func (inv *Inventory) NetworkName(backing types.BaseVirtualDeviceBackingInfo) string {
	id := NetworkID(backing)
	return cmp.Or(inv.Object(&Ref{Type: "DistributedVirtualPortgroup", Value: id}), &Object{Name: id}).Name
}
