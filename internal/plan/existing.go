package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// existing plans a node that has a VM, and reports whether the work takes a running node down.
func (p *planner) existing(w *backend.Work, g *spec.Group, had mark.Node, want spec.Allocation) (rolls bool) {
	n, m := w.Node, w.Machine
	w.Host, w.Mark = m.Host, had
	w.Mark.Deployment, w.Mark.Set, w.Mark.Name, w.Mark.After = p.d.Name, n.Set, n.Name, g.DependsOn
	switch had.Stage {
	case mark.Cloned:
		w.Stop, w.Create = m.Running, true
		p.freshDisk(w, want, mark.Made)
		p.note(w, Resume, "its creation did not finish")
	case mark.Swapping:
		p.replace(w, g, want, mark.Rolled)
		p.note(w, Resume, "its replacement did not finish")
	case mark.Holder:
		p.replace(w, g, want, mark.Made)
		p.note(w, Create, "it takes over the kept disks of "+label(m))
	default:
		return p.maintain(w, g, want)
	}
	return false
}

func (p *planner) note(w *backend.Work, action, why string) {
	p.Changes = append(p.Changes, Change{Node: w.Mark.Name, Set: w.Mark.Set, Action: action, Reason: why})
}

func (p *planner) noteDiffs(w *backend.Work, action string, diffs []backend.Diff, pending bool) {
	if len(diffs) > 0 {
		p.Changes = append(p.Changes, Change{Node: w.Mark.Name, Set: w.Mark.Set, Action: action, Reason: reason(diffs), Pending: pending, Diffs: diffs})
	}
}

// maintain plans a node whose disks are in place.
func (p *planner) maintain(w *backend.Work, g *spec.Group, want spec.Allocation) (rolls bool) {
	n, m := w.Node, w.Machine
	adopts := !genuine(m)
	recorded := p.identify(w, want)
	by := map[backend.Class][]backend.Diff{backend.Live: recorded}
	for _, d := range slices.Concat(p.stale(w, want), p.tools.Diff(&w.Target)) {
		if !n.Ignores(d.Field) {
			by[d.Class] = append(by[d.Class], d)
		}
	}
	for _, d := range by[backend.Refused] {
		p.Faults.Add(n.Path(d.Field), fmt.Sprintf("%s cannot go from %s to %s", n.Name, cmp.Or(d.Old, "none"), cmp.Or(d.New, "none")), d.Why)
	}
	p.noteDiffs(w, Refused, by[backend.Refused], false)

	runs := n.State != spec.Stopped
	serves := runs && m.Running && w.Mark.Stage == mark.Done
	mayGoDown := !adopts && (!serves || p.exhausted[g.Name] == nil) && (g.Update.Only == nil || slices.Contains(g.Update.Only, n.Name))
	replaces := mayGoDown && slices.ContainsFunc(by[backend.Replace], func(d backend.Diff) bool { return slices.Contains(g.Update.Replace, d.Cause) })
	if replaces || !m.Running || !runs {
		// The VM is down anyway, so these cost no restart.
		by[backend.Live], by[backend.Restart] = slices.Concat(by[backend.Live], by[backend.Restart]), nil
	}
	restarts := mayGoDown && spec.On(g.Update.Restart) && len(by[backend.Restart]) > 0
	p.noteDiffs(w, Update, by[backend.Live], false)
	p.noteDiffs(w, Restart, by[backend.Restart], !restarts)
	p.noteDiffs(w, Replace, by[backend.Replace], !replaces)

	w.Diffs = by[backend.Live][len(recorded):]
	w.Update = w.Update || len(by[backend.Live]) > 0
	switch {
	case replaces:
		p.replace(w, g, want, mark.Rolled)
	case restarts:
		w.Diffs, w.Mark.Stage = slices.Concat(w.Diffs, by[backend.Restart]), mark.Rolled
		w.Stop, w.Update, w.Start, w.Finish, w.Health = true, true, true, true, g.Update.Health
	default:
		p.power(w, g)
	}
	return (replaces || restarts) && runs
}

// power brings a node that needs no roll to its state, and finishes what an earlier run began.
func (p *planner) power(w *backend.Work, g *spec.Group) {
	runs := w.Node.State != spec.Stopped
	w.Start, w.Stop = runs && !w.Machine.Running, !runs && w.Machine.Running
	switch w.Finish = runs && w.Mark.Stage != mark.Done; {
	case w.Finish && w.Mark.Stage == mark.Rolled:
		w.Health = g.Update.Health
		p.note(w, Resume, "it has not been seen ready since it was rolled")
	case w.Finish:
		p.note(w, Resume, "it has not been seen ready yet")
	case w.Start:
		p.note(w, Start, "it is stopped")
	case w.Stop:
		p.note(w, Stop, "its state is stopped")
	}
}

// identify records an adoption or a move, and what can be allocated without a new seed.
// It returns the differences that are only in the mark.
func (p *planner) identify(w *backend.Work, want spec.Allocation) []backend.Diff {
	n, m := w.Node, w.Machine
	var diffs []backend.Diff
	switch {
	case !genuine(m):
		w.Update = true
		p.note(w, Adopt, "it takes over "+label(m))
		if w.Mark.Digest == "" {
			// Nothing is known of the seed that it has, so it counts as today's.
			w.Mark.Salt, w.Mark.User, w.Mark.FQDN = p.tools.Salt(), loginOf(w), n.FQDN
			w.Mark.Digest = strings.Join(p.digests(n, want, w.Mark.Salt), ".")
		}
	case m.Mark.Name != n.Name || m.Mark.Set != n.Set:
		w.Update = true
		p.note(w, Move, fmt.Sprintf("it was node %s of set %s", m.Mark.Name, m.Mark.Set))
		if m.Name != n.VMName {
			p.checkName(n)
		}
	case w.Mark.Window != want.Window:
		diffs = append(diffs, backend.Diff{Field: "reboot_window", Old: w.Mark.Window, New: want.Window, Class: backend.Live})
	}
	w.Mark.Index, w.Mark.Window = want.Index, want.Window
	// A new NIC gets its MAC now. The guest keeps its addresses and MACs until it has a new seed.
	w.Mark.NICs = slices.Clone(w.Mark.NICs)
	for i, nic := range want.NICs {
		if i == len(w.Mark.NICs) {
			w.Mark.NICs = append(w.Mark.NICs, spec.NIC{})
		}
		if i < len(m.MACs) {
			w.Mark.NICs[i].MAC = cmp.Or(w.Mark.NICs[i].MAC, m.MACs[i])
		}
		w.Mark.NICs[i].MAC = cmp.Or(w.Mark.NICs[i].MAC, nic.MAC)
	}
	return diffs
}

// stale lists the ways in which the node's boot disk and seed are not what it would get today.
func (p *planner) stale(w *backend.Work, want spec.Allocation) []backend.Diff {
	var diffs []backend.Diff
	old, now := buildName(w.Mark.Template, w.Mark.Build), buildName(w.Source.Template, w.Source.Build)
	switch {
	case now == "" && len(w.Source.Faults) > 0:
		p.warnOnce("%v (existing nodes do not need it)", w.Source.Faults[0])
	case old != now && old != "":
		diffs = append(diffs, backend.Diff{Field: "template", Old: old, New: now, Class: backend.Replace, Cause: spec.CauseTemplate})
	}
	recorded := strings.Split(w.Mark.Digest, ".")
	for i, digest := range p.digests(w.Node, want, w.Mark.Salt) {
		if i < len(recorded) && recorded[i] != digest {
			d := backend.Diff{Field: digestFields[i], Why: "changed", Class: backend.Replace, Cause: spec.CauseCloudInit}
			if before, after := addressList(w.Mark.Allocation), addressList(want); d.Field == "networks" && before != after {
				d.Old, d.New, d.Why = cmp.Or(before, "DHCP"), cmp.Or(after, "DHCP"), ""
			}
			diffs = append(diffs, d)
		}
	}
	return diffs
}

// replace plans a new boot disk and seed inside the VM.
func (p *planner) replace(w *backend.Work, g *spec.Group, want spec.Allocation, stage mark.Stage) {
	w.Stop, w.Replace, w.Update, w.Diffs = w.Machine.Running, true, false, nil
	if p.freshDisk(w, want, stage); w.Mark.Stage == mark.Rolled {
		w.Health = g.Update.Health
	}
	p.guard(w, Replace, false)
}

// guard refuses to destroy what the user may still want.
func (p *planner) guard(w *backend.Work, action string, losesStrays bool) {
	m, path := w.Machine, "sets."+w.Mark.Set
	refuse := func(path, why, remedy string) {
		p.Faults.Add(path, fmt.Sprintf("cannot %s node %s: %s %s", action, w.Mark.Name, label(m), why), remedy)
		p.note(w, Refused, fmt.Sprintf("cannot %s: it %s", action, why))
	}
	switch {
	case m.Protected:
		refuse(path+".protection", "is protected", "lift its protection by hand; Drover never does")
	case m.Snapshots && !w.Force:
		refuse(path+".update.force", "has snapshots", "delete them, or set update.force")
	case losesStrays && len(m.Strays) > 0 && !w.Force:
		refuse(path+".update.force", "has disks that its set does not list ("+spec.Names(m.Strays)+")", "move them away, or set update.force")
	}
}
