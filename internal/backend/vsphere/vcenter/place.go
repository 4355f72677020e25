package vcenter

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/mo"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// PlaceNames say where a VM should go. What is empty gets a default.
type PlaceNames struct {
	spec.VSpherePlace
	Datastore string
	Hosts     []string
	// Field gives the path of an option, such as "cluster" or "storage", for a fault.
	Field func(option string) string
}

// Place is what PlaceNames stand for. With faults, any part may be nil.
type Place struct {
	Datacenter, Cluster, Pool, Folder, Datastore *Object
}

// choose finds a named object, or else the first default that is among the candidates, or else the only one.
func choose(among []*Object, kind, name, field string, faults *spec.Faults, defaults ...*Object) *Object {
	if name != "" {
		return Pick(among, kind, name, field, faults)
	}
	for _, o := range defaults {
		if slices.Contains(among, o) {
			return o
		}
	}
	if len(among) == 1 {
		return among[0]
	}
	faults.Add(field, fmt.Sprintf("it is required, as the choice of a %s is not clear", kind), spec.Suggest("", Names(among)))
	return nil
}

// Datacenter is the one that is named, or else that of the cluster or of the template, which may be nil.
func (inv *Inventory) Datacenter(names PlaceNames, template *Object, faults *spec.Faults) *Object {
	var defaults []*Object
	if named := Matches(inv.Clusters, names.Cluster); len(named) == 1 {
		defaults = append(defaults, named[0].Datacenter())
	}
	return choose(inv.Datacenters, "datacenter", names.Datacenter, names.Field("datacenter"), faults, append(defaults, template.Datacenter())...)
}

// Place resolves the names within a datacenter. The template, if there is one, must have been read whole.
func (inv *Inventory) Place(names PlaceNames, datacenter *Object, template VM, faults *spec.Faults) Place {
	p := Place{Datacenter: datacenter}
	var near []*Object
	if names.ResourcePool != "" && names.Cluster == "" {
		p.Pool = Pick(Within(inv.Pools, datacenter), "resource pool", names.ResourcePool, names.Field("resource_pool"), faults)
		if p.Pool == nil {
			return p
		}
		near = append(near, inv.Object(&p.Pool.Facts.(*mo.ResourcePool).Owner))
	}
	for _, host := range inv.Hosts {
		if slices.Contains(names.Hosts, host.Name) {
			near = append(near, host.Parent)
		}
	}
	var ownStore *Object
	if template.VirtualMachine != nil {
		near = append(near, inv.ClusterOf(template))
		ownStore = inv.StoreOf(template.BootDisk())
	}
	p.Cluster = choose(Within(inv.Clusters, datacenter), "cluster", names.Cluster, names.Field("cluster"), faults, near...)
	if p.Cluster != nil && p.Pool == nil {
		pools := Within(inv.Pools, p.Cluster)
		if names.ResourcePool != "" {
			p.Pool = Pick(pools, "resource pool", names.ResourcePool, names.Field("resource_pool"), faults)
		} else {
			root := slices.DeleteFunc(slices.Clone(pools), func(o *Object) bool { return o.Parent != p.Cluster })
			p.Pool = choose(pools, "resource pool", "", names.Field("resource_pool"), faults, root...)
		}
	}
	p.Folder = choose(Within(inv.Folders, datacenter), "VM folder", names.Folder, names.Field("folder"), faults, inv.Object(&datacenter.Facts.(*mo.Datacenter).VmFolder))
	p.Datastore = choose(Within(inv.Datastores, datacenter), "datastore", names.Datastore, names.Field("storage"), faults, ownStore)
	return p
}

// HostsWith lists a cluster's online hosts that have all of the datastores and networks.
func (inv *Inventory) HostsWith(cluster *Object, needed ...*Object) []*Object {
	return slices.DeleteFunc(Within(inv.Hosts, cluster), func(host *Object) bool {
		return !host.Online() || slices.ContainsFunc(needed, func(o *Object) bool { return !host.Reaches(o) })
	})
}

// Reaches reports whether a host has a datastore or a network. Every host has nil.
func (o *Object) Reaches(other *Object) bool {
	facts := o.Facts.(*mo.HostSystem)
	return other == nil || slices.ContainsFunc(slices.Concat(facts.Datastore, facts.Network), func(ref Ref) bool { return ref.Value == other.Ref.Value })
}

// ClusterOf is the cluster of a VM's host. It may be nil.
func (inv *Inventory) ClusterOf(vm VM) *Object {
	return cmp.Or(inv.Object(vm.Runtime.Host), &Object{}).Parent
}

// Named finds an object of a list by its plain name, in the exact way that a plan names hosts.
func Named(among []*Object, name string) *Object {
	if i := slices.IndexFunc(among, func(o *Object) bool { return o.Name == name }); i >= 0 {
		return among[i]
	}
	return nil
}

// CheckSpace adds a fault if a datastore cannot take that many bytes.
func CheckSpace(datastore *Object, need int64, field string, faults *spec.Faults) {
	switch s := datastore.Facts.(*mo.Datastore).Summary; {
	case !s.Accessible || cmp.Or(s.MaintenanceMode, "normal") != "normal":
		faults.Add(field, "the datastore "+datastore.Name+" is inaccessible or in maintenance", "choose another")
	case s.FreeSpace < need:
		faults.Add(field, fmt.Sprintf("the datastore %s has %s free, and the new disks take %s", datastore.Name, spec.Size(s.FreeSpace), spec.Size(need)), "make room, or choose another")
	}
}
