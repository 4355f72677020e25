package vspheretest

import (
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
)

// Deny takes these privileges from the user, everywhere. A call that needs one of them is refused.
func (s *Server) Deny(privileges ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = privileges
}

// Privileges lists all that a real vCenter has.
func (s *Server) Privileges() (all []string) {
	for _, role := range s.model.Map().Get(*s.Client.ServiceContent.AuthorizationManager).(*simulator.AuthorizationManager).RoleList {
		all = append(all, role.Privilege...)
	}
	return all
}

type authority struct {
	vcenter.Ref
	server *Server
}

// HasPrivilegeOnEntities knows only the privileges that a real vCenter lists.
func (a *authority) HasPrivilegeOnEntities(request *types.HasPrivilegeOnEntities) soap.HasFault {
	known := a.server.Privileges()
	reply := &types.HasPrivilegeOnEntitiesResponse{}
	for _, entity := range request.Entity {
		own := types.EntityPrivilege{Entity: entity}
		for _, id := range request.PrivId {
			granted := slices.Contains(known, id) && a.server.forbid(id) == nil
			own.PrivAvailability = append(own.PrivAvailability, types.PrivilegeAvailability{PrivId: id, IsGranted: granted})
		}
		reply.Returnval = append(reply.Returnval, own)
	}
	return &methods.HasPrivilegeOnEntitiesBody{Res: reply}
}

// forbid is the fault for the first of the privileges that is denied, or nil.
func (s *Server) forbid(privileges ...string) types.BaseMethodFault {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range privileges {
		if slices.Contains(s.denied, id) {
			return &types.NoPermission{PrivilegeId: id}
		}
	}
	return nil
}

// callPrivileges are those that the API reference gives for a call.
var callPrivileges = map[string][]string{
	"CloneVM_Task": {
		"VirtualMachine.Provisioning.DeployTemplate", "VirtualMachine.Inventory.CreateFromExisting", "Resource.AssignVMToPool", "Datastore.AllocateSpace",
	},
	"PowerOnVM_Task":          {"VirtualMachine.Interact.PowerOn"},
	"PowerOffVM_Task":         {"VirtualMachine.Interact.PowerOff"},
	"ShutdownGuest":           {"VirtualMachine.Interact.PowerOff"},
	"Destroy_Task":            {"VirtualMachine.Inventory.Delete"},
	"RemoveAllSnapshots_Task": {"VirtualMachine.State.RemoveSnapshot"},
	"RelocateVM_Task":         {"Resource.ColdMigrate", "Resource.AssignVMToPool"},
	"CopyVirtualDisk_Task":    {"Datastore.FileManagement"},
	"DeleteVirtualDisk_Task":  {"Datastore.FileManagement"},
	"QueryVirtualDiskUuid":    {"Datastore.FileManagement"},
}

// changePrivileges are those that it gives for the parts of a reconfiguration.
func changePrivileges(spec *types.VirtualMachineConfigSpec) (needed []string) {
	for id, used := range map[string]bool{
		"VirtualMachine.Config.Rename":         spec.Name != "",
		"VirtualMachine.Config.Annotation":     spec.Annotation != "",
		"VirtualMachine.Config.CPUCount":       spec.NumCPUs != 0,
		"VirtualMachine.Config.Memory":         spec.MemoryMB != 0,
		"VirtualMachine.Config.AdvancedConfig": len(spec.ExtraConfig) > 0,
		"VirtualMachine.Config.Settings":       spec.Firmware != "" || spec.BootOptions != nil,
		"VApp.ApplicationConfig":               spec.VAppConfig != nil || spec.VAppConfigRemoved != nil,
		"VApp.InstanceConfig":                  spec.VAppConfig != nil,
	} {
		if used {
			needed = append(needed, id)
		}
	}
	for _, change := range spec.DeviceChange {
		needed = append(needed, devicePrivileges(change.GetVirtualDeviceConfigSpec())...)
	}
	return needed
}

func devicePrivileges(change *types.VirtualDeviceConfigSpec) []string {
	_, isDisk := change.Device.(*types.VirtualDisk)
	_, isNIC := change.Device.(vcenter.NIC)
	edits, removes := change.Operation == types.VirtualDeviceConfigSpecOperationEdit, change.Operation == types.VirtualDeviceConfigSpecOperationRemove
	switch {
	case isDisk && edits:
		return []string{"VirtualMachine.Config.DiskExtend"}
	case isDisk && removes:
		return []string{"VirtualMachine.Config.RemoveDisk"}
	case isDisk && change.FileOperation == "":
		return []string{"VirtualMachine.Config.AddExistingDisk"}
	case isDisk:
		return []string{"VirtualMachine.Config.AddNewDisk", "Datastore.AllocateSpace"}
	case edits:
		return []string{"VirtualMachine.Config.EditDevice"}
	case isNIC && !removes:
		return []string{"VirtualMachine.Config.AddRemoveDevice", "Network.Assign"}
	}
	return []string{"VirtualMachine.Config.AddRemoveDevice"}
}
