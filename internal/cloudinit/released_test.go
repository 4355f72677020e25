package cloudinit

import "testing"

// The digests are those that the first release gives for these inputs.
func TestInputsOfTheFirstReleaseKeepTheirDigests(t *testing.T) {
	for _, c := range []struct{ settings, digest string }{
		{"", "2a1e7d8006270f6e"},
		{"disks: [{name: data, size: 1, keep: true}]", "2a1e7d8006270f6e"},
		{`cloud_init: {user: admin, password: "!", users: [{name: app, groups: [app], password: "*"}]}`, "d627bd9d1db2e740"},
		{`cloud_init: {password: "$6$salt$0123456789012345678901234567890123456789", upgrade: true, timezone: UTC, ntp: [a], dns: [192.0.2.53], search: example.com}`, "86db3b29c603e5f4"},
		{"networks: [{subnet: 192.0.2.0/24, gateway: 192.0.2.1}, {subnet: 198.51.100.0/24, gateway: 198.51.100.1, model: e1000, mtu: 1400}]", "ba4798df0cc5550f"},
		{`networks: [{dns: [192.0.2.53], search: example.com, ipv6: slaac, interface: lan0}, {dhcp: false, subnet6: "2001:db8::/64", gateway6: "fe80::1"}]`, "9440326f77448a2a"},
		{`cloud_init: {vendor_data: "#cloud-config\npassword: a", meta_data_template: "a: ${vars.secret}${node.name}", network_config: "version: 2", vars: {secret: b}}`, "4962ed311ea59385"},
		{`cloud_init: {files: [{path: /a, content: "a\n", owner: ops, append: true, defer: true}], user_data: "## template: jinja\n#cloud-config\n"}`, "27ed4492ade6264b"},
	} {
		if got := Digest(members(t, c.settings)[0], "salt"); got != c.digest {
			t.Errorf("%s: got %s: each such node would be out of date", c.settings, got)
		}
	}
}
