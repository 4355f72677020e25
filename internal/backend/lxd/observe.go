package lxd

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const parallelReads = 8

// Observe reads the project, once the server has finished what a killed run left it doing.
func (b *Backend) Observe(ctx context.Context) (*backend.World, error) {
	world := &backend.World{UniqueNames: true, Scope: b.api.Project, Sources: map[string]*backend.Source{}}
	var reads errgroup.Group
	reads.Go(func() (err error) { b.catalog, err = b.api.Catalog(ctx); return err })
	reads.Go(func() (err error) { world.Machines, err = b.settled(ctx); return err })
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	b.setSparesAside(world)

	reads.SetLimit(parallelReads)
	for _, m := range world.Machines {
		switch inst := instanceOf(m); {
		case b.api.Foreign(inst):
		case inst.Unreadable():
			world.Blind = append(world.Blind, fmt.Sprintf("instance %s on %s cannot be read", m.Name, m.Host))
		case b.ours(m):
			reads.Go(func() error { return b.readSnapshots(ctx, m) })
		}
	}
	reads.Go(func() error { return b.readSizes(ctx) })
	world.Hosts = make([]backend.Host, len(b.catalog.Members))
	for i, member := range b.catalog.Members {
		world.Hosts[i] = backend.Host{Name: member.Name, Online: member.Status == "Online"}
		reads.Go(func() error { return b.readMemory(ctx, &world.Hosts[i], world.Machines) })
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	resolved := map[[2]string]*backend.Source{}
	for _, n := range b.d.Nodes() {
		key := [2]string{n.Path("template"), n.LXD.Type}
		if resolved[key] == nil {
			resolved[key] = b.source(n)
		}
		world.Sources[n.Name] = resolved[key]
	}
	return world, nil
}

func (b *Backend) settled(ctx context.Context) ([]*backend.Machine, error) {
	operations, err := b.api.Operations(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the operations: %w", err)
	}
	machines, err := b.machines(ctx)
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, m := range machines {
		names[m.Name] = b.ours(m)
	}
	for _, n := range b.d.Nodes() {
		names[n.VMName] = true
	}
	// With no node in the input, as for `absent`, an instance that is still to appear may have any name.
	waited, err := b.api.Settle(ctx, operations, func(name string) bool {
		ours, known := names[name]
		return ours || strings.HasPrefix(name, b.sparePrefix()) || !known && b.d.State == spec.Absent
	})
	if err != nil || !waited {
		return machines, err
	}
	return b.machines(ctx)
}

// machines lists the instances, with those of other projects: they may be on the same bridges.
func (b *Backend) machines(ctx context.Context) ([]*backend.Machine, error) {
	instances, err := b.api.Instances(ctx)
	if err != nil {
		return nil, err
	}
	machines := make([]*backend.Machine, len(instances))
	for i, inst := range instances {
		machines[i] = b.describe(inst)
	}
	slices.SortFunc(machines, func(x, y *backend.Machine) int { return spec.NaturalOrder(x.ID, y.ID) })
	return machines, nil
}

func (b *Backend) readSnapshots(ctx context.Context, m *backend.Machine) error {
	var links []string
	err := b.api.Get(ctx, api.Path("instances", m.ID, "snapshots"), &links)
	if m.Snapshots = len(links) > 0; api.Is(err, http.StatusNotFound) {
		return nil // it has just gone, which the first write finds out
	}
	return api.Failed("list the snapshots of", m.ID, err)
}

// readMemory counts each limit as promised. The server is slow to answer, so it is asked only if that matters.
func (b *Backend) readMemory(ctx context.Context, host *backend.Host, machines []*backend.Machine) error {
	exists := map[string]bool{}
	for _, m := range machines {
		if m.Mark != nil && m.Mark.Deployment == b.d.Name {
			exists[m.Mark.Name] = true
		}
	}
	if !host.Online || !slices.ContainsFunc(b.d.Nodes(), func(n *spec.Node) bool { return n.Memory > 0 && !exists[n.Name] }) {
		return nil
	}
	var resources struct{ Memory struct{ Total int64 } }
	err := b.api.Get(ctx, b.api.On(host.Name, api.Path("resources")), &resources)
	if ctx.Err() != nil || err != nil { // the check is optional, and a restricted client may not make it
		return ctx.Err()
	}
	host.Memory, host.Free = resources.Memory.Total, resources.Memory.Total
	for _, m := range machines {
		if m.Host == host.Name && m.Running {
			host.Free -= m.Memory
		}
	}
	return nil
}

// origin is a node's image, and the type of instance that it gives.
type origin struct {
	image api.ImageSource
	kind  string
}

func originOf(t *backend.Target) origin { return t.Source.Data.(origin) }

// source resolves a node's template. An image on a remote has no build, so that no node is out of
// date only because its vendor has published again.
func (b *Backend) source(n *spec.Node) *backend.Source {
	o := origin{kind: cmp.Or(n.LXD.Type, spec.LXDContainer)}
	s := &backend.Source{Hosts: b.catalog.Online(), Data: o}
	name, remote, err := b.api.Remote(n.Template)
	if remote != nil {
		o.image = *remote
		s.Template, s.Data = n.Template, o
		return s
	}
	var image *api.Image
	if err == nil {
		image, err = b.catalog.Image(name)
	}
	if s.Faults = api.At(n.Path("template"), err); err != nil {
		return s
	}
	if cmp.Or(n.LXD.Type, image.Type) != image.Type {
		s.Faults.Add(n.Path("lxd.type"), fmt.Sprintf("%s is the image of a %s", n.Template, image.Type), "name another image, or drop the type")
	}
	s.Data = origin{api.ImageSource{Type: "image", Fingerprint: image.Fingerprint}, image.Type}
	// Any other image goes by its fingerprint alone, so that naming it another way changes nothing.
	s.Template = fmt.Sprintf("%.12s", image.Fingerprint)
	if m := image.Build(); m != nil {
		s.Template, s.Build, s.Distro, s.Quirks, s.Packages = m.Name, m.Build, m.Distro, m.Quirks, m.Packages
	}
	return s
}
