package vspheretest

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
)

// Guest is how the guest of a VM behaves. Nothing boots: by default, its tools report the first
// static address in its seed, or else a lease.
type Guest struct {
	NoTools, IgnoresSeed, IgnoresShutdown bool
}

// Behave sets the behaviour of the VM with that name.
func (s *Server) Behave(name string, g Guest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.guests[name] = g
}

// Deny has vCenter say that the user lacks these privileges everywhere.
func (s *Server) Deny(privileges ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = privileges
}

func (s *Server) guestOf(vm *simulator.VirtualMachine) Guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.guests[vm.Name]
}

// The objects that answer in the simulator's place.
var (
	authorityRef = vcenter.Ref{Type: "StandIn", Value: "authority"}
	deafRef      = vcenter.Ref{Type: "StandIn", Value: "deaf"}
)

// equip adds the stand-ins, and gives the hosts room.
func (s *Server) equip() {
	s.model.Map().Put(&authority{authorityRef, s})
	s.model.Map().Put(&deaf{deafRef})
	for _, entity := range s.model.Map().All("HostSystem") {
		host := entity.(*simulator.HostSystem)
		hardware := *host.Summary.Hardware
		hardware.MemorySize, host.Summary.Hardware = 64<<30, &hardware
	}
}

// judge runs before the simulator does, and refuses what vCenter would.
func (s *Server) judge(ctx *simulator.Context, call *simulator.Method) (_ mo.Reference, fault types.BaseMethodFault) {
	if call.Name == "HasPrivilegeOnEntities" {
		call.This = authorityRef
		return nil, nil
	}
	if vm, ok := ctx.Map.Get(call.This).(*simulator.VirtualMachine); ok {
		ctx.WithLock(vm, func() {
			own := vcenter.VM{VirtualMachine: &vm.VirtualMachine}
			switch request := call.Body.(type) {
			case *types.ReconfigVM_Task:
				fault = judgeChange(own, &request.Spec)
			case *types.CloneVM_Task:
				fault = inherit(own, &request.Spec)
			case *types.ShutdownGuest:
				if guest := s.guestOf(vm); guest.NoTools {
					fault = &types.ToolsUnavailable{}
				} else if guest.IgnoresShutdown {
					call.This = deafRef
				}
			case *types.Destroy_Task:
				if own.Running() {
					fault = &types.InvalidPowerState{}
				}
			}
		})
	}
	return nil, fault
}

func judgeChange(vm vcenter.VM, spec *types.VirtualMachineConfigSpec) types.BaseMethodFault {
	if spec.ChangeVersion != "" && spec.ChangeVersion != vm.Config.ChangeVersion {
		return &types.ConcurrentAccess{}
	}
	if vm.Running() && (spec.NumCPUs != 0 || spec.MemoryMB != 0 || spec.Firmware != "" || spec.VAppConfig != nil) {
		return &types.InvalidPowerState{}
	}
	var keys []int32
	for i, change := range spec.DeviceChange {
		c := change.GetVirtualDeviceConfigSpec()
		key := c.Device.GetVirtualDevice().Key
		old, isDisk := vm.Devices().FindByKey(key).(*types.VirtualDisk)
		edits := c.Operation == types.VirtualDeviceConfigSpecOperationEdit
		if slices.Contains(keys, key) || isDisk && (vm.Snapshot != nil && (edits || c.FileOperation != "") || edits && vcenter.Linked(old)) {
			return &types.InvalidDeviceOperation{InvalidDeviceSpec: types.InvalidDeviceSpec{DeviceIndex: int32(i)}}
		}
		keys = append(keys, key)
	}
	return nil
}

// inherit gives a clone its source's ExtraConfig.
func inherit(source vcenter.VM, spec *types.VirtualMachineCloneSpec) types.BaseMethodFault {
	if spec.Location.DiskMoveType == string(types.VirtualMachineRelocateDiskMoveOptionsCreateNewChildDiskBacking) && spec.Snapshot == nil {
		return &types.InvalidArgument{InvalidProperty: "spec.snapshot"}
	}
	if spec.Config == nil {
		spec.Config = &types.VirtualMachineConfigSpec{}
	}
	for _, option := range source.Config.ExtraConfig {
		own := *option.GetOptionValue()
		if !slices.ContainsFunc(spec.Config.ExtraConfig, func(o types.BaseOptionValue) bool { return o.GetOptionValue().Key == own.Key }) {
			spec.Config.ExtraConfig = append(spec.Config.ExtraConfig, &own)
		}
	}
	return nil
}

// follow does what the simulator left out of a call that succeeded.
func (s *Server) follow(call *simulator.Method, result types.AnyType) {
	vm, ok := s.model.Map().Get(call.This).(*simulator.VirtualMachine)
	if !ok {
		return
	}
	if request, ok := call.Body.(*types.CloneVM_Task); ok {
		clone := s.model.Map().Get(result.(vcenter.Ref)).(*simulator.VirtualMachine)
		s.locked(clone, func() { completeClone(clone, vm, request.Spec) })
		return
	}
	s.locked(vm, func() {
		switch request := call.Body.(type) {
		case *types.ReconfigVM_Task:
			if request.Spec.VAppConfigRemoved != nil {
				vm.Config.VAppConfig = nil
			} else if request.Spec.VAppConfig != nil {
				vm.Config.VAppConfig.GetVmConfigInfo().OvfEnvironmentTransport = request.Spec.VAppConfig.GetVmConfigSpec().OvfEnvironmentTransport
			}
		case *types.PowerOnVM_Task:
			s.boot(vm)
		}
	})
}

func completeClone(clone, source *simulator.VirtualMachine, spec types.VirtualMachineCloneSpec) {
	clone.Config.Annotation, clone.Config.Firmware = source.Config.Annotation, source.Config.Firmware
	if spec.Config != nil && spec.Config.Annotation != "" {
		clone.Config.Annotation = spec.Config.Annotation
	}
	if source.Config.VAppConfig != nil {
		own := *source.Config.VAppConfig.GetVmConfigInfo()
		own.Property, clone.Config.VAppConfig = slices.Clone(own.Property), &own
	}
	if spec.Snapshot != nil {
		parents := vcenter.VM{VirtualMachine: &source.VirtualMachine}.Disks()
		for i, disk := range (vcenter.VM{VirtualMachine: &clone.VirtualMachine}).Disks() {
			disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo).Parent = parents[i].Backing.(*types.VirtualDiskFlatVer2BackingInfo)
		}
	}
}

var staticAddress = regexp.MustCompile(`(\d+\.\d+\.\d+\.\d+)/\d+`)

func (s *Server) boot(vm *simulator.VirtualMachine) {
	guest := s.guestOf(vm)
	if guest.NoTools || len(vm.Guest.Net) == 0 {
		return
	}
	seed := Properties(vcenter.VM{VirtualMachine: &vm.VirtualMachine})["network-config"] + vcenter.VM{VirtualMachine: &vm.VirtualMachine}.Extra("guestinfo.metadata")
	text, _ := base64.StdEncoding.DecodeString(seed)
	s.mu.Lock()
	s.leases++
	address := fmt.Sprintf("203.0.113.%d", s.leases%250+1)
	s.mu.Unlock()
	if static := staticAddress.FindSubmatch(text); static != nil && !guest.IgnoresSeed {
		address = string(static[1])
	}
	vm.Guest.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
	vm.Guest.Net[0].IpAddress = []string{"fe80::1", address}
	vm.Guest.Net = append(slices.DeleteFunc(vm.Guest.Net, func(nic types.GuestNicInfo) bool { return nic.DeviceConfigId < 0 }),
		types.GuestNicInfo{DeviceConfigId: -1, IpAddress: []string{"172.17.0.1"}}) // as Docker's bridge shows
}

// Properties are a VM's vApp properties, as the OVF environment would have them.
func Properties(vm vcenter.VM) map[string]string {
	all := map[string]string{}
	if vm.Config.VAppConfig != nil {
		for _, p := range vm.Config.VAppConfig.GetVmConfigInfo().Property {
			if all[p.Id] = p.Value; p.Value == "" {
				all[p.Id] = p.DefaultValue
			}
		}
	}
	return all
}

type deaf struct{ vcenter.Ref }

func (*deaf) ShutdownGuest(*types.ShutdownGuest) soap.HasFault {
	return &methods.ShutdownGuestBody{Res: &types.ShutdownGuestResponse{}}
}

type authority struct {
	vcenter.Ref
	s *Server
}

// HasPrivilegeOnEntities knows only the privileges that a real vCenter lists.
func (a *authority) HasPrivilegeOnEntities(request *types.HasPrivilegeOnEntities) soap.HasFault {
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	var known []string
	for _, role := range a.s.model.Map().Get(*a.s.Client.ServiceContent.AuthorizationManager).(*simulator.AuthorizationManager).RoleList {
		known = append(known, role.Privilege...)
	}
	reply := &types.HasPrivilegeOnEntitiesResponse{}
	for _, entity := range request.Entity {
		own := types.EntityPrivilege{Entity: entity}
		for _, id := range request.PrivId {
			own.PrivAvailability = append(own.PrivAvailability, types.PrivilegeAvailability{PrivId: id, IsGranted: slices.Contains(known, id) && !slices.Contains(a.s.denied, id)})
		}
		reply.Returnval = append(reply.Returnval, own)
	}
	return &methods.HasPrivilegeOnEntitiesBody{Res: reply}
}
