package compare

import (
	"cmp"
	"fmt"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// NICChanges are a platform's ways to change the NICs of a VM, each at its position in `networks`.
type NICChanges[D any] interface {
	// AddNIC makes a card with all its declared options.
	AddNIC(position int, want spec.Network, mac string) Change[D]
	RemoveNIC(position int) func(D)
	SetMAC(position int, mac string) func(D)
	// CompareNIC compares the other options of a card that exists. field is "networks[N]".
	CompareNIC(field string, position int, want spec.Network)
}

// NICs compares `networks`. Each card gets the MAC in the mark, as that is the one that the guest's seed names.
// A card goes only if Drover gave it to the node: one that was added by hand stays.
func (c *Comparison[D]) NICs(platform NICChanges[D]) {
	c.compared = append(c.compared, "networks[].bridge", "networks[].mac")
	for i, want := range c.Node.Networks {
		field := fmt.Sprintf("networks[%d]", i)
		mac := ""
		if i < len(c.Mark.NICs) {
			mac = c.Mark.NICs[i].MAC
		}
		if i >= len(c.VM.NICs) || c.VM.NICs[i].Name == "" {
			c.Value(field, "", cmp.Or(want.Bridge, "a NIC"), platform.AddNIC(i, want, mac))
			continue
		}
		c.Text(field+".mac", c.VM.NICs[i].MAC, mac, Restart(platform.SetMAC(i, mac)))
		platform.CompareNIC(field, i, want)
	}
	if c.Node.Networks == nil || c.Machine == nil || c.Machine.Mark == nil {
		return
	}
	given := c.Machine.Mark.NICs
	// The last goes first, so that the positions of the others hold.
	for i := min(len(given), len(c.VM.NICs)) - 1; i >= len(c.Node.Networks); i-- {
		have := c.VM.NICs[i]
		if have.Name != "" && !have.Inherited && have.MAC == given[i].MAC {
			c.Value(fmt.Sprintf("networks[%d]", i), have.Name, "", Restart(platform.RemoveNIC(i)))
		}
	}
}
