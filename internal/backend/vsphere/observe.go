package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Observe surveys the inventory, and reads whole the VMs that may be ours and the templates in use.
// A clone goes on after its run was killed, and has no mark to read until it ends, so that is waited for.
func (b *Backend) Observe(ctx context.Context) (world *backend.World, err error) {
	wanted := map[string]bool{}
	for _, n := range b.d.Nodes() {
		wanted[strings.ToLower(n.VMName)], wanted[strings.ToLower(n.Adopt)] = true, true
	}
	err = vcenter.Poll(ctx, b.d.Timeout.Or(time.Duration(spec.DefaultTimeout)), "vCenter to finish making a VM that has the name of a node", func() (bool, error) {
		if b.inv, err = b.vc.Survey(ctx); err != nil {
			return false, err
		}
		if slices.ContainsFunc(b.inv.VMs, func(o *vcenter.Object) bool { return inTheMaking(o.VM()) && wanted[strings.ToLower(o.Name)] }) {
			return false, nil
		}
		if world, err = b.read(ctx, wanted); vcenter.Gone(err) {
			return false, nil // a VM went between the two readings
		}
		return true, err
	})
	return world, err
}

func inTheMaking(vm vcenter.VM) bool {
	return vm.ID() == "" && vm.Runtime.ConnectionState == types.VirtualMachineConnectionStateConnected
}

func (b *Backend) read(ctx context.Context, wanted map[string]bool) (*backend.World, error) {
	world := &backend.World{Sources: map[string]*backend.Source{}}
	sources := newSources(b)
	var whole []*vcenter.Object
	adopted := map[string]bool{}
	if b.d.State != spec.Absent {
		for _, n := range b.d.Nodes() {
			world.Faults.Join(unhonoured(n)...)
			whole, adopted[n.Adopt] = append(whole, sources.template(n).object), true
		}
	}
	for _, o := range b.inv.VMs {
		if vm := o.VM(); vm.ID() != "" {
			if m, _ := mark.ReadNode(vm.Extra(vcenter.MarkKey)); m != nil && m.Deployment == b.d.Name || wanted[strings.ToLower(o.Name)] || wanted[vm.ID()] {
				whole = append(whole, o)
			}
		}
	}
	if err := b.vc.ReadAll(ctx, b.inv, whole); err != nil {
		return nil, err
	}
	for _, o := range b.inv.Hosts {
		world.Hosts = append(world.Hosts, hostOf(o))
	}
	for _, o := range b.inv.VMs {
		switch vm := o.VM(); {
		case vm.ID() != "":
			m := b.describe(&backend.Machine{}, vm)
			if m.Mark == nil && (adopted[m.ID] || adopted[m.Name]) {
				m.Addresses = vm.Addresses()
			}
			world.Machines = append(world.Machines, m)
		case vm.Runtime.ConnectionState == types.VirtualMachineConnectionStateDisconnected || wanted[strings.ToLower(o.Name)]:
			world.Blind = append(world.Blind, fmt.Sprintf("VM %s on %s is %s", o.Path(), b.inv.HostOf(vm), vm.Runtime.ConnectionState))
		case inTheMaking(vm) && b.d.State == spec.Absent:
			world.Warnings = append(world.Warnings, fmt.Sprintf("VM %s is still being made; if a killed run of this deployment began it, run again", o.Path()))
		}
	}
	if b.d.State != spec.Absent {
		for _, n := range b.d.Nodes() {
			source, err := sources.of(ctx, n)
			if err != nil {
				return nil, err
			}
			world.Sources[n.Name] = source
			world.Faults.Join(source.Data.(*origin).misnamed...)
		}
	}
	return world, nil
}

// hostOf counts the memory that is in use, not what is promised: ESXi is made to promise more than it has.
func hostOf(o *vcenter.Object) backend.Host {
	host, summary := backend.Host{Name: o.Name, Online: o.Online()}, o.Facts.(*mo.HostSystem).Summary
	if summary.Hardware != nil {
		host.Memory = summary.Hardware.MemorySize
		host.Free = host.Memory - int64(summary.QuickStats.OverallMemoryUsage)<<20
	}
	return host
}
