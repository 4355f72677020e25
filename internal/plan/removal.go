package plan

import (
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// leftovers plans for the deployment's VMs that no wanted node has claimed.
func (p *planner) leftovers() {
	bySet := map[string][]*backend.Machine{}
	for _, name := range sortedKeys(p.owned.ours) {
		m := p.owned.ours[name]
		bySet[m.Mark.Set] = append(bySet[m.Mark.Set], m)
	}
	groups, released := map[string]*spec.Group{}, map[string]bool{}
	for _, g := range p.d.Groups {
		groups[g.Name] = g
		for _, name := range g.Released {
			released[name] = true
		}
	}
	// Sets with nothing to remove are visited too, so that the order holds across them.
	var batches []*Batch
	seen := map[string]bool{}
	var visit func(set string)
	visit = func(set string) {
		if seen[set] {
			return
		}
		seen[set] = true
		b := &Batch{Set: set}
		if g := groups[set]; g != nil && g.DependsOn != nil {
			b.After = g.DependsOn
		} else if len(bySet[set]) > 0 {
			b.After = bySet[set][0].Mark.After
		}
		for _, other := range b.After {
			visit(other)
		}
		p.removals(b, groups[set], bySet[set], released)
		batches = append(batches, b)
	}
	for _, set := range sortedKeys(bySet) {
		visit(set)
	}
	p.Removals = reversed(batches)
}

// removals plans one set's leftovers. g is nil for a set that the input does not name.
func (p *planner) removals(b *Batch, g *spec.Group, machines []*backend.Machine, released map[string]bool) {
	update := p.d.Defaults.Update
	if g != nil {
		update = g.Update
	}
	b.MaxUnavailable = update.MaxUnavailable
	absent := p.d.State == spec.Absent
	whole := absent && (g != nil || len(p.d.Groups) == 0) || !absent && g == nil && p.d.Prune
	var unnamed, holders []string
	for _, m := range slices.Backward(machines) {
		w := &backend.Work{Target: backend.Target{Machine: m, Mark: *m.Mark, Host: m.Host, Force: spec.On(update.Force)}}
		switch name := m.Mark.Name; {
		case released[name]:
			w.Release, b.Work = true, append(b.Work, w)
			p.note(w, Release, label(m)+" is let go")
			continue
		case m.Mark.Stage == mark.Holder:
			holders = append(holders, label(m))
		case whole && absent:
			b.Work = append(b.Work, p.remove(w, "the state is absent"))
			continue
		case whole:
			b.Work = append(b.Work, p.remove(w, "its set is pruned"))
			continue
		case g == nil:
			unnamed = append(unnamed, name)
		case spec.On(update.Remove) && (update.Only == nil || slices.Contains(update.Only, name)):
			b.Roll = append(b.Roll, p.remove(w, "its set no longer lists it"))
			continue
		default:
			p.Changes = append(p.Changes, Change{Node: name, Set: b.Set, Action: Remove, Reason: "its set no longer lists it", Pending: true})
		}
		p.Idle = append(p.Idle, m)
	}
	if slices.Reverse(unnamed); len(unnamed) > 0 && !absent {
		p.warn("set %s (%s) is not in the input and is left alone; `prune: true` removes it", b.Set, spec.Names(unnamed))
	}
	if len(holders) > 0 && whole {
		p.warn("the kept disks of set %s stay in %s; delete those by hand to lose them", b.Set, spec.Names(holders))
	}
}

func (p *planner) remove(w *backend.Work, why string) *backend.Work {
	m := w.Machine
	w.Stop, w.Remove = m.Running, true
	if len(m.Keeps) > 0 {
		why += "; " + label(m) + " stays, stopped, to hold " + strings.Join(m.Keeps, ", ")
	}
	p.note(w, Remove, why)
	p.guard(w, Remove, len(m.Keeps) == 0)
	return w
}
