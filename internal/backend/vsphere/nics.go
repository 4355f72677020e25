package vsphere

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

var models = []string{"vmxnet3", "e1000", "e1000e"}

// reservedMAC matches the addresses that VMware keeps for itself. A VM that is given one by hand does not power on.
var reservedMAC = regexp.MustCompile(`^(00:50:56:[4-7]|00:0c:29:)`)

func modelOf(nic vcenter.NIC) string {
	return strings.ToLower(strings.TrimPrefix(fmt.Sprintf("%T", nic), "*types.Virtual"))
}

// backing is how a NIC joins its declared network. It is nil if there is none.
func (c comparison) backing(position int, want spec.Network) types.BaseVirtualDeviceBackingInfo {
	return c.backend.backings[c.backend.network(originOf(c.Target), position, want)]
}

func (c comparison) AddNIC(position int, want spec.Network, mac string) change {
	backing := c.backing(position, want)
	if backing != nil {
		return compare.Live(func(d *draft) {
			d.Add(vcenter.NewNIC(want.Model, mac, backing), false)
			d.record.NICs = append(d.record.NICs, position)
		})
	}
	if want.Bridge == "" {
		c.Value(fmt.Sprintf("networks[%d].bridge", position), "", "a new NIC", compare.Refusal[*draft]("name its network"))
	}
	return change{} // a network that does not exist has been reported
}

func (c comparison) RemoveNIC(position int) func(*draft) {
	return func(d *draft) {
		d.Remove(c.vm.NICs()[position], false)
		d.record.NICs = slices.DeleteFunc(d.record.NICs, func(added int) bool { return added == position })
	}
}

func (c comparison) SetMAC(position int, mac string) func(*draft) {
	return func(d *draft) {
		nic := c.vm.NICs()[position]
		card := nic.GetVirtualEthernetCard()
		card.AddressType = string(types.VirtualEthernetCardMacTypeManual)
		card.MacAddress = mac
		d.Edit(nic)
	}
}

func (c comparison) CompareNIC(field string, position int, want spec.Network) {
	nic := c.vm.NICs()[position]
	inv := c.backend.inv
	have := nic.GetVirtualDevice().Backing
	backing := c.backing(position, want)
	if backing != nil && vcenter.NetworkID(backing) != vcenter.NetworkID(have) {
		from := inv.NetworkName(have)
		to := inv.NetworkName(backing)
		if from == to {
			from = vcenter.NetworkID(have)
			to = vcenter.NetworkID(backing)
		}
		c.Value(field+".bridge", from, to, compare.Live(func(d *draft) { d.Join(nic, backing) }))
	}
	// This comes last, as the new card takes over the edits of the old one.
	if slices.Contains(models, want.Model) {
		c.Text(field+".model", modelOf(nic), want.Model, compare.Restart(func(d *draft) { d.remodel(nic, want.Model) }))
	}
}

// remodel makes a card anew, as a model is a type of device.
func (d *draft) remodel(nic vcenter.NIC, model string) {
	old := nic.GetVirtualEthernetCard()
	backing := old.Backing
	if port, isPort := backing.(*types.VirtualEthernetCardDistributedVirtualPortBackingInfo); isPort {
		// The port itself belongs to the old card.
		group := types.DistributedVirtualSwitchPortConnection{SwitchUuid: port.Port.SwitchUuid, PortgroupKey: port.Port.PortgroupKey}
		backing = &types.VirtualEthernetCardDistributedVirtualPortBackingInfo{Port: group}
	}
	fresh := vcenter.NewNIC(model, old.MacAddress, backing)
	card := fresh.GetVirtualEthernetCard()
	card.ControllerKey, card.UnitNumber = old.ControllerKey, old.UnitNumber
	card.AddressType = old.AddressType // an address that VMware chose is not valid as a manual one
	d.Remove(nic, false)
	d.Add(fresh, false)
}
