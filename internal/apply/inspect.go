package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Inspect lists a deployment's nodes from their marks, and looks once at each running guest.
// It needs only the deployment's name and connection, and writes nothing.
func Inspect(ctx context.Context, open backend.Opener, d *spec.Deployment) *Result {
	b, err := open(ctx, d)
	if err != nil {
		return Fail(err)
	}
	defer b.Close()
	world, err := b.Observe(ctx)
	if err != nil {
		return Fail(err)
	}
	machines, warnings, err := plan.Owned(d.Name, world)
	if err != nil {
		return Fail(err)
	}
	slices.SortStableFunc(machines, func(a, b *backend.Machine) int { return spec.NaturalOrder(a.Mark.Set, b.Mark.Set) })

	guests, slots := make([]backend.Guest, len(machines)), make(chan struct{}, nodesPerHost)
	var wg sync.WaitGroup
	for i, m := range machines {
		if m.Running && (d.Wait == spec.WaitCloudInit || d.Wait == spec.WaitRunning && len(m.Mark.Addresses()) == 0) {
			slots <- struct{}{}
			wg.Go(func() { guests[i] = glance(ctx, b, m); <-slots })
		}
	}
	wg.Wait()
	if err := ctx.Err(); err != nil {
		return Fail(err)
	}

	result, notes := newResult(), &byText{}
	for i, m := range machines {
		result.Nodes = append(result.Nodes, describe(*m.Mark, m, guests[i]))
		if guests[i].Waiting != "" {
			notes.add(m.Mark.Name, "not ready: waiting for "+guests[i].Waiting)
		}
	}
	result.Warnings = append(result.Warnings, slices.Concat(warnings, world.Blind, notes.lines())...)
	result.Hosts, result.HostsFile = world.Hosts, cloudinit.HostsFile(membersOf(d, machines))
	result.Msg = fmt.Sprintf("deployment %s has %s", d.Name, count(len(machines), "node"))
	return result
}

// membersOf describes nodes of which only the marks are known.
func membersOf(d *spec.Deployment, machines []*backend.Machine) (members []spec.Member) {
	for _, m := range machines {
		if m.Mark.Stage != mark.Holder {
			n := &spec.Node{Name: m.Mark.Name, Set: m.Mark.Set, Deployment: d}
			n.VMName, n.FQDN = cmp.Or(m.Name, n.Name), m.Mark.FQDN
			members = append(members, spec.Member{Node: n, Allocation: m.Mark.Allocation})
		}
	}
	return members
}
