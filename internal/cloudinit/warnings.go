package cloudinit

import (
	"fmt"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Warnings lists what is valid in the nodes' input, but likely a mistake. Each is given once.
func Warnings(nodes []*spec.Node) []string {
	var found spec.Faults
	for _, n := range nodes {
		found.Join(gatewayWarnings(n)...)
	}
	var warnings []string
	for _, warning := range found {
		warnings = append(warnings, warning.Error())
	}
	return slices.Compact(warnings)
}

// gatewayWarnings names each gateway outside a declared subnet. Beside a bare address, such as
// the /32 of a rented server, that is the usual thing.
func gatewayWarnings(n *spec.Node) spec.Faults {
	var found spec.Faults
	for i, nic := range n.Networks {
		for _, pool := range nic.Pools() {
			declared := nic.Subnet
			if pool.Suffix == "6" {
				declared = nic.Subnet6
			}
			if declared.IsValid() && pool.OffSubnet(pool.Gateway) {
				found.Add(n.Path(fmt.Sprintf("networks[%d].gateway%s", i, pool.Suffix)),
					fmt.Sprintf("%s is outside the subnet %s", pool.Gateway, pool.Subnet),
					"the guest will look for it directly on the link")
			}
		}
	}
	return found
}
