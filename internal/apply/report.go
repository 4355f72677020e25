package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// preview is the result of check mode.
func (r *round) preview() *Result {
	result := r.result(r.plan.Changes, false)
	result.Msg = summary(result, "would ")
	if err := r.plan.Faults.Err(); err != nil {
		result.Failed, result.Msg, result.Faults = true, err.Error(), r.plan.Faults
		return result
	}
	result.Changed = len(r.chores) > 0 || slices.ContainsFunc(r.work, (*backend.Work).Writes)
	if blind := r.blindness(); blind != "" {
		result.Failed, result.Msg = true, blind
	}
	return result
}

// outcome is the result of a round that has run.
func (r *round) outcome(ctx context.Context, changes []plan.Change) *Result {
	result := r.result(changes, true)
	var failures, notes byText
	var left []string
	for _, w := range r.work {
		report := r.reports[w]
		if report.err != nil {
			failures.add(w.Mark.Name, report.err.Error())
		} else if !report.done && (w.Writes() || ctx.Err() != nil) {
			left = append(left, w.Mark.Name)
		}
		for _, text := range slices.Concat(w.Warnings, report.guest.Warnings) {
			notes.add(w.Mark.Name, text)
		}
	}
	result.Warnings = append(result.Warnings, notes.lines()...)

	var lines []string
	if ctx.Err() != nil {
		lines = append(lines, "interrupted; the same command finishes the job")
	}
	lines = slices.Concat(lines, failures.lines(), r.problems)
	if len(left) > 0 {
		lines = append(lines, fmt.Sprintf("left to do: %s (%s)", count(len(left), "node"), spec.Names(left)))
	}
	if blind := r.blindness(); blind != "" {
		lines = append(lines, blind)
	}
	result.Failed, result.Msg = len(lines) > 0, cmp.Or(strings.Join(lines, "\n"), summary(result, ""))
	return result
}

// blindness says why the job cannot be finished while a host is out of sight.
func (r *round) blindness() string {
	switch places := strings.Join(r.world.Blind, "; "); {
	case len(r.plan.Unseen) > 0:
		return fmt.Sprintf("%s may exist out of sight, so no node is created: %s; run again when it is back", spec.Names(r.plan.Unseen), places)
	case r.d.State == spec.Absent && places != "":
		return "nodes may be left out of sight: " + places + "; run again when it is back"
	}
	return ""
}

func (r *round) result(changes []plan.Change, ran bool) *Result {
	result := newResult()
	result.Plan = append(result.Plan, changes...)
	result.Warnings = append(result.Warnings, r.plan.Warnings...)
	result.Diff, result.Hosts, result.HostsFile = DiffOf(changes), r.world.Hosts, cloudinit.HostsFile(r.peers())

	wanted := map[*spec.Node]Node{}
	var others []Node
	for _, w := range r.work[len(r.plan.Litter):] {
		if n, exists := r.nodeOf(w, ran); w.Node != nil {
			wanted[w.Node] = n
		} else if exists {
			others = append(others, n)
		}
	}
	for _, m := range r.plan.Idle {
		others = append(others, describe(*m.Mark, m, backend.Guest{}))
	}
	for _, n := range r.d.Nodes() {
		if node, planned := wanted[n]; planned {
			result.Nodes = append(result.Nodes, node)
		} else if r.d.State != spec.Absent {
			result.Nodes = append(result.Nodes, Node{Name: n.Name, Set: n.Set, State: Unknown, Addresses: []string{}, SSHHostKeys: []string{}})
		}
	}
	slices.SortFunc(others, func(a, b Node) int { return cmp.Or(spec.NaturalOrder(a.Set, b.Set), spec.NaturalOrder(a.Name, b.Name)) })
	result.Nodes = append(result.Nodes, others...)
	return result
}

// nodeOf describes a node after its work, and says whether it is still one of the deployment's.
func (r *round) nodeOf(w *backend.Work, ran bool) (n Node, exists bool) {
	report, recorded := r.reports[w], w.Mark
	if m := w.Machine; !report.done && !w.Create && m != nil && m.Mark != nil && m.MarkErr == nil {
		// What was only planned is not in the guest.
		recorded.Template, recorded.Build, recorded.Stage = m.Mark.Template, m.Mark.Build, m.Mark.Stage
	}
	n = describe(recorded, w.Machine, report.guest)
	if w.Machine == nil {
		n.Host, n.Memory, n.State = w.Host, cmp.Or(int64(w.Node.Memory), w.Source.Memory), Planned
		if ran {
			n.ID, n.State = "", Unknown
		}
	}
	if report.err != nil {
		n.State, n.Error = Failed, report.err.Error()
	}
	return n, !report.removed || n.State == Holder
}

func describe(recorded mark.Node, m *backend.Machine, guest backend.Guest) Node {
	n := Node{
		Name: recorded.Name, Set: recorded.Set, ID: ID(recorded.ID), State: Stopped, Index: recorded.Index,
		User: recorded.User, FQDN: recorded.FQDN, RebootWindow: recorded.Window, Template: recorded.Template, Build: recorded.Build,
		Addresses: []string{}, SSHHostKeys: append([]string{}, guest.HostKeys...),
	}
	for _, addr := range slices.Concat(recorded.Addresses(), guest.Addresses) {
		if !slices.Contains(n.Addresses, addr.String()) {
			n.Addresses = append(n.Addresses, addr.String())
		}
	}
	if m == nil {
		for _, nic := range recorded.NICs {
			n.MACs = append(n.MACs, nic.MAC)
		}
		return n
	}
	n.ID, n.Host, n.Memory, n.MACs = ID(m.ID), m.Host, m.Memory, m.MACs
	if m.Running {
		n.State = Running
	} else if recorded.Stage == mark.Holder {
		n.State = Holder
	}
	return n
}
