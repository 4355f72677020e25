package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// validator checks what no single value can tell: how a node's fields agree, and what nodes share.
type validator struct {
	Faults
	holders map[string]*Node
}

func (d *Deployment) validate() Faults {
	v := validator{holders: map[string]*Node{}}
	v.platform(d)
	for _, n := range d.Nodes() {
		if other := v.claim("node "+strings.ToLower(n.Name), n); other != nil {
			v.Add("sets."+n.Set+".nodes."+n.Name, fmt.Sprintf("duplicate node name: set %s has %s too", other.Set, other.Name), "rename one of them")
		} else if d.State != Absent {
			v.node(n)
		}
	}
	for _, n := range d.Nodes() {
		if n.MovedFrom != "" && n.MovedFrom != n.Name && v.holders["node "+strings.ToLower(n.MovedFrom)] != nil {
			v.Add(n.Path("moved_from"), n.MovedFrom+" is still a node of this deployment", "drop the old name")
		}
	}
	return v.Faults
}

// claim returns the earlier holder of a value that only one node may have.
func (v *validator) claim(value string, n *Node) *Node {
	other := v.holders[value]
	if other == nil {
		v.holders[value] = n
	}
	return other
}

func (v *validator) unique(n *Node, field, kind, value string) {
	if value == "" {
		return
	}
	if other := v.claim(kind+" "+strings.ToLower(value), n); other != nil {
		v.Add(n.Path(field), fmt.Sprintf("duplicate %s %s: %s has it already", kind, value, other.Name), "give each node its own")
	}
}

func (v *validator) node(n *Node) {
	if n.Template == "" {
		v.Add(n.Path("template"), "it is required", "name a template here or in defaults")
	}
	for _, name := range [][2]string{{"vm_name", n.VMName}, {"fqdn", n.FQDN}} {
		if _, err := formats["dns-name"](name[1]); err != nil && name[1] != "" {
			v.Add(n.Path(name[0]), "it does not give a host name", err.Error()+"; the placeholders are {deployment}, {set} and {node}")
		}
	}
	v.unique(n, "vm_name", "VM name", n.VMName)
	v.unique(n, "fqdn", "FQDN", n.FQDN)
	v.unique(n, "adopt", "adoption of", n.Adopt)
	v.unique(n, "moved_from", "move from", n.MovedFrom)
	if n.Proxmox.VMID != 0 {
		v.unique(n, "proxmox.vmid", "VM id", fmt.Sprint(n.Proxmox.VMID))
	}
	if n.Balloon != nil && n.Memory != 0 && *n.Balloon > n.Memory {
		v.Add(n.Path("balloon"), "it is more than memory", "lower it")
	}
	if On(n.SecureBoot) && n.Firmware == "bios" {
		v.Add(n.Path("secure_boot"), "it needs UEFI", "set firmware to uefi")
	}
	for i, disk := range n.Disks {
		if slices.ContainsFunc(n.Disks[:i], func(d Disk) bool { return d.Name == disk.Name }) {
			v.Add(n.Path(fmt.Sprintf("disks[%d].name", i)), "duplicate disk name "+disk.Name, "give each disk its own")
		}
	}
	if len(n.Networks) > MaxDevices || len(n.Disks) > MaxDevices {
		v.Add("sets."+n.Set, fmt.Sprintf("a node has more than %d NICs or disks", MaxDevices), "use fewer")
		return
	}
	for i, nic := range n.Networks {
		v.network(n, nic, fmt.Sprintf("networks[%d].", i))
	}
	for _, field := range n.IgnoreChanges {
		v.ignorable(n, field)
	}
}

func (v *validator) ignorable(n *Node, field string) {
	t := reflect.TypeFor[Settings]()
	for part := range strings.SplitSeq(field, ".") {
		if t.Kind() != reflect.Struct {
			return
		}
		part, _, _ = strings.Cut(part, "[")
		options := Options(t)
		i := slices.IndexFunc(options, func(o Option) bool { return o.Name == part })
		if i < 0 {
			v.Add(n.Path("ignore_changes"), fmt.Sprintf("there is no field %q", field), Suggest(part, optionNames(options)))
			return
		}
		t = options[i].Field.Type
	}
	if strings.HasPrefix(field, "cloud_init.") {
		v.Add(n.Path("ignore_changes"), "cloud_init is compared as a whole", `write "cloud_init"`)
	}
}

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
