package spec

import (
	"fmt"
	"net/netip"
	"slices"
)

func (v *validator) network(n *Node, nic Network, at string) {
	v.unique(n, at+"mac", "MAC", nic.MAC)
	pools := nic.Pools()
	needsSubnet := func(suffix string, address Address, gateway netip.Addr) {
		switch {
		case slices.ContainsFunc(pools, func(p Pool) bool { return p.Suffix == suffix }):
		case address.Addr.IsValid():
			v.Add(n.Path(at+"address"+suffix), "it has no prefix length", "add one, such as /24, or give subnet"+suffix)
		case gateway.IsValid():
			v.Add(n.Path(at+"gateway"+suffix), "a gateway needs a static address", "give subnet"+suffix+", or drop the gateway for DHCP")
		}
	}
	needsSubnet("", nic.Address, nic.Gateway)
	needsSubnet("6", nic.Address6, nic.Gateway6)
	if len(pools) == 0 && nic.Offset.Given {
		v.Add(n.Path(at+"offset"), "an offset needs a subnet", "give subnet, or drop the offset for DHCP")
	}
	if len(pools) == 2 && pools[0].Subnet.Addr().Is6() {
		v.Add(n.Path(at+"subnet6"), "subnet is IPv6 already", "use one IPv6 subnet for each NIC")
	}
	for _, p := range pools {
		v.pool(n, nic, p, at)
	}
	for i := range nic.Routes {
		v.route(n, nic, i, at)
	}
	if nic.Metric != nil && !nic.HasDefaultRoute() {
		v.Add(n.Path(at+"metric"), "the NIC has no default route for it to apply to", "give a gateway, or put the metric on a route")
	}
	isVirtio := nic.Model == "" || nic.Model == "virtio"
	if nic.Queues != nil && *nic.Queues > 1 && !isVirtio {
		v.Add(n.Path(at+"queues"), "only a virtio NIC has several queues", "drop it, or use `model: virtio`")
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
	if p.Gateway.IsValid() && !p.Subnet.Contains(p.Gateway) {
		v.nextHop(path("gateway"), p.Gateway, p.Subnet)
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

// nextHop checks a gateway for a subnet or a destination.
func (v *validator) nextHop(path string, hop netip.Addr, subnet netip.Prefix) {
	switch {
	case hop.Is6() != subnet.Addr().Is6() || hop.Is4In6():
		v.Add(path, fmt.Sprintf("%s and %s are of different address families", hop, subnet), "correct one of them")
	case !hop.IsGlobalUnicast() && !hop.IsLinkLocalUnicast():
		v.Add(path, hop.String()+" cannot be a router's address", "correct it, or leave it out")
	}
}

func (v *validator) route(n *Node, nic Network, i int, at string) {
	route := nic.Routes[i]
	to := route.Prefix()
	if !to.IsValid() {
		return // the decoder has reported it
	}
	path := n.Path(fmt.Sprintf("%sroutes[%d]", at, i))
	if route.Via.IsValid() {
		v.nextHop(path+".via", route.Via, to)
	}
	if !nic.hasAddress(to.Addr().Is6()) {
		v.Add(path+".to", "the NIC has no address of the family of "+to.String(), "give it one, or move the route to another NIC")
	}
	pool, _ := nic.Pool(to.Addr().Is6())
	repeatsGateway := to.Bits() == 0 && pool.Gateway.IsValid() && route.Metric == nil
	repeatsRoute := slices.ContainsFunc(nic.Routes[:i], func(earlier Route) bool {
		return earlier.Prefix() == to && sameMetric(earlier.Metric, route.Metric)
	})
	if repeatsGateway || repeatsRoute {
		v.Add(path+".to", "the NIC has a route to "+to.String()+" already", "drop one, or give each a metric of its own")
	}
}

func sameMetric(a, b *int) bool {
	if a == nil || b == nil {
		return a == b
	}
	return *a == *b
}
