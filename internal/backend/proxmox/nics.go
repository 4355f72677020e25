package proxmox

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// pluggable are the options of a NIC that a running VM takes.
var pluggable = regexp.MustCompile(`^link_down$`)

func (c *comparison) nicSettings(want spec.Network) []property {
	// A VM's firewall filters only the NICs that are behind it.
	firewall := want.Firewall
	if firewall == nil && c.Node.Proxmox.Firewall != nil {
		firewall = new(true)
	}
	declared := slices.Concat(
		textProperty("bridge", "bridge", want.Bridge, true),
		textProperty("mtu", "mtu", number(want.MTU), false),
		flagProperty("firewall", firewall, "0", "1", "0", true),
		freeProperties(want.Options, pluggable),
	)
	// For these, zero or an empty list takes the property off.
	if want.VLAN != nil {
		declared = append(declared, property{field: "vlan", key: "tag", want: number(*want.VLAN), show: asWritten, live: true})
	}
	if want.Trunks != nil {
		declared = append(declared, property{field: "trunks", key: "trunks", want: strings.Join(want.Trunks, ";"), show: asWritten, live: true})
	}
	if want.Queues != nil {
		declared = append(declared, property{field: "queues", key: "queues", want: number(*want.Queues), show: plainNumber})
	}
	if want.Rate != nil {
		declared = append(declared, property{field: "rate", key: "rate", want: plainNumber(want.Rate.String()), show: plainNumber, live: true})
	}
	return declared
}

// plainNumber spells a number one way, and is "" for zero.
func plainNumber(text string) string {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n == 0 {
		return ""
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}

// AddNIC is one change, as a NIC's parts are no use apart.
func (c *comparison) AddNIC(position int, want spec.Network, mac string) change {
	if want.Bridge == "" {
		return compare.Refusal[*draft]("name its bridge")
	}
	return c.hotPlug("network", func(d *draft) {
		d.setCard(position, want.Model, mac)
		for _, p := range c.nicSettings(want) {
			d.setProp(netKey(position), p.key, p.want)
		}
	})
}

// RemoveNIC deletes the option.
func (c *comparison) RemoveNIC(position int) func(*draft) { return setting(netKey(position), "") }

// SetMAC keeps the card's model.
func (c *comparison) SetMAC(position int, mac string) func(*draft) {
	return func(d *draft) { d.setCard(position, "", mac) }
}

// CompareNIC compares a card's model and properties.
func (c *comparison) CompareNIC(field string, position int, want spec.Network) {
	model, _ := c.config.Props(netKey(position)).Card()
	c.Text(field+".model", model, want.Model, compare.Restart(func(d *draft) { d.setCard(position, want.Model, "") }))
	c.compareProperties(field, netKey(position), c.nicSettings(want))
}

// setCard changes a NIC's model or MAC, which Proxmox writes as one property. What is "" stays.
func (d *draft) setCard(position int, model, mac string) {
	old := d.config.Props(netKey(position))
	oldModel, oldMAC := old.Card()
	card := api.Prop{Key: cmp.Or(model, oldModel, "virtio"), Value: strings.ToUpper(cmp.Or(mac, oldMAC))}
	rest := old.With("", "").With("model", "").With("macaddr", "").With(oldModel, "")
	d.setProps(netKey(position), append(api.Props{card}, rest...))
}
