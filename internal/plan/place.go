package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// placer spreads each set over its hosts. It only ever places new nodes: one that migrated stays put.
type placer struct {
	hosts map[string]*room
	// short counts, by set, the nodes that found no room.
	short map[string]int
}

type room struct {
	backend.Host
	machines int
	bySet    map[string]int
}

func newPlacer(d *spec.Deployment, world *backend.World, owned *ownership) *placer {
	p := &placer{hosts: map[string]*room{}, short: map[string]int{}}
	for _, h := range world.Hosts {
		h.Free += h.Memory * int64(cmp.Or(d.Overcommit, 100)-100) / 100
		p.hosts[h.Name] = &room{Host: h, bySet: map[string]int{}}
	}
	for _, m := range world.Machines {
		if r := p.hosts[m.Host]; r != nil {
			if r.machines++; m.Mark != nil && owned.ours[m.Mark.Name] == m {
				r.bySet[m.Mark.Set]++
			}
		}
	}
	return p
}

// check refuses host names that the platform does not have.
func (p *placer) check(n *spec.Node, faults *spec.Faults) {
	for _, name := range n.Hosts {
		if len(p.hosts) > 0 && p.hosts[name] == nil {
			faults.Add(n.Path("hosts"), fmt.Sprintf("there is no host %q", name), spec.Suggest(name, sortedKeys(p.hosts)))
		}
	}
}

func (p *placer) allowed(n *spec.Node, source *backend.Source) []*room {
	var rooms []*room
	for _, name := range source.Hosts {
		if r := p.hosts[name]; r != nil && r.Online && (len(n.Hosts) == 0 || slices.Contains(n.Hosts, name)) {
			rooms = append(rooms, r)
		}
	}
	return rooms
}

// place picks the host with the fewest nodes of the set, then the most free memory.
func (p *placer) place(n *spec.Node, source *backend.Source, faults *spec.Faults) string {
	if len(p.hosts) == 0 || len(source.Faults) > 0 {
		return ""
	}
	rooms := p.allowed(n, source)
	if len(rooms) == 0 {
		faults.Add(n.Path("hosts"), "none of the allowed hosts is online and has the template, its storage and its bridges",
			"allow one of: "+spec.Names(source.Hosts))
		return ""
	}
	need := memoryOf(n, source)
	if rooms = slices.DeleteFunc(rooms, func(r *room) bool { return r.Memory > 0 && r.Free < need }); len(rooms) == 0 {
		p.short[n.Set]++
		return ""
	}
	best := slices.MinFunc(rooms, func(a, b *room) int {
		return cmp.Or(cmp.Compare(a.bySet[n.Set], b.bySet[n.Set]), cmp.Compare(b.Free, a.Free),
			cmp.Compare(a.machines, b.machines), spec.NaturalOrder(a.Name, b.Name))
	})
	best.bySet[n.Set]++
	best.machines++
	if best.Memory > 0 {
		best.Free -= need
	}
	return best.Name
}

// report says what a set still needs and what is left, given one of its nodes that found no room.
func (p *placer) report(n *spec.Node, source *backend.Source, faults *spec.Faults) {
	var left []string
	for _, r := range p.allowed(n, source) {
		left = append(left, fmt.Sprintf("%s on %s", spec.Size(max(0, r.Free)), r.Name))
	}
	faults.Add(n.Path("memory"), fmt.Sprintf("no host has room for %d of set %s's nodes: %s needs %s of memory, and what is left is %s",
		p.short[n.Set], n.Set, n.Name, spec.Size(memoryOf(n, source)), strings.Join(left, ", ")),
		"lower memory or count, allow more hosts, or raise overcommit")
}

func memoryOf(n *spec.Node, source *backend.Source) int64 {
	return cmp.Or(int64(n.Memory), source.Memory)
}
