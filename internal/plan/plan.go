package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Plan is all that one run does. Check mode is this same value, left unapplied.
type Plan struct {
	Changes  []Change
	Warnings []string
	// Faults stop the run before its first write.
	Faults spec.Faults

	// Litter are clones that never booted and are of no use. They go first.
	Litter []*backend.Work
	// Sets bring the wanted nodes up to date. Removals follow them.
	Sets, Removals []*Batch
	// Idle are VMs of ours that this run leaves as they are.
	Idle []*backend.Machine
	// Unseen are the wanted nodes that may exist where we cannot look.
	Unseen []string
}

// Batch is the work on one set.
type Batch struct {
	Set string
	// After names the batches of the same list that must succeed first.
	After []string
	// Work runs all at once. It has every node that is not in Roll, even with nothing to write.
	Work []*backend.Work
	// Roll takes nodes down, so it runs MaxUnavailable at a time.
	Roll           []*backend.Work
	MaxUnavailable int
	// Down names the set's nodes that stay down or cannot be worked on. They count against MaxUnavailable.
	Down []string
}

// Tools are the pure functions that planning borrows.
type Tools struct {
	// Diff is the back end's.
	Diff func(*backend.Target) []backend.Diff
	// Digest covers a node's own cloud-init inputs.
	Digest func(m spec.Member, salt string) string
	// Salt gives a new random salt.
	Salt func() string
}

type planner struct {
	Plan
	d     *spec.Deployment
	world *backend.World
	tools Tools
	owned *ownership
	pool  *allocator
	hosts *placer
	// exhausted holds the nodes that are down, for each set that can spare no more.
	exhausted map[string][]string
}

// Make plans a deployment against what exists.
func Make(d *spec.Deployment, world *backend.World, tools Tools) *Plan {
	p := &planner{d: d, world: world, tools: tools, exhausted: map[string][]string{}}
	p.Faults.Join(world.Faults...)
	p.Warnings = slices.Clone(world.Warnings)
	p.owned = p.sortOut()
	p.pool = newAllocator(d, world, &p.Plan)
	p.hosts = newPlacer(d, world, p.owned)
	if d.State != spec.Absent {
		p.claim()
		for _, g := range d.Groups {
			p.Sets = append(p.Sets, p.set(g))
		}
	}
	if d.State == spec.Stopped {
		p.Sets = reversed(p.Sets)
	}
	p.leftovers()
	p.warnPending()
	return &p.Plan
}

// Members allocates for every node as if nothing existed yet.
func Members(d *spec.Deployment) ([]spec.Member, error) {
	var p Plan
	pool := newAllocator(d, &backend.World{}, &p)
	var members []spec.Member
	for _, g := range d.Groups {
		for i, a := range pool.set(g, make([]*spec.Allocation, len(g.Nodes))) {
			members = append(members, spec.Member{Node: g.Nodes[i], Allocation: a})
		}
	}
	return members, p.Faults.Err()
}

// Owned lists the VMs that are a deployment's nodes, with warnings about those that only seem to be.
func Owned(deployment string, world *backend.World) (machines []*backend.Machine, warnings []string, err error) {
	p := &planner{d: &spec.Deployment{Name: deployment}, world: world}
	ours := p.sortOut().ours
	for _, name := range sortedKeys(ours) {
		machines = append(machines, ours[name])
	}
	p.Faults.Join(world.Faults...)
	return machines, p.Warnings, p.Faults.Err()
}

// Work lists the work on every node, idle ones too.
func (p *Plan) Work() []*backend.Work {
	all := slices.Clone(p.Litter)
	for _, b := range slices.Concat(p.Sets, p.Removals) {
		all = append(append(all, b.Work...), b.Roll...)
	}
	return all
}

// ShowIDs adds the ids that the back end gave to new nodes.
func (p *Plan) ShowIDs() {
	for i, c := range p.Changes {
		if c.created != nil {
			p.Changes[i].Diffs = slices.Insert(c.Diffs, 0, backend.Diff{Field: "id", New: c.created.Mark.ID, Class: backend.Live})
		}
	}
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// warnOnce is for what every node of a set may run into.
func (p *Plan) warnOnce(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Warnings, text) {
		p.Warnings = append(p.Warnings, text)
	}
}

// warnPending gives one warning for each set and kind of change, however many nodes wait.
func (p *planner) warnPending() {
	type kind struct{ set, action string }
	var kinds []kind
	nodes := map[kind][]string{}
	for _, c := range p.Changes {
		if k := (kind{c.Set, c.Action}); c.Pending && c.Action != Blocked {
			if nodes[k] = append(nodes[k], c.Node); len(nodes[k]) == 1 {
				kinds = append(kinds, k)
			}
		}
	}
	for _, k := range kinds {
		remedy := fmt.Sprintf("allow it with sets.%s.update.%s", k.set, k.action)
		if slices.ContainsFunc(p.d.Groups, func(g *spec.Group) bool { return g.Name == k.set && g.Update.Only != nil }) {
			remedy += " and update.only"
		}
		if down := p.exhausted[k.set]; down != nil && k.action != Remove {
			remedy += ", and raise update.max_unavailable above the nodes that are down (" + spec.Names(down) + ")"
		}
		p.warn("pending %s of %s: %s", k.action, spec.Names(nodes[k]), remedy)
	}
}

// reason puts differences in words.
func reason(diffs []backend.Diff) string {
	parts := make([]string, len(diffs))
	for i, d := range diffs {
		switch {
		case d.Old == "" && d.New == "":
			parts[i] = d.Field + " " + d.Why
			continue
		case d.Old == "":
			parts[i] = fmt.Sprintf("%s: set to %s", d.Field, d.New)
		case d.New == "":
			parts[i] = fmt.Sprintf("%s: drop %s", d.Field, d.Old)
		default:
			parts[i] = fmt.Sprintf("%s: %s -> %s", d.Field, d.Old, d.New)
		}
		if d.Why != "" {
			parts[i] += " (" + d.Why + ")"
		}
	}
	return strings.Join(parts, ", ")
}

// reversed turns the order of batches around: each now waits for those that waited for it.
// An edge against the list's order, which only stale marks can give, is dropped.
func reversed(batches []*Batch) []*Batch {
	turned, seen := slices.Clone(batches), map[string]*Batch{}
	for _, b := range batches {
		after := b.After
		b.After, seen[b.Set] = nil, b
		for _, name := range after {
			if first := seen[name]; first != nil && first != b {
				first.After = append(first.After, b.Set)
			}
		}
	}
	slices.Reverse(turned)
	return turned
}
