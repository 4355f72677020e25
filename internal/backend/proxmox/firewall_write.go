package proxmox

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
)

// setFilters adds addresses before it removes any, so that a guest is never without one.
func (b *Backend) setFilters(ctx context.Context, vm api.VM, want map[string][]string) error {
	have, err := b.readFirewall(ctx, vm)
	if err != nil {
		return err
	}
	var failures []error
	send := func(method func(context.Context, string, api.Params, any) error, params api.Params, segments ...any) {
		path := vm.Path(append([]any{"firewall", "ipset"}, segments...)...)
		failures = append(failures, b.call(ctx, method, path, params, "already exists", "no such IPSet"))
	}
	for name, addresses := range want {
		if _, exists := have.filters[name]; !exists {
			send(b.api.Post, api.Params{"name": name, "comment": ruleOwnerMark})
		}
		for _, address := range addresses {
			if !slices.Contains(have.filters[name], address) {
				send(b.api.Post, api.Params{"cidr": address}, name)
			}
		}
	}
	for name, addresses := range have.filters {
		if want[name] == nil {
			send(b.api.Delete, api.Params{"force": true}, name)
			continue
		}
		for _, address := range addresses {
			if !slices.Contains(want[name], address) {
				send(b.api.Delete, nil, name, address)
			}
		}
	}
	return failed("set the IP filter of", vm, errors.Join(failures...))
}

// setRules changes a VM's rules so that every packet gets, at every moment, the old verdict or the new one.
// Proxmox takes one rule a call. So the new rules are put below the old ones, first to last, where they see only
// what the old ones let by. Then the policies change, and then the old rules go, last to first.
func (b *Backend) setRules(ctx context.Context, vm api.VM, want []firewallRule, options api.Params) error {
	path := vm.Path("firewall", "rules")
	optionsSet := false
	var failure error
	for failures := 0; failures < maxWrites; {
		var rules []firewallRule
		if err := b.api.Get(ctx, path, nil, &rules); err != nil {
			return failed("read the firewall of", vm, err)
		}
		ours := slices.DeleteFunc(slices.Clone(rules), func(r firewallRule) bool { return !r.isOurs() })
		placed := placedRules(ours, want)
		switch {
		case placed > 0 && !ours[len(ours)-1].enabled():
			failure = b.changeRule(ctx, vm, ours[len(ours)-1], api.Params{"enable": 1})
		case placed < len(want) && len(ours) > 1 && !ours[0].enabled() && ours[0].String() == want[placed].String():
			last, _ := strconv.Atoi(ours[len(ours)-1]["pos"]) // Proxmox numbers each row
			failure = b.changeRule(ctx, vm, ours[0], api.Params{"moveto": last + 1})
		case placed < len(want):
			// A new rule arrives at the top, switched off.
			params := api.Params{}
			for field, value := range want[placed] {
				if value != "" {
					params[field] = value
				}
			}
			failure = b.api.Post(ctx, path, params, nil)
		case !optionsSet:
			failure = b.api.Put(ctx, vm.Path("firewall", "options"), options, nil)
			optionsSet = failure == nil
		case len(ours) > placed:
			old := ours[len(ours)-placed-1]
			failure = b.api.Delete(ctx, vm.Path("firewall", "rules", old["pos"]), api.Params{"digest": old["digest"]}, nil)
		default:
			return nil
		}
		if failure == nil {
			continue
		}
		if !api.MayHaveRun(failure) && !api.Says(failure, "modified configuration") {
			break
		}
		failures++
	}
	return failed("set the firewall of", vm, failure)
}

// placedRules counts how many of the wanted rules, from the first, already stand at the end of ours.
// Only the last of them may still be off.
func placedRules(ours, want []firewallRule) int {
	for count := min(len(ours), len(want)); count > 0; count-- {
		end := ours[len(ours)-count:]
		same := slices.EqualFunc(end, want[:count], func(a, b firewallRule) bool { return a.String() == b.String() })
		if same && !slices.ContainsFunc(end[:count-1], func(r firewallRule) bool { return !r.enabled() }) {
			return count
		}
	}
	return 0
}

func (b *Backend) changeRule(ctx context.Context, vm api.VM, rule firewallRule, params api.Params) error {
	params["digest"] = rule["digest"]
	return b.api.Put(ctx, vm.Path("firewall", "rules", rule["pos"]), params, nil)
}
