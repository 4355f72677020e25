package proxmox

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	pve "github.com/luthermonson/go-proxmox"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// nativeFields are the cloud-init values that Proxmox's own fields can carry.
var nativeFields = []string{"user", "ssh_keys", "password", "upgrade", "dns", "search"}

var (
	interfaceField = regexp.MustCompile(`^networks\[\d+\]\.interface$`)
	listIndex      = regexp.MustCompile(`\[\d+\].*`)
)

func nativeRefusals(n *spec.Node) (faults spec.Faults) {
	for _, field := range n.Declared() {
		name, isValue := strings.CutPrefix(field, "cloud_init.")
		if isValue {
			field = listIndex.ReplaceAllString(field, "")
		}
		if isValue && !slices.Contains(nativeFields, name) || interfaceField.MatchString(field) || field == "fqdn" && n.FQDN != n.VMName {
			faults.Add(n.Path(field), "the native seed cannot carry it", "use `seed: disk`, or drop it")
		}
	}
	return faults
}

// nativeSeed fills in Proxmox's own cloud-init fields.
func nativeSeed(t *backend.Target, d *draft) {
	ci := t.Node.CloudInit
	set := func(key, value string) {
		if value != "" {
			d.config[key] = value
		}
	}
	set("ciuser", ci.User)
	set("ciupgrade", digit(ci.Upgrade)) // Proxmox upgrades unless told not to
	if ci.Password != "" {
		set("cipassword", cloudinit.HashPassword(ci.Password, t.Mark.Salt))
	}
	if len(ci.SSHKeys) > 0 {
		set("sshkeys", pve.EncodeSSHKeys(ci.SSHKeys...))
	}
	var dns, search []string
	add := func(servers []netip.Addr, domains []string) {
		for _, server := range servers {
			if !slices.Contains(dns, server.String()) {
				dns = append(dns, server.String())
			}
		}
		search = append(search, slices.DeleteFunc(slices.Clone(domains), func(s string) bool { return slices.Contains(search, s) })...)
	}
	if len(t.Node.Networks) == 0 {
		set("ipconfig0", "ip=dhcp")
	}
	for i, nic := range t.Node.Networks {
		add(nic.DNS, nic.Search)
		if props := ipConfig(nic, t.Mark.NICs[i]); len(props) > 0 {
			d.setProps(fmt.Sprint("ipconfig", i), props)
		}
	}
	add(ci.DNS, ci.Search)
	set("nameserver", strings.Join(dns, " "))
	set("searchdomain", strings.Join(search, " "))
}

func ipConfig(nic spec.Network, given spec.NIC) api.Props {
	props := api.Props{}.With("ip6", map[string]string{"dhcp": "dhcp", "slaac": "auto"}[nic.IPv6])
	if nic.UsesDHCP() {
		props = props.With("ip", "dhcp")
	}
	for i, pool := range nic.Pools() {
		family := ""
		if pool.Subnet.Addr().Is6() {
			family = "6"
		}
		if i < len(given.Addresses) {
			props = props.With("ip"+family, given.Addresses[i].String())
		}
		if pool.Gateway.IsValid() {
			props = props.With("gw"+family, pool.Gateway.String())
		}
	}
	return props
}
