package proxmox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

const (
	closed = `defaults: {proxmox: {firewall: {policy_in: drop, ip_filter: true, rules: [
		{action: drop, proto: tcp, dport: 23}, {proto: tcp, dport: 22}, {proto: tcp, dport: 80}, {proto: tcp, dport: 23}]}}}`
	open = `defaults: {proxmox: {firewall: {policy_in: accept, rules: [
		{proto: tcp, dport: 22}, {action: drop, proto: tcp, dport: 25}, {action: drop, proto: tcp, dport: 23}, {action: drop, proto: tcp, dport: 22}]}}}`
)

func (s *site) firewall(path string) any {
	return s.lab.Do("GET", labtest.Path(s.lab.VM("db-0"))+"/firewall/"+path, nil)
}

// verdicts says what the firewall of db-0 does to a packet for each of some ports.
func (s *site) verdicts() string {
	rules, _ := s.firewall("rules").([]any)
	options, _ := s.firewall("options").(map[string]any)
	var all []string
	for _, port := range []string{"22", "23", "25", "80", "443"} {
		verdict := options["policy_in"]
		for _, row := range slices.Backward(rules) {
			rule, _ := row.(map[string]any)
			if fmt.Sprint(rule["enable"]) == "1" && rule["dport"] == port {
				verdict = rule["action"]
			}
		}
		all = append(all, fmt.Sprint(verdict))
	}
	return strings.Join(all, " ")
}

func TestTheFirewallIsInPlaceBeforeTheFirstBoot(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	s.lab.Do("POST", "/cluster/firewall/groups", labtest.Params{"group": "monitoring"})
	const groups = `defaults: {proxmox: {firewall: {groups: [monitoring]}}}`
	s.refuses([]string{`did you mean "monitoring"`}, oneDB, `defaults: {proxmox: {firewall: {groups: [monitorng]}}}`)
	contract.Warns(t, s.Apply(oneDB, closed, groups), "datacenter's firewall is off")
	started := false
	for _, r := range s.lab.Writes() {
		started = started || strings.HasSuffix(r.Path, "/status/start")
		if started && strings.Contains(r.Path, "/firewall/") {
			t.Errorf("%s came after the start", r.Path)
		}
	}
	if got := s.verdicts(); got != "ACCEPT DROP DROP ACCEPT DROP" {
		t.Error(got)
	}
	if filter := fmt.Sprint(s.firewall("ipset/ipfilter-net0")); !strings.Contains(filter, "192.0.2.10") {
		t.Errorf("the filter is %s", filter)
	}
	s.has("db-0", map[string]string{"net0": ".*firewall=1.*"})

	// The filter follows the address, which changes only with the replacement.
	const moved = `defaults: {networks: [{bridge: vmbr0, address: 192.0.2.77/24}]}`
	s.Expect("pending replace db-0", oneDB, closed, groups, moved)
	s.Apply(oneDB, closed, groups, moved, allowAll)
	if filter := fmt.Sprint(s.firewall("ipset/ipfilter-net0")); !strings.Contains(filter, "192.0.2.77") || strings.Contains(filter, "192.0.2.10") {
		t.Errorf("the filter is %s", filter)
	}
}

// TestAChangeNeverLeavesTheRulesHalfThere looks after each write. The two inputs reach the same
// verdicts by other rules and policies, so no verdict may ever change.
func TestAChangeNeverLeavesTheRulesHalfThere(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	s.Apply(oneDB, closed)
	s.byHand("db-0", "POST", "/firewall/rules", labtest.Params{"type": "in", "action": "REJECT", "proto": "tcp", "dport": "443", "enable": 1})
	for _, inputs := range [][2]string{{open, closed}, {closed, open}} {
		// Each run gets one write further than the one before, and so starts from what a cut has left.
		for n, reached := 1, true; reached; n++ {
			ctx, kill := context.WithCancel(t.Context())
			restore := s.lab.Cut(n, true, kill)
			s.Try(ctx, applyNow, oneDB, inputs[0])
			reached = restore()
			kill()
		}
		s.lab.SetHook(func(r labtest.Request, hasRun bool) *labtest.Reply {
			if got := s.verdicts(); hasRun && got != "ACCEPT DROP DROP ACCEPT REJECT" {
				t.Errorf("after %s %s the verdicts are %s: %v", r.Method, r.Path, got, s.firewall("rules"))
			}
			return nil
		})
		s.Apply(oneDB, inputs[1])
		s.lab.SetHook(nil)
		if rules, _ := s.firewall("rules").([]any); len(rules) != 5 {
			t.Errorf("the rules are %v", rules)
		}
	}
}
