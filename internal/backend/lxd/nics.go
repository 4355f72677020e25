package lxd

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// LXD changes a NIC by unplugging it, which the guest does not recover from by itself. So nearly every
// change here takes a restart.

func bridgeOf(device map[string]string) string { return cmp.Or(device["network"], device["parent"]) }

// nic is the instance's own device at a position of `networks`, which is recorded and, if need be, made.
func (d *draft) nic(position int) map[string]string {
	d.expand()
	names := d.nicNames()
	for number := len(names); len(names) <= position; number++ {
		name := fmt.Sprint("eth", number)
		if d.ExpandedDevices[name] == nil && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	d.record.NICs = names[:max(position+1, len(d.record.NICs))]
	return d.device(names[position], map[string]string{"name": fmt.Sprint("eth", position)})
}

func setNIC(position int, key, value string) func(*draft) {
	return func(d *draft) { put(d.nic(position), key, value) }
}

func plugInto(position int, network api.Network) func(*draft) {
	return func(d *draft) {
		device := d.nic(position)
		for _, key := range []string{"network", "nictype", "parent", "ipv4.address", "ipv6.address"} {
			delete(device, key)
		}
		maps.Copy(device, network.NIC())
	}
}

// AddNIC makes no card without a bridge, which Check reports.
func (c *comparison) AddNIC(position int, want spec.Network, mac string) change {
	network, _ := c.draft.catalog.Network(want.Bridge)
	return compare.Restart(func(d *draft) {
		if want.Bridge == "" {
			return
		}
		plugInto(position, network)(d)
		device := d.nic(position)
		put(device, "name", cmp.Or(want.Interface, device["name"]))
		put(device, "hwaddr", mac)
		put(device, "vlan", vlanOf(want))
		put(device, "mtu", mtuOf(want))
		put(device, "ipv4.address", c.reservation(position, network))
	})
}

func (c *comparison) RemoveNIC(position int) func(*draft) {
	name := c.VM.NICs[position].Name
	return func(d *draft) {
		delete(d.Devices, name)
		d.record.NICs = slices.DeleteFunc(slices.Clone(d.record.NICs), func(other string) bool { return other == name })
	}
}

func (c *comparison) SetMAC(position int, mac string) func(*draft) {
	return setNIC(position, "hwaddr", mac)
}

func (c *comparison) CompareNIC(field string, position int, want spec.Network) {
	name := c.VM.NICs[position].Name
	bridge := bridgeOf(c.draft.ExpandedDevices[name])
	network, _ := c.draft.catalog.Network(cmp.Or(want.Bridge, bridge)) // Check reports one that is missing
	c.Value(field+".bridge", bridge, network.Name, compare.Restart(plugInto(position, network)))

	have := c.draft.ExpandedDevices[name]
	option := func(option, key, value string) {
		c.Value(field+"."+option, have[key], value, compare.Restart(setNIC(position, key, value)))
	}
	if want.VLAN != nil {
		option("vlan", "vlan", vlanOf(want))
	}
	if want.MTU != 0 {
		option("mtu", "mtu", mtuOf(want))
	}
	// A guest learns its NIC's name from the seed, so the two change together.
	if c.draft.Type == spec.LXDContainer && c.reseeds() {
		option("interface", "name", cmp.Or(want.Interface, fmt.Sprint("eth", position)))
	}

	address := c.reservation(position, network)
	isOurs := address != "" || len(want.Pools()) > 0 || c.wasReserved(have["ipv4.address"])
	if position < len(c.Mark.NICs) && dhcpSubnet(network).IsValid() && isOurs {
		reserve := compare.Live(setNIC(position, "ipv4.address", address))
		if network.Name != bridge {
			reserve = compare.Restart(reserve.Edit)
		}
		c.Value(field+".address", have["ipv4.address"], address, reserve)
	}
}

// reseeds reports that the node is getting a new seed.
func (c *comparison) reseeds() bool {
	return c.Machine == nil || (c.Machine.Marked() && c.Machine.Mark.Salt != c.Mark.Salt)
}

// reservation is the NIC's static address on a network that LXD serves, which must lease it to nobody else.
func (c *comparison) reservation(position int, network api.Network) string {
	if position >= len(c.Mark.NICs) {
		return ""
	}
	subnet := dhcpSubnet(network)
	for _, given := range c.Mark.NICs[position].Addresses {
		if subnet.Contains(given.Addr()) && given.Addr() != subnet.Addr() {
			return given.Addr().String()
		}
	}
	return ""
}

// wasReserved tells a reservation of ours from one that was made by hand.
func (c *comparison) wasReserved(address string) bool {
	addr, _ := netip.ParseAddr(address)
	return c.Machine != nil && c.Machine.Mark != nil && slices.Contains(c.Machine.Mark.Addresses(), addr)
}

func vlanOf(want spec.Network) string {
	if want.VLAN == nil || *want.VLAN == 0 {
		return ""
	}
	return strconv.Itoa(*want.VLAN)
}

// mtuOf is "" for an MTU of 1, which stands for the bridge's.
func mtuOf(want spec.Network) string {
	if want.MTU <= 1 {
		return ""
	}
	return strconv.Itoa(want.MTU)
}

// dhcpSubnet is the network's own address and subnet, if LXD runs DHCP there.
func dhcpSubnet(network api.Network) (subnet netip.Prefix) {
	if network.Managed && !api.False(network.Config["ipv4.dhcp"]) {
		subnet, _ = netip.ParsePrefix(network.Config["ipv4.address"])
	}
	return subnet
}
