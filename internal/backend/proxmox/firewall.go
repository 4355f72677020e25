package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// ruleOwnerMark starts the comment of each firewall rule that is Drover's. The others were added by hand, and stay.
const ruleOwnerMark = "drover"

// firewallState is a VM's firewall.
type firewallState struct {
	options api.Config
	rules   []firewallRule
	// filters holds the addresses of each ipfilter-netN set.
	filters map[string][]string
}

// firewallRule is a rule's fields, as Proxmox lists and takes them.
type firewallRule api.Config

func (r *firewallRule) UnmarshalJSON(text []byte) error { return (*api.Config)(r).UnmarshalJSON(text) }

var ruleFields = []string{"type", "action", "macro", "proto", "dport", "sport", "source", "dest", "iface", "log", "comment"}

func (r firewallRule) String() string {
	var parts []string
	for _, field := range ruleFields {
		if r[field] != "" {
			parts = append(parts, field+"="+strings.ToLower(r[field]))
		}
	}
	return strings.Join(parts, " ")
}

func (r firewallRule) enabled() bool { return api.IsTrue(r["enable"]) }

func (r firewallRule) isOurs() bool {
	return r["comment"] == ruleOwnerMark || strings.HasPrefix(r["comment"], ruleOwnerMark+": ")
}

func wantedRules(f *spec.Firewall) []firewallRule {
	var rules []firewallRule
	for _, group := range f.Groups {
		rules = append(rules, firewallRule{"type": "group", "action": group, "comment": ruleOwnerMark})
	}
	for _, r := range f.Rules {
		rules = append(rules, firewallRule{
			"type": cmp.Or(r.Type, "in"), "action": strings.ToUpper(cmp.Or(r.Action, "accept")), "macro": r.Macro, "proto": strings.ToLower(r.Proto),
			"dport": strings.Join(r.DPort, ","), "sport": strings.Join(r.SPort, ","), "source": strings.Join(r.Source, ","), "dest": strings.Join(r.Dest, ","),
			"iface": r.Iface, "log": r.Log, "comment": strings.TrimSuffix(ruleOwnerMark+": "+r.Comment, ": "),
		})
	}
	return rules
}

func describeRules(rules []firewallRule, areWanted bool) string {
	var lines []string
	for _, r := range rules {
		switch {
		case areWanted || (r.isOurs() && r.enabled()):
			lines = append(lines, r.String())
		case r.isOurs():
			lines = append(lines, r.String()+" (off)")
		}
	}
	return strings.Join(lines, "; ")
}

func filterName(position int) string { return "ipfilter-" + netKey(position) }

func (b *Backend) readFirewall(ctx context.Context, vm api.VM) (*firewallState, error) {
	state := &firewallState{filters: map[string][]string{}}
	var sets []struct{ Name string }
	err := errors.Join(
		b.api.Get(ctx, vm.Path("firewall", "options"), nil, &state.options),
		b.api.Get(ctx, vm.Path("firewall", "rules"), nil, &state.rules),
		b.api.Get(ctx, vm.Path("firewall", "ipset"), nil, &sets),
	)
	for _, set := range sets {
		if err == nil && strings.HasPrefix(set.Name, "ipfilter-net") {
			state.filters[set.Name], err = b.readFilter(ctx, vm, set.Name)
		}
	}
	return state, failed("read the firewall of", vm, err)
}

func (b *Backend) readFilter(ctx context.Context, vm api.VM, name string) ([]string, error) {
	var entries []struct{ CIDR string }
	err := b.api.Get(ctx, vm.Path("firewall", "ipset", name), nil, &entries)
	addresses := []string{}
	for _, entry := range entries {
		addresses = append(addresses, entry.CIDR)
	}
	return compare.Sorted(addresses), err
}

// firewallSettings compares `proxmox.firewall`. Its jobs run before the write that puts the NICs behind the firewall.
func (c *comparison) firewallSettings() {
	want := c.Node.Proxmox.Firewall
	if want == nil {
		return
	}
	have := cmp.Or(c.firewall, &firewallState{})
	before := func(run func(context.Context, api.VM) error) change {
		return compare.Live(func(d *draft) { d.before = append(d.before, job{"", "VM.Config.Network", run}) })
	}
	if want.IPFilter != nil {
		filters := c.wantedFilters()
		// A clone has its template's sets, which are not known here, so a new node always gets its own.
		c.Value("proxmox.firewall.ip_filter", describeFilters(have.filters, c.firewall == nil), describeFilters(filters, false),
			before(func(ctx context.Context, vm api.VM) error { return c.backend.setFilters(ctx, vm, filters) }))
	}
	rules := wantedRules(want)
	options := api.Params{"enable": "1"}
	for key, policy := range map[string]string{"policy_in": want.PolicyIn, "policy_out": want.PolicyOut} {
		if policy != "" {
			options[key] = strings.ToUpper(policy)
		}
	}
	// The rules and the options are changed by one job, as the order between them matters.
	converge := before(func(ctx context.Context, vm api.VM) error { return c.backend.setRules(ctx, vm, rules, options) })
	c.Value("proxmox.firewall", strconv.FormatBool(have.options.Bool("enable")), "true", converge)
	c.Text("proxmox.firewall.policy_in", strings.ToLower(have.options["policy_in"]), want.PolicyIn, converge)
	c.Text("proxmox.firewall.policy_out", strings.ToLower(have.options["policy_out"]), want.PolicyOut, converge)
	c.Value("proxmox.firewall.rules", describeRules(have.rules, false), describeRules(rules, true), converge)
	if len(c.Node.Networks) == 0 {
		for _, key := range c.config.Keys("net") {
			c.compareProperties("proxmox.firewall."+key, key, flagProperty("firewall", new(true), "0", "1", "0", true))
		}
	}
}

// wantedFilters pins each NIC to the addresses that its guest has, which are those in the mark.
func (c *comparison) wantedFilters() map[string][]string {
	filters := map[string][]string{}
	for i, nic := range c.Mark.NICs {
		var addresses []string
		for _, address := range nic.Addresses {
			addresses = append(addresses, address.Addr().String())
		}
		if len(addresses) > 0 && spec.On(c.Node.Proxmox.Firewall.IPFilter) {
			filters[filterName(i)] = compare.Sorted(addresses)
		}
	}
	return filters
}

func describeFilters(filters map[string][]string, unknown bool) string {
	if unknown {
		return "the template's"
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(filters)) {
		parts = append(parts, strings.TrimPrefix(name, "ipfilter-")+" "+strings.Join(filters[name], " "))
	}
	return strings.Join(parts, ", ")
}

// firewall looks at the datacenter's side of a node's firewall. Proxmox accepts a rule for a group that does not exist.
func (c *checker) firewall(ctx context.Context, n *spec.Node) {
	want := n.Proxmox.Firewall
	if want == nil {
		return
	}
	if c.isFirstTime("datacenter firewall") {
		var options api.Config
		err := c.api.Get(ctx, "/cluster/firewall/options", nil, &options)
		if err == nil && !options.Bool("enable") {
			c.warnings.Add("the datacenter's firewall is off, so proxmox.firewall filters nothing until you turn that on")
		} else if api.IsForbidden(err) {
			c.warnings.Add("proxmox.firewall filters only while the datacenter's firewall is on; without Sys.Audit on / Drover cannot check that")
		}
	}
	if len(want.Groups) == 0 || !c.isFirstTime(fmt.Sprint("groups ", want.Groups)) {
		return
	}
	var groups []struct{ Group string }
	if err := c.api.Get(ctx, "/cluster/firewall/groups", nil, &groups); err != nil {
		c.faults.Add(n.Path("proxmox.firewall.groups"), err.Error(), "")
		return
	}
	var known []string
	for _, group := range groups {
		known = append(known, group.Group)
	}
	for _, name := range want.Groups {
		if !slices.Contains(known, strings.ToLower(name)) && !slices.Contains(known, name) {
			c.faults.Add(n.Path("proxmox.firewall.groups"), fmt.Sprintf("the datacenter has no security group %q", name), spec.Suggest(name, known))
		}
	}
}
