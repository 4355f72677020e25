package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

const shutdownTime = 2 * time.Minute

var errChanged = fmt.Errorf("%w: its mark has changed", backend.ErrRaced)

func markOf(vm vcenter.VM) string { return vm.Extra(vcenter.MarkKey) }

// reread reads a VM again, and fails if its mark is no longer the one that was planned on.
func (b *Backend) reread(ctx context.Context, m *backend.Machine) (vcenter.VM, error) {
	vm, err := b.vc.Read(ctx, vmOf(m).Self)
	if err == nil && markOf(vm) != markOf(vmOf(m)) {
		err = errChanged
	}
	return vm, err
}

// raced turns the loss of a VM into a reason to plan again.
func raced(err error) error {
	if vcenter.Gone(err) {
		return fmt.Errorf("%w: the VM is gone", backend.ErrRaced)
	}
	return err
}

// write makes an edit and records t.Mark, in one reconfiguration: vCenter applies all of that or none.
func (b *Backend) write(ctx context.Context, t *backend.Target, operation string, edit func(*draft) error) error {
	known := []string{markOf(vmOf(t.Machine))}
	vm, err := b.vc.Change(ctx, vmOf(t.Machine).Self, func(base *vcenter.Draft) error {
		switch slices.Index(known, markOf(base.VM)) {
		case -1:
			return errChanged
		case 0:
		default:
			return nil // our own write, whose reply was lost
		}
		d := &draft{Draft: base, record: recordOf(base.VM, t.Node), stage: t.Mark.Stage}
		if err := edit(d); err != nil {
			return err
		}
		t.Mark.ID, t.Mark.Platform = base.VM.ID(), d.record.encode()
		m, text := t.Mark, ""
		if m.Stage = d.stage; d.stage != "" {
			text = m.Describe("")
		}
		known = append(known, text)
		d.Set(vcenter.MarkKey, text)
		return nil
	})
	if err != nil {
		return failed(operation, t.Machine, raced(err))
	}
	b.describe(t.Machine, vm)
	return nil
}

// Create clones the template with the mark, then writes hardware and seed.
func (b *Backend) Create(ctx context.Context, t *backend.Target) error {
	if t.Machine == nil {
		vm, err := b.clone(ctx, t)
		if err != nil {
			return vcenter.Failed(fmt.Sprintf("clone %s to %s on %s", originOf(t).template.Name, t.Node.VMName, t.Host), err)
		}
		t.Machine = b.describe(&backend.Machine{}, vm)
	}
	return b.furnish(ctx, t, func(string) bool { return true })
}

func (b *Backend) clone(ctx context.Context, t *backend.Target) (vcenter.VM, error) {
	o, m := originOf(t), t.Mark
	template := o.template.VM()
	m.Stage, m.Platform = mark.Cloned, firstRecord(template).encode()
	spec := types.VirtualMachineCloneSpec{
		Location: types.VirtualMachineRelocateSpec{
			Pool: &o.Pool.Ref, Host: &vcenter.Named(vcenter.Within(b.inv.Hosts, o.Cluster), t.Host).Ref, Datastore: &o.Datastore.Ref, Folder: &o.Folder.Ref,
			DiskMoveType: string(types.VirtualMachineRelocateDiskMoveOptionsMoveAllDiskBackingsAndDisallowSharing),
			DeviceChange: vcenter.Rewired(template, o.backings),
		},
		Config: &types.VirtualMachineConfigSpec{
			InstanceUuid: m.ID, ExtraConfig: []types.BaseOptionValue{&types.OptionValue{Key: vcenter.MarkKey, Value: m.Describe("")}},
			// Notes cannot be emptied, and the template's hold its mark.
			Annotation: cmp.Or(strings.TrimSpace(t.Node.Notes), mark.Notes(template.Config.Annotation), "Made by Drover."),
		},
	}
	if t.Node.VSphere.Clone == linked {
		spec.Snapshot, spec.Location.DiskMoveType = template.Snapshot.CurrentSnapshot, string(types.VirtualMachineRelocateDiskMoveOptionsCreateNewChildDiskBacking)
	}
	vm, err := b.vc.Clone(ctx, template, o.Folder, t.Node.VMName, spec)
	if fault.Is(err, &types.DuplicateName{}) {
		// Another run has the name, or a killed one, or this one if its call was sent twice. The mark will tell.
		return vm, fmt.Errorf("%w: %w", backend.ErrRaced, err)
	}
	if err == nil && markOf(vm) != m.Describe("") {
		err = errChanged
	}
	return vm, err
}

// converge applies the differences that the VM still has in the chosen fields.
func (b *Backend) converge(t *backend.Target, d *draft, chosen func(field string) bool) error {
	for _, diff := range b.compare(t, d.VM, d.record) {
		switch edit, can := diff.Data.(func(*draft)); {
		case !chosen(diff.Field):
		case can:
			edit(d)
		case diff.Class == backend.Refused:
			return fmt.Errorf("%s cannot go from %s to %s: %s", diff.Field, cmp.Or(diff.Old, "none"), diff.New, diff.Why)
		}
	}
	return nil
}

// furnish gives a VM whose boot disk has never booted its hardware and its seed.
func (b *Backend) furnish(ctx context.Context, t *backend.Target, chosen func(field string) bool) error {
	seed, err := t.Seed()
	if err != nil {
		return err
	}
	payload, err := vcenter.Pack(seed, transportOf(t.Node))
	if err != nil {
		return err
	}
	return b.write(ctx, t, "configure", func(d *draft) error {
		d.Seed(payload)
		d.record.Seed = transportOf(t.Node)
		return b.converge(t, d, chosen)
	})
}

// Update applies the differences and records the mark.
func (b *Backend) Update(ctx context.Context, t *backend.Target, diffs []backend.Diff) error {
	return b.write(ctx, t, "update", func(d *draft) error {
		if len(diffs) == 0 {
			return nil
		}
		return b.converge(t, d, func(field string) bool {
			return slices.ContainsFunc(diffs, func(diff backend.Diff) bool { return diff.Field == field })
		})
	})
}

// Power starts the VM, or shuts it down and, if it will not go, stops it.
func (b *Backend) Power(ctx context.Context, t *backend.Target, on bool) error {
	vm, err := b.reread(ctx, t.Machine)
	operation := "stop"
	switch {
	case err != nil:
	case on:
		operation, err = "start", b.vc.Start(ctx, vm)
	default:
		patience := b.d.Defaults.VSphere.ShutdownTimeout
		if set, named := b.d.Sets[t.Mark.Set]; t.Node != nil {
			patience = t.Node.VSphere.ShutdownTimeout
		} else if named {
			patience = cmp.Or(set.VSphere.ShutdownTimeout, patience)
		}
		err = b.vc.Shutdown(ctx, vm, patience.Or(shutdownTime))
		if errors.Is(err, vcenter.ErrTimeout) || fault.Is(err, &types.ToolsUnavailable{}) {
			t.Warnings = append(t.Warnings, "it was powered off, as it did not shut down: "+err.Error())
			if vm, err = b.reread(ctx, t.Machine); err == nil {
				err = b.vc.Stop(ctx, vm)
			}
		}
	}
	if err == nil {
		vm, err = b.reread(ctx, t.Machine)
	}
	if err != nil {
		return failed(operation, t.Machine, raced(err))
	}
	b.describe(t.Machine, vm)
	return nil
}

// Remove deletes a stopped VM or, if it keeps disks, all else that it holds.
func (b *Backend) Remove(ctx context.Context, t *backend.Target) error {
	vm, err := b.reread(ctx, t.Machine)
	if vcenter.Gone(err) {
		return nil
	}
	if err == nil {
		err = b.dropFresh(ctx, vm)
	}
	if err == nil && len(t.Machine.Keeps) == 0 {
		return failed("delete", t.Machine, b.vc.Destroy(ctx, vm))
	}
	if err == nil {
		err = b.dropSnapshots(ctx, t, vm)
	}
	if err != nil {
		return failed("delete", t.Machine, err)
	}
	t.Mark.Stage = mark.Holder
	return b.write(ctx, t, "empty", func(d *draft) error {
		doomed := append([]string{d.record.Boot}, d.record.Inherited...)
		for name, disk := range d.record.Disks {
			if !disk.Keep {
				doomed = append(doomed, disk.Slot)
				delete(d.record.Disks, name)
			}
		}
		for _, slot := range doomed {
			if disk := d.VM.Disk(slot); disk != nil {
				d.Remove(disk, true)
			}
		}
		d.record.Inherited, d.record.Fresh = nil, ""
		d.Seed(vcenter.Payload{})
		return nil
	})
}

// Release takes the mark off.
func (b *Backend) Release(ctx context.Context, t *backend.Target) error {
	return b.write(ctx, t, "release", func(d *draft) error { d.stage = ""; return nil })
}
