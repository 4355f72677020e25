package harvester

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// setKey is a label that the VMs of one set share, so that the scheduler can spread them.
const setKey = "drover.infra/set"

func nonce() string { return strings.ToLower(rand.Text()[:6]) }

// change edits a node's VM, if it still carries the mark that the plan was made from.
func (b *Backend) change(ctx context.Context, t *backend.Target, change edit) error {
	seen := vmOf(t.Machine)
	vm, err := b.Change(ctx, kube.VM, seen, func(vm kube.Object) error {
		if vm.Annotation(markKey) != seen.Annotation(markKey) {
			return backend.ErrRaced
		}
		change(vm)
		return nil
	})
	if err != nil {
		return err
	}
	macs := t.Machine.MACs
	describe(t.Machine, vm, nil)
	for i := range min(len(macs), len(t.Machine.MACs)) { // some are known only from the instance
		t.Machine.MACs[i] = cmp.Or(t.Machine.MACs[i], macs[i])
	}
	return nil
}

// stamp writes the node's mark at a stage, with a record of the disks that the VM now has.
func (b *Backend) stamp(vm kube.Object, t *backend.Target, r record, stage mark.Stage) {
	r.follow(vm, t.Node, b.wants[t.Node.Name].volumes)
	t.Mark.Platform = []byte(kube.JSON(r))
	m := t.Mark
	m.Stage = stage
	vm.Annotate(markKey, m.Describe(""))
	vm.Annotate(removedClaimsKey, nil) // left by a removal that was cut off
}

// Create makes the VM, marked and stopped, and then its seed. Harvester makes the volumes.
func (b *Backend) Create(ctx context.Context, t *backend.Target) error {
	if t.Machine != nil {
		return b.renew(ctx, t, mark.Cloned)
	}
	image, seed, err := b.inputs(ctx, t)
	if err != nil {
		return err
	}
	vm := newVM(t.Mark.ID, profileOf(image))
	set := fmt.Sprintf("%.8x", sha256.Sum256([]byte(b.d.Name+"/"+t.Node.Set)))
	vm.SetKey("spec.template.metadata.labels", setKey, set)
	avoid(vm, 100, kube.Object{"key": setKey, "operator": "In", "values": []string{set}})
	applyDiffs(vm, b.compare(t, vm))
	if len(vm.List(interfacesPath)) == 0 {
		addNIC(vm, "", "", "")
	}
	furnish(vm, t.Node, rootDisk, image, int64(t.Node.Disk), seed)
	b.stamp(vm, t, record{Root: rootDisk}, mark.Cloned)
	if vm, err = b.cluster.Create(ctx, kube.VM, vm); err != nil {
		return err
	}
	t.Machine = &backend.Machine{}
	describe(t.Machine, vm, nil)
	return b.finish(ctx, t, seed)
}

// Replace swaps the boot volume and the seed. The VM, its MACs and its other disks stay.
func (b *Backend) Replace(ctx context.Context, t *backend.Target) error {
	return b.renew(ctx, t, mark.Swapping)
}

// renew points the VM at a new boot volume and seed. The same write notes the old ones in the mark.
func (b *Backend) renew(ctx context.Context, t *backend.Target, meanwhile mark.Stage) error {
	image, seed, err := b.inputs(ctx, t)
	if err != nil {
		return err
	}
	if err := b.Power(ctx, t, false); err != nil {
		return err
	}
	seen := vmOf(t.Machine)
	diffs := slices.DeleteFunc(b.compare(t, seen), func(d backend.Diff) bool { return meanwhile != mark.Cloned && t.Node.Ignores(d.Field) })
	before := recordOf(t.Mark, seen)
	bytes := cmp.Or(int64(t.Node.Disk), max(diskSize(image), b.inventory.claimBehind(seen, before.Root).Bytes(requestPath)))
	if err := b.keepDetached(ctx, t, diffs); err != nil {
		return err
	}
	err = b.change(ctx, t, func(vm kube.Object) {
		r := before
		_, secret := seedOf(vm)
		r.OldRoots, r.OldSeeds = with(r.OldRoots, claimOf(vm, r.Root)), with(r.OldSeeds, secret)
		applyDiffs(vm, diffs)
		furnish(vm, t.Node, r.Root, image, bytes, seed)
		b.stamp(vm, t, r, meanwhile)
	})
	if err != nil {
		return err
	}
	return b.finish(ctx, t, seed)
}

func with(names []string, name string) []string {
	if name == "" {
		return names
	}
	return append(slices.Clip(names), name)
}

// inputs gets all that could fail before a VM is touched. The image may be one that this run has made.
func (b *Backend) inputs(ctx context.Context, t *backend.Target) (image kube.Object, seed spec.Seed, err error) {
	if seed, err = t.Seed(); err != nil {
		return nil, seed, err
	}
	if n := len(seed.UserData) + len(seed.NetworkConfig); n > maxSecret {
		return nil, seed, tooLarge(t.Node, n)
	}
	if image = t.Source.Data.(kube.Object); !image.Is(imported) {
		image, err = b.awaitImage(ctx, image.ID())
	}
	if err == nil && t.Node.Disk != 0 && int64(t.Node.Disk) < image.Int("status.virtualSize") {
		err = tooSmall(t.Node.Path("disk"), image)
	}
	return image, seed, err
}

func tooSmall(path string, image kube.Object) spec.Fault {
	return spec.Fault{Path: path, Problem: "it is smaller than the disk of image " + image.ID(), Remedy: "give at least " + size(diskSize(image))}
}

// furnish gives a VM all that goes with a first boot. KubeVirt writes the meta-data, from the hostname.
func furnish(vm kube.Object, n *spec.Node, root string, image kube.Object, bytes int64, seed spec.Seed) {
	id := nonce()
	setRoot(vm, root, image, bytes, id)
	setSeed(vm, vm.Name()+"-seed-"+id, seed)
	vm.Set(templatePath+"hostname", strings.ToLower(n.Name))
	note(vm, leasesKey, awaited(vm, n))
}

// finish writes the seed, deletes what the VM no longer uses, and only then moves the mark on.
func (b *Backend) finish(ctx context.Context, t *backend.Target, seed spec.Seed) error {
	vm := vmOf(t.Machine)
	if _, err := b.cluster.Create(ctx, kube.Secret, newSeed(vm, seed)); err != nil {
		return err
	}
	if err := b.awaitClaims(ctx, vm); err != nil {
		return err
	}
	r := recordOf(t.Mark, vm)
	if err := errors.Join(b.deleteSeeds(ctx, vm, r.OldSeeds...), b.deleteClaims(ctx, vm, r.OldRoots)); err != nil {
		return err
	}
	r.OldRoots, r.OldSeeds = nil, nil
	return b.change(ctx, t, func(vm kube.Object) { b.stamp(vm, t, r, t.Mark.Stage) })
}

// Update applies differences and records the mark, in one write.
func (b *Backend) Update(ctx context.Context, t *backend.Target, diffs []backend.Diff) error {
	// A VM that is still trying to start counts as stopped, and would not see the change.
	if slices.ContainsFunc(diffs, func(d backend.Diff) bool { return d.Class == backend.Restart }) {
		if err := b.Power(ctx, t, false); err != nil {
			return err
		}
	}
	if err := b.keepDetached(ctx, t, diffs); err != nil {
		return err
	}
	r := recordOf(t.Mark, vmOf(t.Machine))
	return b.change(ctx, t, func(vm kube.Object) {
		applyDiffs(vm, diffs)
		b.stamp(vm, t, r, t.Mark.Stage)
	})
}

// keepDetached marks the volumes of the disks that these differences detach.
func (b *Backend) keepDetached(ctx context.Context, t *backend.Target, diffs []backend.Diff) error {
	for _, d := range diffs {
		if d.Field == "disks" {
			t.Warnings = append(t.Warnings, "disk "+d.Old+" was detached, and stays as a volume")
			if err := b.keep(ctx, t, d.Old); err != nil {
				return err
			}
		}
	}
	return nil
}

// keep writes on a volume whose disk it was, so that a later node of that name finds it.
func (b *Backend) keep(ctx context.Context, t *backend.Target, disk string) error {
	vm := vmOf(t.Machine)
	volume := b.inventory.get(kube.Volume, kube.ID(vm.Namespace(), claimOf(vm, disk)))
	if volume == nil {
		return nil
	}
	_, err := b.Change(ctx, kube.Volume, volume, func(volume kube.Object) error {
		volume.Annotate(keptKey, whose(b.d.Name, t.Mark.Name, disk)+" "+volume.ID())
		return nil
	})
	return err
}

// doomed lists the claims that go with a node. One that never booted has no say over a disk that it took over.
func (b *Backend) doomed(t *backend.Target) []string {
	vm := vmOf(t.Machine)
	return slices.DeleteFunc(recordOf(t.Mark, vm).doomed(vm), func(claim string) bool {
		return t.Mark.Stage == mark.Cloned && b.inventory.get(kube.Volume, kube.ID(vm.Namespace(), claim)).Annotation(keptKey) != ""
	})
}

// Remove deletes the VM with its seed and its own disks. Kept disks need no VM to hold them.
func (b *Backend) Remove(ctx context.Context, t *backend.Target) error {
	if err := b.Power(ctx, t, false); err != nil {
		return err
	}
	disks := recordOf(t.Mark, vmOf(t.Machine)).Disks
	for _, name := range slices.Sorted(maps.Keys(disks)) {
		if !disks[name] {
			continue
		}
		if err := b.keep(ctx, t, name); err != nil {
			return err
		}
	}
	claims := b.doomed(t)
	if err := b.change(ctx, t, func(vm kube.Object) { vm.Annotate(removedClaimsKey, strings.Join(claims, ",")) }); err != nil {
		return err
	}
	return b.deleteVM(ctx, vmOf(t.Machine), claims)
}

// Release takes the mark off. The VM keeps its seed and its disks.
func (b *Backend) Release(ctx context.Context, t *backend.Target) error {
	return b.change(ctx, t, func(vm kube.Object) { vm.Annotate(markKey, nil) })
}

// deleteVM deletes a VM whose removedClaimsKey lists claims. From there on the cluster would finish
// the job alone; the rest is to be sure that it has.
func (c cluster) deleteVM(ctx context.Context, vm kube.Object, claims []string) error {
	if err := c.Delete(ctx, kube.VM, vm, c.timeout); err != nil {
		return err
	}
	_, secret := seedOf(vm)
	return errors.Join(c.deleteSeeds(ctx, vm, with(nil, secret)...), c.deleteClaims(ctx, vm, claims))
}

func (c cluster) deleteClaims(ctx context.Context, vm kube.Object, names []string) error {
	return c.deleteEach(ctx, kube.Volume, vm.Namespace(), names, func(kube.Object) bool { return true })
}

// deleteSeeds spares Secrets that the VM does not own, as others may share them.
func (c cluster) deleteSeeds(ctx context.Context, vm kube.Object, names ...string) error {
	return c.deleteEach(ctx, kube.Secret, vm.Namespace(), names, func(secret kube.Object) bool {
		return secret.Find("metadata.ownerReferences", "uid", vm.Text("metadata.uid")) != nil
	})
}

func (c cluster) deleteEach(ctx context.Context, k kube.Kind, namespace string, names []string, doomed func(kube.Object) bool) error {
	for _, name := range names {
		o, err := c.Get(ctx, k, kube.ID(namespace, name))
		if o != nil && doomed(o) {
			err = c.Delete(ctx, k, o, c.timeout)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
