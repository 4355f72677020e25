package lxd

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// nics compares the NICs. LXD changes one by unplugging it, which the guest does not recover
// from by itself, so that takes a restart.
func (c *comparison) nics() {
	recorded := c.record.NICs
	names := nicNames(c.expanded(), c.record)
	for i, network := range c.n.Networks {
		for next := i; i == len(names); next++ {
			if name := fmt.Sprint("eth", next); c.expanded()[name] == nil && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		c.nic(i, names[:i+1], network)
	}
	for i := len(recorded) - 1; i >= len(c.n.Networks) && c.n.Networks != nil; i-- {
		c.add(fmt.Sprintf("networks[%d]", i), recorded[i], "", backend.Restart, func(d *draft) {
			delete(d.Devices, recorded[i])
			d.record.NICs = d.record.NICs[:min(i, len(d.record.NICs))]
		})
	}
}

func bridgeOf(device map[string]string) string { return cmp.Or(device["network"], device["parent"]) }

// nic compares the last of the named devices.
func (c *comparison) nic(i int, names []string, want spec.Network) {
	name, at := names[i], fmt.Sprintf("networks[%d].", i)
	old, guestName := c.expanded()[name], cmp.Or(want.Interface, fmt.Sprint("eth", i))
	own := func(d *draft) map[string]string {
		if len(d.record.NICs) < len(names) {
			d.record.NICs = slices.Clone(names)
		}
		return d.device(name, map[string]string{"name": guestName})
	}
	set := func(field, key, old, value string, class backend.Class) {
		c.add(at+field, old, value, class, func(d *draft) { put(own(d), key, value) })
	}
	network, _ := c.catalog.Network(cmp.Or(want.Bridge, bridgeOf(old))) // Check reports one that is missing
	c.add(at+"bridge", bridgeOf(old), network.Name, backend.Restart, func(d *draft) {
		device := own(d)
		for _, key := range []string{"network", "nictype", "parent", "ipv4.address", "ipv6.address"} {
			delete(device, key)
		}
		maps.Copy(device, network.NIC())
	})
	old = maps.Clone(c.expanded()[name])
	if want.VLAN != nil {
		set("vlan", "vlan", old["vlan"], number(*want.VLAN, 0), backend.Restart)
	}
	if want.MTU != 0 {
		set("mtu", "mtu", old["mtu"], number(want.MTU, 1), backend.Restart)
	}
	// A guest learns its NIC's name from the seed, so the two change together.
	if c.kind == spec.LXDContainer && c.reseeds() {
		set("interface", "name", old["name"], guestName, backend.Restart)
	}
	if i >= len(c.t.Mark.NICs) {
		return
	}
	given := c.t.Mark.NICs[i]
	set("mac", "hwaddr", macOf(c.Config, c.expanded(), name), given.MAC, backend.Restart)
	// A network that LXD serves is told of a static address, so that it leases it to nobody else.
	if subnet := served(network); subnet.IsValid() {
		address := ""
		for _, p := range given.Addresses {
			if subnet.Contains(p.Addr()) && p.Addr() != subnet.Addr() {
				address = p.Addr().String()
			}
		}
		if address != "" || len(want.Pools()) > 0 || c.reserved(old["ipv4.address"]) {
			class := backend.Live
			if slices.ContainsFunc(c.diffs, func(d backend.Diff) bool { return d.Field == at+"bridge" }) {
				class = backend.Restart
			}
			set("address", "ipv4.address", old["ipv4.address"], address, class)
		}
	}
}

// reseeds reports that the node is getting a new seed.
func (c *comparison) reseeds() bool {
	m := c.t.Machine
	return m == nil || c.b.ours(m) && m.Mark.Salt != c.t.Mark.Salt
}

// reserved tells a reservation of ours from one that was made by hand.
func (c *comparison) reserved(address string) bool {
	addr, _ := netip.ParseAddr(address)
	return c.t.Machine != nil && c.t.Machine.Mark != nil && slices.Contains(c.t.Machine.Mark.Addresses(), addr)
}

// number is "" for the value that stands for none.
func number(n, none int) string {
	if n == none {
		return ""
	}
	return strconv.Itoa(n)
}

// served is the network's own address and subnet, if LXD runs DHCP there.
func served(n api.Network) (subnet netip.Prefix) {
	if n.Managed && api.True(cmp.Or(n.Config["ipv4.dhcp"], "true")) {
		subnet, _ = netip.ParsePrefix(n.Config["ipv4.address"])
	}
	return subnet
}
