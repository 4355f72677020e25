package harvester

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// record is this back end's part of a node's mark. Disks go by their names within the VM, which
// outlast a restore. A disk that it does not list is never detached or deleted.
type record struct {
	// Root is the boot disk.
	Root string `json:"root,omitempty"`
	// Disks are the node's further disks, and whether each is kept.
	Disks map[string]bool `json:"disks,omitempty"`
	// Volumes are attached, and not the node's own.
	Volumes []string `json:"volumes,omitempty"`
	// OldRoots and OldSeeds are the claims and Secrets that a replacement has yet to delete.
	OldRoots []string `json:"old_roots,omitempty"`
	OldSeeds []string `json:"old_seeds,omitempty"`
}

// recordOf reads a mark's record. For a VM that is being adopted, it finds the boot disk.
func recordOf(m mark.Node, vm kube.Object) (r record) {
	_ = json.Unmarshal(m.Platform, &r)
	if r.Root != "" {
		return r
	}
	order := func(disk kube.Object) int64 { return cmp.Or(disk.Int("bootOrder"), 1<<31) }
	for _, disk := range slices.SortedStableFunc(slices.Values(vm.List(disksPath)), func(a, b kube.Object) int { return cmp.Compare(order(a), order(b)) }) {
		if name := disk.Text("name"); disk.Get("cdrom") == nil && claimOf(vm, name) != "" {
			r.Root = name
			return r
		}
	}
	r.Root = rootDisk
	return r
}

// follow brings the record up to date with the disks that a VM now has.
func (r *record) follow(vm kube.Object, n *spec.Node, volumes []string) {
	disks := map[string]bool{}
	maps.Copy(disks, r.Disks)
	for _, disk := range n.Disks {
		disks[disk.Name] = spec.On(disk.Keep)
	}
	maps.DeleteFunc(disks, func(name string, _ bool) bool { return claimOf(vm, name) == "" })
	r.Disks = disks
	r.Volumes = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Volumes, volumes)))), func(name string) bool {
		return claimOf(vm, name) == ""
	})
}

// doomed lists the claims that go with the node.
func (r record) doomed(vm kube.Object) []string {
	claims := append([]string{claimOf(vm, r.Root)}, r.OldRoots...)
	for _, name := range slices.Sorted(maps.Keys(r.Disks)) {
		if !r.Disks[name] {
			claims = append(claims, claimOf(vm, name))
		}
	}
	return slices.DeleteFunc(claims, func(claim string) bool { return claim == "" })
}

// claimOf is the name of the claim behind a VM's disk, or "".
func claimOf(vm kube.Object, disk string) string {
	return vm.Find(volumesPath, "name", disk).Text(claimName)
}

// newClaim is a volume as Harvester's own tools ask for one.
func newClaim(id, class string, bytes int64) kube.Object {
	claim := kube.Volume.New(id, kube.Object{"spec.accessModes": []string{"ReadWriteMany"}, "spec.volumeMode": "Block", requestPath: kube.Quantity(bytes)})
	if class != "" {
		claim.Set("spec.storageClassName", class)
	}
	return claim
}

// fill has a claim start as a copy of an image that has been imported.
func fill(claim, image kube.Object) {
	claim.Annotate(imageKey, image.ID())
	claim.Set("spec.storageClassName", image.Text("status.storageClassName"))
}

// diskSize is the least that a disk made from an image can be, in whole GiB. It is 0 if not known yet.
func diskSize(image kube.Object) int64 {
	return (max(image.Int("status.virtualSize"), image.Int("status.size")) + units.GiB - 1) / units.GiB * units.GiB
}

// orders lists the claims that Harvester is to make and size for a VM.
func orders(vm kube.Object) []kube.Object {
	return kube.Object{"list": kube.Parse[any](vm.Annotation(claimsKey))}.List("list")
}

// reorder takes a claim off that list, and puts others on.
func reorder(vm kube.Object, without string, with ...kube.Object) {
	list := slices.DeleteFunc(orders(vm), func(o kube.Object) bool { return o.Name() == without })
	for _, claim := range with {
		order := kube.Object{"metadata": map[string]any{"name": claim.Name()}, "spec": claim["spec"]}
		if image := claim.Annotation(imageKey); image != "" {
			order.Annotate(imageKey, image)
		}
		list = append(list, order)
	}
	vm.Annotate(claimsKey, kube.JSON(list))
}

// back puts a claim behind a disk, in place of the one that was there.
func back(vm kube.Object, disk string, claim kube.Object) {
	reorder(vm, claimOf(vm, disk), claim)
	put(vm, volumesPath, kube.Object{"name": disk, "persistentVolumeClaim": kube.Object{"claimName": claim.Name()}})
}

// setRoot gives a VM a fresh boot disk from an image. nonce keeps its name apart from any other.
func setRoot(vm kube.Object, disk string, image kube.Object, bytes int64, nonce string) {
	claim := newClaim(vm.Name()+"-"+disk+"-"+nonce, "", cmp.Or(bytes, diskSize(image), 10*units.GiB))
	fill(claim, image)
	if vm.Find(disksPath, "name", disk) == nil {
		put(vm, disksPath, kube.Object{"name": disk, "disk": kube.Object{"bus": "virtio"}})
	}
	back(vm, disk, claim)
}

// claimBehind is a disk's claim at the size that it has or is about to get, or nil.
func (inv *inventory) claimBehind(vm kube.Object, disk string) (claim kube.Object) {
	name := claimOf(vm, disk)
	actual := inv.get(kube.Volume, kube.ID(vm.Namespace(), name))
	if i := slices.IndexFunc(orders(vm), func(o kube.Object) bool { return o.Name() == name }); i >= 0 {
		claim = orders(vm)[i]
	} else if actual != nil {
		claim = newClaim(name, actual.Text("spec.storageClassName"), 0)
	} else {
		return nil
	}
	claim.Set(requestPath, kube.Quantity(max(claim.Bytes(requestPath), actual.Bytes(requestPath))))
	return claim
}

func (b *Backend) disks(d *draft, t *backend.Target, w *want) {
	n, r := t.Node, recordOf(t.Mark, d.Object)
	d.grow("disk", r.Root, b.inventory.claimBehind(d.Object, r.Root), n.Disk)
	d.bus("boot_disk.bus", r.Root, n.BootDisk.Bus)
	for i, disk := range n.Disks {
		field, claim := fmt.Sprintf("disks[%d]", i), b.inventory.claimBehind(d.Object, disk.Name)
		if claim == nil {
			d.differs(field, backend.Restart, "", disk.Name+" of "+size(disk.Size), func(vm kube.Object) {
				put(vm, disksPath, kube.Object{"name": disk.Name, "serial": disk.Name, "disk": kube.Object{"bus": cmp.Or(disk.Bus, "virtio")}})
				name := cmp.Or(w.kept[disk.Name].Name(), vm.Name()+"-"+disk.Name+"-"+nonce())
				back(vm, disk.Name, newClaim(name, cmp.Or(w.kept[disk.Name].Text("spec.storageClassName"), w.classes[i]), int64(disk.Size)))
			})
			continue
		}
		d.grow(field+".size", disk.Name, claim, disk.Size)
		d.bus(field+".bus", disk.Name, disk.Bus)
		if class := claim.Text("spec.storageClassName"); disk.Storage != "" {
			d.refuse(field+".storage", class, disk.Storage, "a volume cannot change its storage class; add a new disk")
		}
		d.differs(field+".keep", backend.Live, strconv.FormatBool(r.Disks[disk.Name]), strconv.FormatBool(spec.On(disk.Keep)), func(kube.Object) {})
	}
	for _, name := range w.volumes {
		d.differs("harvester.volumes", backend.Restart, claimOf(d.Object, name), name, func(vm kube.Object) {
			put(vm, disksPath, kube.Object{"name": name, "disk": kube.Object{"bus": "virtio"}})
			put(vm, volumesPath, kube.Object{"name": name, "persistentVolumeClaim": kube.Object{"claimName": name}})
		})
	}
	for _, name := range slices.Sorted(maps.Keys(r.Disks)) {
		if !slices.ContainsFunc(n.Disks, func(disk spec.Disk) bool { return disk.Name == name }) {
			d.detach("disks", name)
		}
	}
	for _, name := range r.Volumes {
		if !slices.Contains(w.volumes, name) {
			d.detach("harvester.volumes", name)
		}
	}
	d.bootOrder(n.Harvester.BootOrder, r.Root)
}

// grow needs a restart, as only some Harvesters can grow a volume that is in use.
func (d *draft) grow(field, disk string, claim kube.Object, want spec.GiB) {
	switch have := claim.Bytes(requestPath); {
	case want == 0 || claim == nil:
	case int64(want) < have:
		d.refuse(field, size(have), size(want), "a disk never shrinks")
	default:
		d.differs(field, backend.Restart, size(have), size(want), func(vm kube.Object) {
			claim.Set(requestPath, kube.Quantity(want))
			reorder(vm, claimOf(vm, disk), claim)
		})
	}
}

func (d *draft) bus(field, disk, want string) {
	have := d.Find(disksPath, "name", disk).Text("disk.bus")
	d.differs(field, backend.Restart, have, cmp.Or(want, have), func(vm kube.Object) {
		if entry := vm.Find(disksPath, "name", disk); entry != nil {
			entry.Set("disk.bus", want)
		}
	})
}

func (d *draft) detach(field, disk string) {
	if claimOf(d.Object, disk) != "" {
		d.differs(field, backend.Restart, disk, "", func(vm kube.Object) {
			reorder(vm, claimOf(vm, disk))
			drop(vm, disk, disksPath, volumesPath)
		})
	}
}

func (d *draft) bootOrder(names []string, root string) {
	if len(names) == 0 {
		return
	}
	want := slices.Clone(names)
	if i := slices.Index(want, rootDisk); i >= 0 {
		want[i] = root
	}
	boots := slices.DeleteFunc(d.List(disksPath), func(disk kube.Object) bool { return disk.Int("bootOrder") == 0 })
	slices.SortFunc(boots, func(a, b kube.Object) int { return cmp.Compare(a.Int("bootOrder"), b.Int("bootOrder")) })
	var have []string
	for _, disk := range boots {
		have = append(have, disk.Text("name"))
	}
	d.differs("harvester.boot_order", backend.Restart, show(have), show(want), func(vm kube.Object) {
		for _, disk := range vm.List(disksPath) {
			if delete(disk, "bootOrder"); slices.Contains(want, disk.Text("name")) {
				disk.Set("bootOrder", 1+slices.Index(want, disk.Text("name")))
			}
		}
	})
}
