package apply

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// checkInput adds to the known faults those that show without a platform.
func checkInput(d *spec.Deployment, known spec.Faults) spec.Faults {
	if d.State == spec.Absent {
		return known
	}
	faults := cloudinit.Check(d.Nodes())
	quirks := distroQuirks{}
	for _, n := range d.Nodes() {
		if _, err := quirks.of(n.Distro); err != nil {
			faults.Add(n.Path("distro"), "there is no such distro", spec.Suggest(n.Distro, templates.Names()))
		}
	}
	return addFaults(known, faults)
}

// distroQuirks reads each recipe once.
type distroQuirks map[string]spec.Quirks

func (known distroQuirks) of(distro string) (spec.Quirks, error) {
	if _, read := known[distro]; !read && distro != "" {
		recipe, err := templates.Lookup(distro)
		if err != nil {
			return spec.Quirks{}, err
		}
		known[distro] = recipe.Quirks
	}
	return known[distro], nil
}

// prepare reads the platform, plans, and checks the plan. It writes nothing.
func prepare(ctx context.Context, b backend.Backend, d *spec.Deployment, known spec.Faults) (*round, error) {
	world, err := b.Observe(ctx)
	if err != nil {
		return nil, err
	}
	quirks := distroQuirks{}
	for _, n := range d.Nodes() {
		if q, err := quirks.of(n.Distro); err == nil && n.Distro != "" && world.Sources[n.Name] != nil {
			own := *world.Sources[n.Name] // nodes share their source
			own.Distro, own.Quirks = n.Distro, q
			world.Sources[n.Name] = &own
		}
	}
	p := plan.Make(d, world, plan.Tools{Diff: b.Diff, Digest: cloudinit.Digest, Salt: newSalt})
	r := newRound(b, d, world, p)
	r.lendSeeds() // a platform may limit their size
	warnings, faults, err := b.Check(ctx, r.work)
	if err != nil {
		return nil, err
	}
	p.ShowIDs()
	p.Warnings = append(p.Warnings, warnings...)
	p.Faults.Join(faults...)
	if _, execs := b.(backend.Execer); !execs {
		for _, g := range d.Groups {
			if g.Update.Health != "" {
				p.Faults.Add("sets."+g.Name+".update.health", d.Platform()+" cannot run a command in a guest", "drop it, and roll with update.only")
			}
		}
	}
	p.Faults = addFaults(known, p.Faults)
	if s, ok := b.(backend.Surrounder); ok {
		r.chores = s.Chores(r.work)
	}
	for _, c := range r.chores {
		p.Changes = append(p.Changes, plan.Change{Node: c.Name, Action: c.Action, Reason: c.Reason})
	}
	return r, nil
}

// newSalt has only letters and digits, as it is also the nonce in the names of uploads.
func newSalt() string { return strings.ToLower(rand.Text()[:12]) }

// lendSeeds gives each node that needs a seed the means to render it. Each is rendered here once, so
// that a bad template shows before the first write, and dropped, as thousands would fill the memory.
func (r *round) lendSeeds() {
	renderer := cloudinit.NewRenderer(r.peers())
	for _, w := range r.work {
		if !w.Create && !w.Replace {
			continue
		}
		member := spec.Member{Node: w.Node, Allocation: w.Mark.Allocation}
		options := cloudinit.Options{Quirks: w.Source.Quirks, Salt: w.Mark.Salt, Baked: w.Source.Packages}
		w.Seed = func() (spec.Seed, error) { return renderer.Render(member, options) }
		if len(r.plan.Faults) == 0 { // after a fault, the allocation may be incomplete
			if _, err := w.Seed(); err != nil {
				r.plan.Faults.Join(Fail(err).Faults...)
			}
		}
	}
}

// peers are the nodes as they will be after this run, with those of sets that the input leaves out.
func (r *round) peers() []spec.Member {
	allocations := map[*spec.Node]spec.Allocation{}
	for _, w := range r.work {
		allocations[w.Node] = w.Mark.Allocation
	}
	var peers []spec.Member
	for _, n := range r.d.Nodes() {
		if a, planned := allocations[n]; planned {
			peers = append(peers, spec.Member{Node: n, Allocation: a})
		}
	}
	return append(peers, membersOf(r.d, slices.DeleteFunc(slices.Clone(r.plan.Idle), func(m *backend.Machine) bool {
		_, named := r.d.Sets[m.Mark.Set]
		return named
	}))...)
}

// Render gives each node's seed as it would be on an empty platform. It needs no server.
func Render(d *spec.Deployment, emit func(node string, seed spec.Seed) error) error {
	if faults := checkInput(d, nil); len(faults) > 0 {
		return faults
	}
	members, err := plan.Members(d)
	if err != nil {
		return err
	}
	renderer, quirks := cloudinit.NewRenderer(members), distroQuirks{}
	for _, m := range members {
		q, _ := quirks.of(m.Distro) // checked above
		seed, err := renderer.Render(m, cloudinit.Options{Quirks: q})
		if err == nil {
			err = emit(m.Name, seed)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
