package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// ownership says which VM is which node. Only a whole mark that names its own VM counts.
type ownership struct {
	// ours holds the deployment's VMs by the node name in their marks.
	ours map[string]*backend.Machine
	// claimed holds them by the wanted node that they are, or will be after an adoption or a move.
	claimed map[string]*backend.Machine
	// doubts say why nothing may be made under a node name.
	doubts map[string]string
	// byName holds every VM by its name on the platform.
	byName map[string][]*backend.Machine
}

func label(m *backend.Machine) string {
	if m.Name == "" || m.Name == m.ID {
		return "VM " + m.ID
	}
	return fmt.Sprintf("VM %s (%s)", m.ID, m.Name)
}

func (p *planner) sortOut() *ownership {
	o := &ownership{
		ours: map[string]*backend.Machine{}, claimed: map[string]*backend.Machine{},
		doubts: map[string]string{}, byName: map[string][]*backend.Machine{},
	}
	nodeOfVM, adopted := map[string]string{}, map[string]bool{}
	for _, n := range p.d.Nodes() {
		nodeOfVM[n.VMName] = n.Name
		adopted[n.Adopt] = n.Adopt != "" && p.d.State != spec.Absent
	}
	doubt := func(m *backend.Machine, node, why string) {
		if o.doubts[node] = why; !adopted[m.ID] && !adopted[m.Name] {
			p.warn("%s", why)
		}
	}
	twins := map[string][]*backend.Machine{}
	for _, m := range p.world.Machines {
		o.byName[m.Name] = append(o.byName[m.Name], m)
		switch {
		case m.Mark == nil, m.Mark.Deployment != p.d.Name && m.Mark.Deployment != "":
		case errors.Is(m.MarkErr, mark.ErrNewer):
			p.Faults.Add("name", fmt.Sprintf("%s: %v", label(m), m.MarkErr), "upgrade Drover")
			o.doubts[m.Mark.Name] = m.MarkErr.Error()
		case m.MarkErr != nil:
			why := fmt.Sprintf("%s is left alone, as %v; restore the mark, or adopt the VM", label(m), m.MarkErr)
			doubt(m, m.Mark.Name, why)
			o.doubts[nodeOfVM[m.Name]] = why
		case m.Mark.ID != m.ID:
			doubt(m, m.Mark.Name, fmt.Sprintf("%s is a copy or a restored backup of node %s (VM %s) and is left alone; adopt it, or clear its mark",
				label(m), m.Mark.Name, m.Mark.ID))
		default:
			twins[m.Mark.Name] = append(twins[m.Mark.Name], m)
		}
	}
	for _, name := range sortedKeys(twins) {
		if m := p.settle(twins[name]); m != nil {
			o.ours[name] = m
		} else {
			doubt(twins[name][0], name, fmt.Sprintf("%s and %s are both marked as node %s and are left alone; delete one, or clear its mark",
				label(twins[name][0]), label(twins[name][1]), name))
		}
	}
	return o
}

// settle picks a node's VM among those that two runs at once may have left. A twin that never booted
// is litter. Between two that have booted it does not choose.
func (p *planner) settle(twins []*backend.Machine) *backend.Machine {
	booted := slices.DeleteFunc(slices.Clone(twins), unbooted)
	if len(booted) > 1 {
		return nil
	}
	winner := append(booted, twins[0])[0]
	for _, m := range twins {
		if m != winner {
			p.discard(m, "it is a second clone of this node, and never booted")
		}
	}
	return winner
}

func unbooted(m *backend.Machine) bool { return m.Mark.Stage == mark.Cloned && !m.Running }

func (p *planner) discard(m *backend.Machine, why string) {
	p.Litter = append(p.Litter, &backend.Work{Target: backend.Target{Machine: m, Mark: *m.Mark, Host: m.Host}, Remove: true})
	p.Changes = append(p.Changes, Change{Node: m.Mark.Name, Set: m.Mark.Set, Action: Remove, Reason: label(m) + ": " + why})
}

// claim gives each wanted node its VM, and takes that VM out of ours, which leaves the leftovers.
func (p *planner) claim() {
	o := p.owned
	named := map[string]bool{}
	for _, g := range p.d.Groups {
		named[g.Name] = true
	}
	for _, n := range p.d.Nodes() {
		m := o.ours[n.Name]
		switch {
		case m != nil && !named[m.Mark.Set] && n.MovedFrom != n.Name:
			p.Faults.Add("sets."+n.Set+".nodes."+n.Name, fmt.Sprintf("duplicate node name: %s is in set %s, which this input does not name", label(m), m.Mark.Set),
				"rename the node, or move it here with `moved_from: "+n.Name+"`")
		case m == nil && o.ours[n.MovedFrom] != nil:
			m = o.ours[n.MovedFrom]
		case m == nil && n.MovedFrom != "" && o.doubts[n.MovedFrom] != "":
			o.doubts[n.Name] = o.doubts[n.MovedFrom]
		}
		if m != nil {
			delete(o.ours, m.Mark.Name)
		}
		if n.Adopt != "" {
			m = p.adoptee(n, m)
		}
		if m != nil {
			o.claimed[n.Name] = m
		}
	}
}

// adoptee finds the VM that a node's `adopt` names. The option may stay in the input afterwards.
func (p *planner) adoptee(n *spec.Node, own *backend.Machine) *backend.Machine {
	found, byID := p.owned.byName[n.Adopt], false
	if i := slices.IndexFunc(p.world.Machines, func(m *backend.Machine) bool { return m.ID == n.Adopt }); i >= 0 {
		found, byID = p.world.Machines[i:i+1], true
	}
	refuse := func(problem, remedy string) *backend.Machine {
		p.Faults.Add(n.Path("adopt"), problem, remedy)
		p.owned.doubts[n.Name] = problem
		return own
	}
	switch {
	case own != nil && byID && found[0] != own:
		return refuse(fmt.Sprintf("node %s is %s already", n.Name, label(own)), "release that VM first, or drop adopt")
	case own != nil:
		return own
	case len(found) == 0 && len(p.world.Blind) > 0:
		return nil
	case len(found) == 0:
		return refuse(fmt.Sprintf("there is no VM %q", n.Adopt), "give the id of an existing VM, or drop adopt to create the node")
	case len(found) > 1:
		return refuse(fmt.Sprintf("%d VMs are named %q", len(found), n.Adopt), "give the id")
	}
	m := found[0]
	switch {
	case errors.Is(m.MarkErr, mark.ErrNewer):
		return refuse(fmt.Sprintf("%s: %v", label(m), m.MarkErr), "upgrade Drover")
	case genuine(m):
		return refuse(fmt.Sprintf("%s is node %s of deployment %s", label(m), m.Mark.Name, m.Mark.Deployment), "release it there first")
	}
	for other, taken := range p.owned.claimed {
		if taken == m {
			return refuse(fmt.Sprintf("%s is adopted as %s too", label(m), other), "adopt it once")
		}
	}
	return m
}

// genuine reports whether a VM has a whole mark that is its own.
func genuine(m *backend.Machine) bool {
	return m.Mark != nil && m.MarkErr == nil && m.Mark.ID == m.ID
}
