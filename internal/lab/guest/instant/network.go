package instant

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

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
		Match     struct{ MACAddress string }
		DHCP4     bool
		Addresses []string
	}
}

// addresses returns each NIC's addresses. Without a config, cloud-init runs DHCP on the first.
func addresses(document string, nics []guest.NIC, leases *guest.Leases) [][]netip.Prefix {
	var config networkConfig
	_ = yaml.Unmarshal([]byte(document), &config)
	config = *cmp.Or(config.Network, &config)
	all := make([][]netip.Prefix, len(nics))
	for i, nic := range nics {
		is := func(mac, name string) bool {
			return strings.EqualFold(mac, nic.MAC) || mac == "" && name == fmt.Sprint("eth", i)
		}
		dhcp := i == 0 && len(config.Config)+len(config.Ethernets) == 0
		var static []string
		for _, entry := range config.Config {
			if entry.Type != "physical" || !is(entry.MAC, entry.Name) {
				continue
			}
			for _, subnet := range entry.Subnets {
				dhcp = dhcp || subnet.Type == "dhcp" || subnet.Type == "dhcp4"
				static = append(static, withPrefix(subnet.Address, subnet.Netmask))
			}
		}
		for name, entry := range config.Ethernets {
			if is(entry.Match.MACAddress, name) {
				dhcp, static = entry.DHCP4, entry.Addresses
			}
		}
		if dhcp && !nic.Down {
			all[i] = append(all[i], netip.PrefixFrom(leases.For(nic.MAC), guest.DHCPRouter.Bits()))
		}
		for _, address := range static {
			if prefix, err := netip.ParsePrefix(address); err == nil {
				all[i] = append(all[i], prefix)
			}
		}
	}
	return all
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
		mac, _ := net.ParseMAC(nic.MAC)
		local := netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
		prefixes := append(append([]netip.Prefix{}, m.addresses[i]...), netip.PrefixFrom(local, 64))
		list = append(list, describe(fmt.Sprint("eth", i), mac.String(), prefixes...))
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
