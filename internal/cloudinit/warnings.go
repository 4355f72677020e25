package cloudinit

import (
	"fmt"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Warnings lists what is valid in the nodes' input, but likely a mistake. Each is given once.
func Warnings(nodes []*spec.Node) []string {
	inPayload, inDocument := memo(repeatedInPayload), memo(repeatedInDocument)
	var found spec.Faults
	for _, n := range nodes {
		repeated := func(s source, find func(string) []spec.Fault) {
			for _, key := range find(s.text) {
				found.Join(at(n.Path(s.field), key))
			}
		}
		sources := sourcesOf(n)
		if !n.CloudInit.Raw() {
			repeated(sources.user, inPayload)
			repeated(sources.vendor, inPayload)
		}
		repeated(sources.meta, inDocument)
		repeated(sources.network, inDocument)
		found.Join(gatewayWarnings(n)...)
		found.Join(mtuWarnings(n)...)
	}
	var warnings []string
	for _, warning := range found {
		warnings = append(warnings, warning.Error())
	}
	return warnings
}

// repeatedInPayload finds nothing in text that cannot be read, such as most templates.
func repeatedInPayload(text string) []spec.Fault {
	p, err := parsePayload(clean(text))
	if err != nil {
		return nil
	}
	return p.repeated
}

func repeatedInDocument(text string) []spec.Fault {
	doc, _ := parseDocument(clean(text)) // Check reports the error
	return doc.repeated
}

func mtuWarnings(n *spec.Node) spec.Faults {
	var found spec.Faults
	for i, nic := range n.Networks {
		if nic.MTU == 1 && nic.Model != "" && nic.Model != "virtio" {
			found.Add(n.Path(fmt.Sprintf("networks[%d].mtu", i)), "only a virtio NIC can learn the bridge's MTU", "give the number itself")
		}
	}
	return found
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
