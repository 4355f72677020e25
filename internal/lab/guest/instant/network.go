package instant

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

// networkConfig holds what decides addresses, in versions 1 and 2 of the format.
type networkConfig struct {
	Network *networkConfig
	Config  []struct {
		Type, Name string
		MAC        string `yaml:"mac_address"`
		Subnets    []struct{ Type, Address, Netmask string }
	}
	Ethernets map[string]struct {
		Match        struct{ MACAddress string }
		DHCP4, DHCP6 bool
		AcceptRA     bool `yaml:"accept-ra"`
		Addresses    []string
	}
}

// nicSetup is what the network config asks of a NIC.
type nicSetup struct {
	dhcp4  bool
	auto6  bool // by SLAAC or DHCPv6
	static []string
}

// readNetworkConfig returns each NIC's setup. Without a config, cloud-init runs DHCP on the first.
func readNetworkConfig(document string, nics []guest.NIC) []nicSetup {
	var config networkConfig
	_ = yaml.Unmarshal([]byte(document), &config)
	config = *cmp.Or(config.Network, &config)
	all := make([]nicSetup, len(nics))
	for i, nic := range nics {
		matches := func(mac, name string) bool {
			if mac == "" {
				return name == fmt.Sprint("eth", i)
			}
			return strings.EqualFold(mac, nic.MAC)
		}
		setup := &all[i]
		setup.dhcp4 = i == 0 && len(config.Config)+len(config.Ethernets) == 0
		for _, entry := range config.Config {
			if entry.Type != "physical" || !matches(entry.MAC, entry.Name) {
				continue
			}
			for _, subnet := range entry.Subnets {
				setup.dhcp4 = setup.dhcp4 || subnet.Type == "dhcp" || subnet.Type == "dhcp4"
				setup.auto6 = setup.auto6 || subnet.Type == "dhcp6" || strings.HasPrefix(subnet.Type, "ipv6_")
				setup.static = append(setup.static, withPrefix(subnet.Address, subnet.Netmask))
			}
		}
		for name, entry := range config.Ethernets {
			if matches(entry.Match.MACAddress, name) {
				*setup = nicSetup{dhcp4: entry.DHCP4, auto6: entry.DHCP6 || entry.AcceptRA, static: entry.Addresses}
			}
		}
	}
	return all
}

// addressesOf lists the addresses that a NIC has by now.
func (m *machine) addressesOf(nic guest.NIC, setup nicSetup) []netip.Prefix {
	var all []netip.Prefix
	b := m.behaviour()
	leased := !b.NoLease && time.Since(m.started) >= b.LeaseAfter
	if setup.dhcp4 && leased && !nic.Down {
		all = append(all, netip.PrefixFrom(m.driver.leases.For(nic.MAC), guest.DHCPRouter.Bits()))
	}
	for _, address := range setup.static {
		if prefix, err := netip.ParsePrefix(address); err == nil {
			all = append(all, prefix)
		}
	}
	if (setup.auto6 || b.SLAAC) && !nic.Down {
		all = append(all, fromMAC(guest.SLAACPrefix, nic.MAC))
	}
	return append(all, fromMAC(netip.MustParsePrefix("fe80::/64"), nic.MAC))
}

// fromMAC makes the EUI-64 address of a NIC in a network.
func fromMAC(network netip.Prefix, text string) netip.Prefix {
	mac, _ := net.ParseMAC(text)
	address := network.Addr().As16()
	copy(address[8:], []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	return netip.PrefixFrom(netip.AddrFrom16(address), network.Bits())
}

func withPrefix(address, netmask string) string {
	if strings.Contains(address, "/") {
		return address
	}
	if mask := net.ParseIP(netmask).To4(); mask != nil {
		bits, _ := net.IPMask(mask).Size()
		netmask = strconv.Itoa(bits)
	}
	return address + "/" + netmask
}

// interfaces answers guest-network-get-interfaces.
func (m *machine) interfaces() []any {
	list := []any{describe("lo", "00:00:00:00:00:00", netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128"))}
	for i, nic := range m.spec.NICs {
		list = append(list, describe(fmt.Sprint("eth", i), strings.ToLower(nic.MAC), m.addressesOf(nic, m.addresses[i])...))
	}
	return list
}

func describe(name, mac string, prefixes ...netip.Prefix) map[string]any {
	var list []any
	for _, prefix := range prefixes {
		family := "ipv6"
		if prefix.Addr().Is4() {
			family = "ipv4"
		}
		list = append(list, map[string]any{"ip-address": prefix.Addr().String(), "ip-address-type": family, "prefix": prefix.Bits()})
	}
	statistics := map[string]int{}
	for _, counter := range []string{"bytes", "packets", "errs", "dropped"} {
		statistics["rx-"+counter], statistics["tx-"+counter] = 0, 0
	}
	return map[string]any{"name": name, "hardware-address": mac, "ip-addresses": list, "statistics": statistics}
}
