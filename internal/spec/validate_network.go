package spec

import (
	"fmt"
	"slices"
)

func (v *validator) network(n *Node, nic Network, at string) {
	v.unique(n, at+"mac", "MAC", nic.MAC)
	pools := nic.Pools()
	for _, family := range []struct {
		suffix           string
		address, gateway bool
	}{{"", nic.Address.Addr.IsValid(), nic.Gateway.IsValid()}, {"6", nic.Address6.Addr.IsValid(), nic.Gateway6.IsValid()}} {
		switch {
		case slices.ContainsFunc(pools, func(p Pool) bool { return p.Suffix == family.suffix }):
		case family.address:
			v.Add(n.Path(at+"address"+family.suffix), "it has no prefix length", "add one, such as /24, or give subnet"+family.suffix)
		case family.gateway:
			v.Add(n.Path(at+"gateway"+family.suffix), "a gateway needs a static address", "give subnet"+family.suffix+", or drop the gateway for DHCP")
		}
	}
	if len(pools) == 0 && nic.Offset.Given {
		v.Add(n.Path(at+"offset"), "an offset needs a subnet", "give subnet, or drop the offset for DHCP")
	}
	if len(pools) == 2 && pools[0].Subnet.Addr().Is6() {
		v.Add(n.Path(at+"subnet6"), "subnet is IPv6 already", "use one IPv6 subnet for each NIC")
	}
	for _, p := range pools {
		v.pool(n, nic, p, at)
	}
}

func (v *validator) pool(n *Node, nic Network, p Pool, at string) {
	path := func(field string) string { return n.Path(at + field + p.Suffix) }
	if p.Suffix == "6" && p.Subnet.Addr().Is4() {
		v.Add(path("subnet"), "it is not IPv6", "use subnet for IPv4")
	}
	if On(nic.DHCP) && p.Subnet.Addr().Is4() {
		v.Add(n.Path(at+"dhcp"), "the NIC has a static address too", "drop one of them")
	}
	linkLocal := p.Subnet.Addr().Is6() && p.Gateway.Is6() && p.Gateway.IsLinkLocalUnicast()
	if p.Gateway.IsValid() && !p.Subnet.Contains(p.Gateway) && !linkLocal {
		v.Add(path("gateway"), fmt.Sprintf("%s is outside the subnet %s", p.Gateway, p.Subnet), "correct one of them")
	}
	switch {
	case !p.Fixed.IsValid():
		if !nic.Span(p).IsValid() {
			v.Add(path("subnet"), fmt.Sprintf("%s is too small: it has no address between offset and limit", p.Subnet), "widen it, or lower the offset")
		}
	case !p.Usable().Contains(p.Fixed):
		v.Add(path("address"), fmt.Sprintf("%s is not a host address of %s", p.Fixed, p.Subnet), "choose one from "+p.Usable().String())
	case p.Fixed == p.Gateway:
		v.Add(path("address"), p.Fixed.String()+" is the gateway", "choose another")
	default:
		v.unique(n, at+"address"+p.Suffix, "address", p.Fixed.String())
	}
}
