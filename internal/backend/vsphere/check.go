package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

var (
	models = []string{"vmxnet3", "e1000", "e1000e"}
	// managedKeys start the ExtraConfig keys that Drover writes itself.
	managedKeys = []string{"drover.", "guestinfo.metadata", "guestinfo.userdata", "guestinfo.vendordata", "guestinfo.local-ip", "guestinfo.ovfenv"}
)

// unhonoured refuses the options, and the values, that vSphere has no use for.
func unhonoured(n *spec.Node) spec.Faults {
	honoured := []string{"hosts", "sockets", "cores", "memory", "disk", "storage", "firmware", "secure_boot", "notes", "vsphere",
		"disks[].name", "disks[].size", "disks[].storage", "disks[].keep", "networks[].bridge", "networks[].model", "networks[].mac"}
	// These values ask for what every vSphere node has anyway.
	for field, harmless := range map[string]bool{"agent": spec.On(n.Agent), "protection": spec.Off(n.Protection)} {
		if harmless {
			honoured = append(honoured, field)
		}
	}
	faults := backend.Unhonoured(n, "vsphere", honoured...)
	for i, nic := range n.Networks {
		if nic.Model != "" && !slices.Contains(models, nic.Model) {
			faults.Add(n.Path(fmt.Sprintf("networks[%d].model", i)), "vsphere has no NIC model "+nic.Model, "use one of "+strings.Join(models, ", "))
		}
	}
	if n.Memory%(4<<20) != 0 {
		faults.Add(n.Path("memory"), "vsphere takes memory in steps of 4MiB", "round it")
	}
	if len(n.VMName) > vcenter.MaxName {
		faults.Add(n.Path("vm_name"), fmt.Sprintf("vsphere allows %d characters in a name", vcenter.MaxName), "shorten it")
	}
	if len(n.Networks) > 10 {
		faults.Add(n.Path("networks"), "vsphere allows 10 NICs", "use fewer")
	}
	for key := range n.VSphere.ExtraConfig {
		if slices.ContainsFunc(managedKeys, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(key), prefix) }) {
			faults.Add(n.Path("vsphere.extra_config."+key), "Drover manages this key", "drop it; cloud_init takes your own files")
		}
	}
	return faults
}

// checker is one call of Check.
type checker struct {
	*Backend
	faults spec.Faults
	needs  vcenter.Needs
	// ids are the instance UUIDs in use, and names holds each object by its folder and name.
	ids   map[string]bool
	names map[string]*vcenter.Object
	space map[*vcenter.Object]int64
}

func nameKey(folder *vcenter.Object, name string) string {
	return strings.ToLower(folder.Path() + "/" + name)
}

// Check gives new nodes their ids, and checks names, seeds, room on the datastores and privileges.
func (b *Backend) Check(ctx context.Context, work []*backend.Work) (warnings []string, faults spec.Faults, err error) {
	c := &checker{Backend: b, ids: map[string]bool{}, names: map[string]*vcenter.Object{}, space: map[*vcenter.Object]int64{}}
	for _, o := range slices.Concat(b.inv.VMs, b.inv.Templates) {
		c.ids[o.VM().ID()], c.names[nameKey(o.Parent, o.Name)] = true, o
	}
	for _, o := range b.inv.Folders {
		c.names[nameKey(o.Parent, o.Name)] = o
	}
	for _, w := range work {
		if w.Remove && w.Node == nil && w.Mark.Stage == mark.Cloned && !w.Stop { // litter goes before any clone is made
			delete(c.names, nameKey(b.inv.Object(vmOf(w.Machine).Parent), w.Machine.Name))
		}
	}
	var elsewhere []string
	for _, w := range work {
		if w.Machine != nil {
			c.existing(w)
			if w.Node != nil && c.misplaced(w) {
				elsewhere = append(elsewhere, w.Node.Name)
			}
		} else if w.Mark.ID = c.newID(w.Node); len(w.Source.Faults) == 0 && originOf(&w.Target).template != nil {
			c.create(w)
		}
		if (w.Create || w.Replace) && len(w.Source.Faults) == 0 && originOf(&w.Target).template != nil {
			c.freshDisk(w)
		}
	}
	for _, store := range b.inv.Datastores {
		if need, used := c.space[store]; used {
			vcenter.Room(store, need, "vsphere.datastore", &c.faults)
		}
	}
	if len(elsewhere) > 0 {
		warnings = append(warnings, spec.Names(elsewhere)+": not in the cluster, resource pool, folder or datastore that the input names; Drover moves no VM")
	}
	lacking, err := b.vc.Lacks(ctx, c.needs)
	c.faults.Join(lacking...)
	return warnings, c.faults, err
}

// newID derives the id from the node's name, so that check mode shows the one that apply gives.
func (c *checker) newID(n *spec.Node) string {
	for try := 0; ; try++ {
		if id := uuid.NewSHA1(uuid.NameSpaceURL, fmt.Appendf(nil, "drover:%s/%s/%d", c.d.Name, n.Name, try)).String(); !c.ids[id] {
			return id
		}
	}
}

func (c *checker) name(n *spec.Node, folder *vcenter.Object, own vcenter.Ref) {
	if other := c.names[nameKey(folder, n.VMName)]; other != nil && other.Ref.Value != own.Value {
		c.faults.Add(n.Path("vm_name"), fmt.Sprintf("the name is taken by %s, which is not node %s", other.Path(), n.Name),
			"adopt that VM, choose another folder, or give vm_name a pattern such as {deployment}-{node}")
	}
}

func (c *checker) create(w *backend.Work) {
	n, o := w.Node, originOf(&w.Target)
	c.name(n, o.Folder, vcenter.Ref{})
	c.needs.Add(o.template, n.Path("template"), "VirtualMachine.Provisioning.DeployTemplate")
	c.needs.Add(o.Pool, "vsphere.user", "Resource.AssignVMToPool")
	c.needs.Add(o.Folder, "vsphere.user", "VirtualMachine.Inventory.CreateFromExisting", "VirtualMachine.Config.AdvancedConfig",
		"VirtualMachine.Config.Settings", "VirtualMachine.Config.Annotation")
	if w.Start {
		c.needs.Add(o.Folder, "vsphere.user", "VirtualMachine.Interact.PowerOn")
	}
	// The clone starts out as its template, so that shows what will have to change.
	template := o.template.VM()
	r := firstRecord(template)
	for _, diff := range c.compare(&w.Target, template, r) {
		switch {
		case diff.Class == backend.Refused && diff.Field != "disk": // a full clone's disk can grow, where its template's cannot
			c.faults.Add(n.Path(diff.Field), "the template has no NIC in this position", diff.Why)
		case diff.Field != "vm_name":
			c.change(w, o.Folder, diff)
		}
	}
}

func (c *checker) existing(w *backend.Work) {
	vm := vmOf(w.Machine)
	object := c.inv.Object(&vm.Self)
	for _, step := range []struct {
		taken     bool
		privilege string
	}{
		{w.Stop, "Interact.PowerOff"}, {w.Start, "Interact.PowerOn"}, {w.Remove && len(w.Machine.Keeps) == 0, "Inventory.Delete"},
		{w.Create || w.Replace || w.Update || w.Finish || w.Release, "Config.AdvancedConfig"},
		{w.Replace || w.Remove && len(w.Machine.Keeps) > 0, "Config.RemoveDisk"}, {w.Replace, "Config.AddExistingDisk"},
		{w.Replace && w.Machine.Snapshots, "State.RemoveSnapshot"},
	} {
		if step.taken {
			c.needs.Add(object, "vsphere.user", "VirtualMachine."+step.privilege)
		}
	}
	if w.Writes() && vm.Runtime.ConnectionState != types.VirtualMachineConnectionStateConnected {
		c.faults.Add("sets."+w.Mark.Set, fmt.Sprintf("node %s cannot be changed: its VM on %s is %s", w.Mark.Name, w.Machine.Host, vm.Runtime.ConnectionState), "bring the host back")
	}
	for _, diff := range w.Diffs {
		if c.change(w, object, diff); diff.Field == "vm_name" {
			c.name(w.Node, object.Parent, vm.Self)
		}
	}
}

// change notes the privileges that one difference takes, on the VM or on the folder of a new one.
func (c *checker) change(w *backend.Work, on *vcenter.Object, diff backend.Diff) {
	o, privilege := originOf(&w.Target), ""
	var i int
	if _, err := fmt.Sscanf(diff.Field, "networks[%d]", &i); err == nil {
		c.needs.Add(o.networks[i], w.Node.Path(fmt.Sprintf("networks[%d].bridge", i)), "Network.Assign")
		if privilege = "EditDevice"; diff.Old == "" || strings.HasSuffix(diff.Field, ".model") {
			privilege = "AddRemoveDevice"
		}
	} else if _, err := fmt.Sscanf(diff.Field, "disks[%d]", &i); err == nil && !strings.HasSuffix(diff.Field, ".keep") {
		c.needs.Add(o.stores[i], w.Node.Path(fmt.Sprintf("disks[%d].storage", i)), "Datastore.AllocateSpace")
		if privilege = "DiskExtend"; diff.Old == "" {
			privilege = "AddNewDisk"
		}
	} else {
		privilege = map[string]string{"vm_name": "Rename", "notes": "Annotation", "cores": "CPUCount", "sockets": "CPUCount", "memory": "Memory",
			"firmware": "Settings", "secure_boot": "Settings", "disk": "DiskExtend", "disks": "RemoveDisk", "networks": "AddRemoveDevice"}[diff.Field]
	}
	if privilege != "" {
		c.needs.Add(on, "vsphere.user", "VirtualMachine.Config."+privilege)
	}
}

// freshDisk checks what a new boot disk and seed take.
func (c *checker) freshDisk(w *backend.Work) {
	n, o := w.Node, originOf(&w.Target)
	store, on := o.Datastore, o.Folder
	if w.Machine != nil {
		vm := vmOf(w.Machine)
		store, on = cmp.Or(c.inv.StoreOf(vm.BootDisk()), store), c.inv.Object(&vm.Self)
	}
	c.needs.Add(store, n.Path("storage"), "Datastore.AllocateSpace")
	if w.Replace && n.VSphere.Clone != linked {
		c.needs.Add(store, n.Path("storage"), "Datastore.FileManagement")
	}
	if transportOf(n) == spec.SeedVApp || w.Machine == nil && o.template.VM().HasVApp() {
		c.needs.Add(on, "vsphere.user", "VApp.ApplicationConfig")
	}
	// A clone takes what its template has written. A replacement's copy is thick.
	switch used := o.template.VM().Summary.Storage; {
	case n.VSphere.Clone == linked:
	case w.Replace:
		c.space[store] += vcenter.Size(o.base)
	case w.Machine == nil && used != nil:
		c.space[store] += used.Committed
	}
	if w.Seed != nil {
		if seed, err := w.Seed(); err == nil { // if not, that is reported already
			_, err = vcenter.Pack(seed, transportOf(n))
			if f, ok := errors.AsType[spec.Fault](err); ok {
				c.faults.Add(n.Path(f.Path), f.Problem, f.Remedy)
			}
		}
	}
}

// misplaced reports whether a node's VM stands elsewhere than its own options say.
func (c *checker) misplaced(w *backend.Work) bool {
	n, o, vm := w.Node, originOf(&w.Target), vmOf(w.Machine)
	off := func(field, given string, want, is *vcenter.Object) bool {
		return given != "" && want != nil && is != nil && want != is && !n.Ignores(field)
	}
	return off("vsphere.folder", n.VSphere.Folder, o.Folder, c.inv.Object(vm.Parent)) ||
		off("vsphere.resource_pool", n.VSphere.ResourcePool, o.Pool, c.inv.Object(vm.ResourcePool)) ||
		off("vsphere.cluster", n.VSphere.Cluster, o.Cluster, cmp.Or(c.inv.Object(vm.Runtime.Host), &vcenter.Object{}).Parent) ||
		off("storage", n.Storage, o.Datastore, c.inv.StoreOf(vm.Disk(recordOf(vm, n).Boot)))
}
