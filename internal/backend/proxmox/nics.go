package proxmox

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func netKey(i int) string { return "net" + strconv.Itoa(i) }

// plugged is Live where the VM can gain a device of this kind while it runs.
func plugged(config api.Config, kind string) backend.Class {
	hotplug := cmp.Or(config["hotplug"], "1")
	if hotplug == "1" || slices.Contains(strings.Split(hotplug, ","), kind) {
		return backend.Live
	}
	return backend.Restart
}

func (c *comparison) nics() {
	for i, want := range c.n.Networks {
		c.nic(i, want)
	}
	// A NIC that we added and the list no longer has goes. One that came with the template stays.
	for i := len(c.n.Networks); c.n.Networks != nil && i < len(c.t.Mark.NICs); i++ {
		c.add(fmt.Sprintf("networks[%d]", i), c.config.Props(netKey(i)).Get("bridge"), "", backend.Restart, func(d *draft) { delete(d.config, netKey(i)) })
	}
}

func (c *comparison) nic(i int, want spec.Network) {
	key, field, props := netKey(i), fmt.Sprintf("networks[%d]", i), c.config.Props(netKey(i))
	set := func(name, value string) edit {
		return func(d *draft) { d.setProps(key, d.config.Props(key).With(name, value)) }
	}
	identity := func(model, mac string) edit {
		return func(d *draft) {
			old := d.config.Props(key)
			oldModel, oldMAC := nicOf(old)
			rest := old.With("", "").With("model", "").With("macaddr", "").With(oldModel, "")
			d.setProps(key, append(api.Props{{Key: cmp.Or(model, oldModel, "virtio"), Value: strings.ToUpper(cmp.Or(mac, oldMAC))}}, rest...))
		}
	}
	first := len(c.diffs)
	model, mac := nicOf(props)
	c.add(field+".mac", mac, c.t.Mark.NICs[i].MAC, backend.Restart, identity("", c.t.Mark.NICs[i].MAC))
	c.add(field+".model", model, cmp.Or(want.Model, model), backend.Restart, identity(want.Model, ""))
	c.add(field+".bridge", props.Get("bridge"), cmp.Or(want.Bridge, props.Get("bridge")), backend.Live, set("bridge", want.Bridge))
	c.add(field+".mtu", props.Get("mtu"), cmp.Or(number(want.MTU), props.Get("mtu")), backend.Restart, set("mtu", number(want.MTU)))
	c.flag(field+".firewall", api.IsTrue(props.Get("firewall")), want.Firewall, backend.Live, set("firewall", digit(want.Firewall)))
	if want.VLAN != nil {
		c.add(field+".vlan", props.Get("tag"), number(*want.VLAN), backend.Live, set("tag", number(*want.VLAN)))
	}
	if len(props) > 0 {
		return
	}
	// A new NIC is one change: its parts are no use apart.
	parts := slices.Clone(c.diffs[first:])
	if c.diffs = c.diffs[:first]; want.Bridge == "" {
		c.refuse(field+".bridge", "no NIC", "a NIC", "name its bridge")
		return
	}
	c.add(field, "", want.Bridge, plugged(c.config, "network"), func(d *draft) { applyAll(d, parts) })
}

// applyAll runs the edits of the differences that have one.
func applyAll(d *draft, diffs []backend.Diff) {
	for _, diff := range diffs {
		if e, ok := diff.Data.(edit); ok {
			e(d)
		}
	}
}
