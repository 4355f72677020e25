package cloudinit

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// networkConfig is theirs, or else ours in version 1, with DNS both on the subnets and globally:
// the one spelling that every renderer of cloud-init 22.4 and later converts without loss.
func (r *rendering) networkConfig(theirs string) ([]byte, error) {
	if strings.TrimSpace(theirs) != "" {
		return []byte(theirs), checkNetworkConfig(theirs)
	}
	if len(r.m.Networks) == 0 {
		return nil, nil
	}
	var config []*yaml.Node
	for i := range r.m.Networks {
		nic := nicOf(r.m, i)
		var subnets []*yaml.Node
		if nic.UsesDHCP() {
			subnets = append(subnets, mapping("type", "dhcp4"))
		}
		for _, prefix := range nic.addresses {
			kind := "static"
			if prefix.Addr().Is6() {
				kind = "static6"
			}
			subnets = append(subnets, mapping("type", kind, "address", prefix.String(), "gateway", nic.gateway(prefix.Addr().Is6())))
		}
		if nic.IPv6 != "" {
			subnets = append(subnets, mapping("type", map[string]string{"dhcp": "dhcp6", "slaac": "ipv6_slaac"}[nic.IPv6]))
		}
		if len(subnets) > 0 {
			merge(subnets[0], mapping("dns_nameservers", texts(nic.DNS), "dns_search", nic.Search))
		}
		config = append(config, mapping("type", "physical", "name", nic.Interface, "mac_address", nic.MAC, "subnets", subnets))
	}
	if servers, search := allDNS(r.m.Node); len(servers) > 0 {
		config = append(config, mapping("type", "nameserver", "address", servers, "search", search))
	}
	return encode("", mapping("version", 1, "config", config))
}

func checkNetworkConfig(text string) error {
	doc, err := parseMapping(text)
	if err != nil || strings.TrimSpace(text) == "" {
		return err
	}
	doc = cmp.Or(get(doc, "network"), doc)
	if version := value(doc, "version"); version != "1" && version != "2" && value(doc, "config") != "disabled" {
		return spec.Fault{Line: max(doc.Line, 1), Problem: "it is not a network-config that cloud-init knows", Remedy: "give `version: 1` or `version: 2`"}
	}
	return nil
}

// nic is a NIC as the guest gets it: with its allocation, and its defaults filled in.
type nic struct {
	spec.Network
	addresses []netip.Prefix
}

func nicOf(m spec.Member, i int) nic {
	n := nic{Network: m.Networks[i]}
	n.Interface = cmp.Or(n.Interface, fmt.Sprintf("eth%d", i))
	if i < len(m.NICs) {
		n.MAC, n.addresses = cmp.Or(m.NICs[i].MAC, n.MAC), m.NICs[i].Addresses
	}
	n.MAC = strings.ToLower(n.MAC) // cloud-init compares it as text with the kernel's
	if len(n.DNS) == 0 {
		n.DNS = m.CloudInit.DNS
	}
	if len(n.Search) == 0 {
		n.Search = m.CloudInit.Search
	}
	return n
}

func (n nic) gateway(v6 bool) string {
	for _, pool := range n.Pools() {
		if pool.Gateway.IsValid() && pool.Gateway.Is6() == v6 {
			return pool.Gateway.String()
		}
	}
	return ""
}

// allDNS lists the name servers and search domains of every NIC, each once.
func allDNS(n *spec.Node) (servers, search []string) {
	if len(n.Networks) == 0 {
		return texts(n.CloudInit.DNS), n.CloudInit.Search
	}
	for i := range n.Networks {
		nic := nicOf(spec.Member{Node: n}, i)
		servers, search = union(servers, texts(nic.DNS)), union(search, nic.Search)
	}
	return servers, search
}

func union(all, more []string) []string {
	for _, item := range more {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}

func texts[T fmt.Stringer](values []T) []string {
	var all []string
	for _, v := range values {
		all = append(all, v.String())
	}
	return all
}
