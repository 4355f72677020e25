package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// set plans the wanted nodes of one set.
func (p *planner) set(g *spec.Group) *Batch {
	b := &Batch{Set: g.Name, After: g.DependsOn, MaxUnavailable: g.Update.MaxUnavailable}
	workable := &spec.Group{Name: g.Name}
	var marks []*mark.Node
	var had []*spec.Allocation
	for _, n := range g.Nodes {
		p.hosts.check(n, &p.Faults)
		if p.block(n) {
			b.Down = append(b.Down, n.Name)
			continue
		}
		if n.State == spec.Stopped {
			b.Down = append(b.Down, n.Name)
		}
		m := p.startingMark(n)
		workable.Nodes, marks = append(workable.Nodes, n), append(marks, m)
		if had = append(had, nil); m != nil {
			had[len(had)-1] = &m.Allocation
		}
	}
	if len(b.Down) >= b.MaxUnavailable {
		p.exhausted[g.Name] = b.Down
	}
	var leaving []spec.Allocation
	for _, m := range p.owned.ours {
		if m.Mark.Set == g.Name {
			leaving = append(leaving, m.Mark.Allocation)
		}
	}
	var homeless *backend.Work
	for i, want := range p.pool.set(workable, had, leaving...) {
		n := workable.Nodes[i]
		w := &backend.Work{Target: backend.Target{
			Node: n, Machine: p.owned.claimed[n.Name], Source: p.world.Sources[n.Name], Force: spec.On(g.Update.Force),
		}}
		rolls := false
		if short := p.hosts.short[g.Name]; w.Machine != nil {
			rolls = p.existing(w, g, *marks[i], want)
		} else if p.create(w, g, want); short == 0 && p.hosts.short[g.Name] == 1 {
			homeless = w
		}
		if rolls {
			b.Roll = append(b.Roll, w)
		} else {
			b.Work = append(b.Work, w)
		}
	}
	if homeless != nil {
		p.hosts.report(homeless.Node, homeless.Source, &p.Faults)
	}
	return b
}

// block reports whether a node that has no VM must not get one.
func (p *planner) block(n *spec.Node) bool {
	why := p.owned.doubts[n.Name]
	switch {
	case p.owned.claimed[n.Name] != nil:
		return false
	case why == "" && len(p.world.Blind) == 0:
		return false
	case why == "":
		why = "it may exist where Drover cannot look: " + strings.Join(p.world.Blind, "; ")
		p.Unseen = append(p.Unseen, n.Name)
	}
	p.Changes = append(p.Changes, Change{Node: n.Name, Set: n.Set, Action: Blocked, Reason: why, Pending: true})
	return true
}

// startingMark is what is known of a node before this run, or nil for a new one.
func (p *planner) startingMark(n *spec.Node) *mark.Node {
	m := p.owned.claimed[n.Name]
	if m == nil {
		return nil
	}
	if !genuine(m) {
		return p.adoptedMark(n, m)
	}
	if source := p.world.Sources[n.Name]; unbooted(m) && (m.Mark.Template != source.Template || m.Mark.Build != source.Build) {
		p.discard(m, "it never booted, and is a clone of another template")
		delete(p.owned.claimed, n.Name)
	}
	own := *m.Mark
	if own.Set != n.Set {
		own.Index, own.Window = -1, ""
	}
	return &own
}

// adoptedMark describes a VM as it is, since adoption changes nothing in the guest.
// A restored backup of this very node still knows its past.
func (p *planner) adoptedMark(n *spec.Node, m *backend.Machine) *mark.Node {
	own := mark.Node{Allocation: spec.Allocation{Index: -1}}
	known := m.Addresses
	if m.Mark != nil {
		known = slices.Concat(known, m.Mark.Addresses())
		if m.MarkErr == nil && m.Mark.Deployment == p.d.Name && m.Mark.Name == n.Name {
			own = *m.Mark
		}
	}
	own.ID, own.Stage, own.NICs = m.ID, mark.Done, make([]spec.NIC, len(n.Networks))
	for i, network := range n.Networks {
		if i < len(m.MACs) {
			own.NICs[i].MAC = m.MACs[i]
		}
		for _, pool := range network.Pools() {
			addr := pool.Fixed
			if j := slices.IndexFunc(known, pool.Subnet.Contains); j >= 0 && !addr.IsValid() {
				addr = known[j]
			}
			field := n.Path(fmt.Sprintf("networks[%d].address%s", i, pool.Suffix))
			if holder := p.pool.addresses[addr]; !addr.IsValid() {
				p.Faults.Add(field, fmt.Sprintf("the address of %s in %s is not known", label(m), pool.Subnet), "give the adopted node its address")
			} else if holder != "" && !slices.Contains(known, addr) {
				p.Faults.Add(field, fmt.Sprintf("%s holds %s", holder, addr), "give the adopted node's own address")
			} else {
				own.NICs[i].Addresses = append(own.NICs[i].Addresses, netip.PrefixFrom(addr, pool.Subnet.Bits()))
			}
		}
	}
	return &own
}

// create plans a node that has no VM.
func (p *planner) create(w *backend.Work, g *spec.Group, want spec.Allocation) {
	n := w.Node
	w.Mark = mark.Node{Deployment: p.d.Name, Set: n.Set, Name: n.Name, After: g.DependsOn}
	w.Host, w.Create = p.hosts.place(n, w.Source, &p.Faults), true
	p.freshDisk(w, want, mark.Made)
	p.checkName(n)
	for _, host := range n.Hosts {
		if w.Host != "" && !slices.Contains(w.Source.Hosts, host) {
			p.warnOnce("no node of set %s goes to %s: it is offline, or lacks the template, a storage or a bridge", n.Set, host)
		}
	}

	var diffs []backend.Diff
	show := func(field, value string) {
		if value != "" && value != "0" && value != "0B" {
			diffs = append(diffs, backend.Diff{Field: field, New: value, Class: backend.Live})
		}
	}
	show("host", w.Host)
	show("template", buildName(w.Source.Template, w.Source.Build))
	show("cores", strconv.Itoa(n.Cores))
	show("memory", spec.Size(n.Memory))
	show("disk", spec.Size(n.Disk))
	show("addresses", addressList(want))
	show("reboot_window", want.Window)
	p.Changes = append(p.Changes, Change{Node: n.Name, Set: n.Set, Action: Create, Reason: "it does not exist", Diffs: diffs, created: w})
}

// checkName looks at VMs that have the name this node's VM is about to get.
func (p *planner) checkName(n *spec.Node) {
	for _, m := range p.owned.byName[n.VMName] {
		switch {
		case m.Mark != nil && m.Mark.Deployment == p.d.Name && m.Mark.Name == n.Name:
		case p.world.UniqueNames:
			p.Faults.Add(n.Path("vm_name"), fmt.Sprintf("the name %s is taken by a VM that is not this node", n.VMName), "adopt that VM, or give vm_name a pattern such as {deployment}-{node}")
		case m.Mark == nil:
			p.warn("%s has the name of node %s, but is not ours and is left alone; `adopt` takes a VM over", label(m), n.Name)
		}
	}
}

// freshDisk records that the node gets a new boot disk and seed, and then boots to the given stage.
func (p *planner) freshDisk(w *backend.Work, want spec.Allocation, stage mark.Stage) {
	p.Faults.Join(w.Source.Faults...)
	w.Mark.Template, w.Mark.Build, w.Mark.Allocation = w.Source.Template, w.Source.Build, want
	w.Mark.User, w.Mark.FQDN = loginOf(w), w.Node.FQDN
	w.Mark.Salt = p.tools.Salt()
	w.Mark.Digest = strings.Join(p.digests(w.Node, want, w.Mark.Salt), ".")
	if w.Mark.Stage = mark.Done; w.Node.State != spec.Stopped {
		w.Mark.Stage, w.Start, w.Finish = stage, true, true
	}
}

// loginOf is the user that a playbook would log in as.
func loginOf(w *backend.Work) string {
	ci := w.Node.CloudInit
	if i := slices.IndexFunc(ci.Users, func(u spec.User) bool { return len(u.SSHKeys) > 0 }); i >= 0 && ci.User == "" && len(ci.SSHKeys) == 0 {
		return ci.Users[i].Name
	}
	return cmp.Or(ci.User, w.Source.Quirks.User)
}

// digestFields are the parts of a mark's digest, in order. They are apart so that a plan can name
// what changed, and ignore_changes can leave one out.
var digestFields = []string{"cloud_init", "networks", "fqdn"}

func (p *planner) digests(n *spec.Node, a spec.Allocation, salt string) []string {
	part := func(s spec.Settings, a spec.Allocation) string {
		only := *n
		only.Settings = s
		return p.tools.Digest(spec.Member{Node: &only, Allocation: a}, salt)
	}
	return []string{
		part(spec.Settings{CloudInit: n.CloudInit, Distro: n.Distro, RebootWindow: n.RebootWindow}, spec.Allocation{Index: a.Index, Window: a.Window}),
		part(spec.Settings{Networks: n.Networks}, spec.Allocation{NICs: a.NICs}),
		part(spec.Settings{FQDN: n.FQDN}, spec.Allocation{}),
	}
}

func buildName(template, build string) string {
	if build == "" {
		return template
	}
	return template + "@" + build
}

func addressList(a spec.Allocation) string {
	var texts []string
	for _, addr := range a.Addresses() {
		texts = append(texts, addr.String())
	}
	return strings.Join(texts, " ")
}
