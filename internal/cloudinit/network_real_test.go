//go:build e2e

package cloudinit

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// addressModes gives each way to address a NIC, and a pattern for each thing that the guest must get.
var addressModes = map[string][]string{
	"dhcp: true": {`(?i)inet dhcp|dhcp4: true|DHCP=(ipv4|yes)|method=auto|BOOTPROTO=dhcp`},
	"subnet: 192.0.2.0/24, gateway: 192.0.2.1":             {`192\.0\.2\.10\b`, `192\.0\.2\.1\b`},
	"address: 203.0.113.0/31, gateway: 198.51.100.1":       {`198\.51\.100\.1(/32|\nGATEWAY\d=0)`},
	`subnet6: "2001:db8::/64", gateway6: "2001:db8::1"`:    {`2001:db8::a\b`, `2001:db8::1\b`},
	`subnet: "2001:db8::/64", gateway: "2001:db8:1::1"`:    {`2001:db8::a\b`, `2001:db8:1::1/128`},
	"subnet: 192.0.2.0/24, gateway: 192.0.2.1, ipv6: dhcp": {`192\.0\.2\.1\b`},
	"ipv6: dhcp": {`inet6 dhcp|dhcp6: true|DHCP=yes|\[ipv6\]\nmethod=auto|DHCPV6C=yes`},
	"subnet: 192.0.2.0/24, gateway: 192.0.2.1, ipv6: slaac":   {`192\.0\.2\.1\b`},
	"ipv6: slaac, routes: [{to: 'fd00::/8', via: 'fe80::1'}]": {`fd00::/8`, `fe80::1`},
}

// nicOptions are tried with each mode. Those with an IPv4 address need the NIC to have one too.
var nicOptions = map[string][]string{
	"":                  nil,
	"dns: [192.0.2.53]": {`192\.0\.2\.53`},
	"dns: [192.0.2.53], search: example.com.": {`example\.com\b`},
	"model: e1000, mtu: 1400":                 {`(?i)mtu\w*[ :=]+1400`},
	"metric: 77":                              {`(?i)metric\d*[ :=]+77`},
	"interface: lan0":                         {`lan0`},
	"routes: [{to: 10.1.0.0/16, via: 192.0.2.7, metric: 55}, {to: 10.2.0.0/16}]": {`10\.1\.0\.0`, `192\.0\.2\.7`, `[ =,]55\b`, `10\.2\.0\.0`},
}

func (g guestRoot) keepsEachOptionOnEachRenderer(t *testing.T) {
	t.Run("for any image", func(t *testing.T) { g.keepsEachOption(t, Options{}, "") })
	t.Run("for Alpine", func(t *testing.T) { g.keepsEachOption(t, Options{Quirks: spec.Quirks{ResolvConf: true}}, "eni") })
}

// keepsEachOption looks at one renderer, or with "" at all.
func (g guestRoot) keepsEachOption(t *testing.T, options Options, only string) {
	var nics, configs, bootCommands []string
	var wants [][]string
	for mode, ofMode := range addressModes {
		for option, ofOption := range nicOptions {
			hasNoIPv4 := strings.HasPrefix(mode, `subnet: "2001`)
			isSecondList := strings.HasPrefix(option, "routes") && strings.Contains(mode, "routes")
			if isSecondList || (hasNoIPv4 && strings.Contains(option, "192.0.2.")) {
				continue
			}
			nic := strings.TrimSuffix(mode+", "+option, ", ")
			seed := render(t, options, "count: 1\nnetworks: [{"+nic+"}]")
			nics = append(nics, nic)
			configs = append(configs, string(seed.NetworkConfig))
			bootCommands = append(bootCommands, string(seed.UserData))
			wants = append(wants, slices.Concat(ofMode, ofOption))
		}
	}
	var outputs []map[string]string
	g.python(t, "convert.py", configs, &outputs)
	for i, nic := range nics {
		for renderer, written := range outputs[i] {
			if only != "" && renderer != only {
				continue
			}
			if renderer == "network-manager" && strings.Contains(bootCommands[i], "nmcli") {
				written += bootCommands[i]
			}
			for _, want := range wants[i] {
				if !regexp.MustCompile(want).MatchString(written) {
					t.Errorf("%s lost %s of {%s}:\n%s", renderer, want, nic, written)
				}
			}
		}
	}
}
