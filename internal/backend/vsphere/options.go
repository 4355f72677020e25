package vsphere

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const maxNICs = 10

// managedKeys start the ExtraConfig keys that Drover writes itself.
var managedKeys = []string{"drover.", "guestinfo.metadata", "guestinfo.userdata", "guestinfo.vendordata", "guestinfo.local-ip", "guestinfo.ovfenv"}

// checkOptions refuses the options, and the values, that vSphere has no use for.
func (b *Backend) checkOptions(t *backend.Target) spec.Faults {
	n := t.Node
	alsoHonoured := []string{"hosts", "vsphere", "networks[].model"}
	// These values ask for what every vSphere node has anyway.
	if spec.On(n.Agent) {
		alsoHonoured = append(alsoHonoured, "agent")
	}
	if spec.Off(n.Protection) {
		alsoHonoured = append(alsoHonoured, "protection")
	}
	blank := vcenter.VM{VirtualMachine: &mo.VirtualMachine{Config: &types.VirtualMachineConfigInfo{}}}
	faults := b.compare(t, b.describe(blank)).Unsupported("vsphere", alsoHonoured...)
	for i, nic := range n.Networks {
		field := fmt.Sprintf("networks[%d]", i)
		if nic.Model != "" && !slices.Contains(models, nic.Model) {
			faults.Add(n.Path(field+".model"), "vsphere has no NIC model "+nic.Model, "use one of "+strings.Join(models, ", "))
		}
		hasItAlready := t.Machine != nil && slices.Index(t.Machine.MACs(), nic.MAC) == i
		if reservedMAC.MatchString(nic.MAC) && !hasItAlready {
			faults.Add(n.Path(field+".mac"), "VMware reserves "+nic.MAC+", so the VM would not power on", "use one from 00:50:56:00:00:00 to 00:50:56:3f:ff:ff, or drop it")
		}
	}
	if n.Memory%(4*units.MiB) != 0 {
		faults.Add(n.Path("memory"), "vsphere takes memory in steps of 4MiB", "round it")
	}
	if len(n.VMName) > vcenter.MaxName {
		faults.Add(n.Path("vm_name"), fmt.Sprintf("vsphere allows %d characters in a name", vcenter.MaxName), "shorten it")
	}
	if len(n.Networks) > maxNICs {
		faults.Add(n.Path("networks"), fmt.Sprintf("vsphere allows %d NICs", maxNICs), "use fewer")
	}
	for _, key := range slices.Sorted(maps.Keys(n.VSphere.ExtraConfig)) {
		if hasPrefixFold(key, managedKeys) {
			faults.Add(n.Path("vsphere.extra_config."+key), "Drover manages this key", "drop it; cloud_init takes your own files")
		}
	}
	return faults
}
