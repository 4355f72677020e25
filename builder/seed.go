package builder

import (
	"net/netip"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// seed renders a guest's seed with the code that renders a node's, so that a verified
// template has been shown to take what deployments will give it. script, if any, runs at first boot.
func (r *run) seed(vm backend.Instance, hostname, user, key, script string) (spec.Seed, error) {
	network, nic := spec.Network{}, spec.NIC{MAC: vm.MAC}
	if r.address.IsValid() {
		nic.Addresses = []netip.Prefix{r.address}
		address := spec.Address{Addr: r.address.Addr(), Bits: r.address.Bits()}
		gateway, _ := netip.ParseAddr(r.BuildGateway) // it is valid, or not given
		if address.Addr.Is4() {
			network.Address, network.Gateway = address, gateway
		} else {
			network.Address6 = address
			network.Gateway6 = gateway
			network.DHCP = new(false)
		}
	}
	for _, server := range r.BuildDNS {
		network.DNS = append(network.DNS, netip.MustParseAddr(server))
	}
	node := &spec.Node{Name: hostname, Deployment: &spec.Deployment{Name: r.Name}}
	node.Networks = []spec.Network{network}
	node.CloudInit = spec.CloudInit{User: user, SSHKeys: []string{key}}
	if script != "" {
		node.CloudInit.Files = []spec.File{{Path: "/run/drover-build.sh", Content: script, Permissions: "0600"}}
		node.CloudInit.Commands = []string{"sh /run/drover-build.sh"}
	}
	member := spec.Member{Node: node, Allocation: spec.Allocation{NICs: []spec.NIC{nic}}}
	return cloudinit.NewRenderer([]spec.Member{member}).Render(member, cloudinit.Options{Quirks: r.mark.Quirks, Salt: r.mark.Build + vm.ID})
}
