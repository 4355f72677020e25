package proxmox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// readsPerHost is enough to keep a host's API workers busy.
const readsPerHost = 6

// Observe reads every VM's configuration: a clone call can set no tag, so only the notes tell
// whose a half-made VM is.
func (b *Backend) Observe(ctx context.Context) (*backend.World, error) {
	c, err := b.read(ctx)
	if err != nil {
		return nil, err
	}
	if waited, err := b.awaitClones(ctx, c); err != nil {
		return nil, err
	} else if waited {
		if c, err = b.read(ctx); err != nil {
			return nil, err
		}
	}
	b.cluster = c
	b.rivals.reset(c)
	world := &backend.World{Hosts: c.capacity(), Machines: c.machines, Blind: c.blind, Sources: map[string]*backend.Source{}}
	if !c.heldSomewhere("VM.Audit") {
		world.Faults.Add("proxmox.token", "the privilege VM.Audit is missing on /vms, so no VM can be seen", "grant it there, or on a pool")
	}
	if b.d.State != spec.Absent {
		sources := map[string]*backend.Source{}
		for _, n := range b.d.Nodes() {
			world.Faults.Join(b.refusals(n)...)
			key := sourceKey(n)
			if sources[key] == nil || len(sources[key].Faults) > 0 && b.d.Declared("sets."+n.Set+".nodes."+n.Name) {
				sources[key] = c.source(n)
			}
			world.Sources[n.Name] = sources[key]
		}
	}
	return world, nil
}

func (b *Backend) read(ctx context.Context) (*cluster, error) {
	c := &cluster{}
	var nodes []api.Node
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) { nodes, err = b.api.Nodes(gctx); return })
	g.Go(func() (err error) { c.resources, err = b.api.Resources(gctx); return })
	g.Go(func() (err error) { c.permissions, err = b.api.Permissions(gctx); return })
	if err := g.Wait(); err != nil {
		return nil, fmt.Errorf("read the cluster: %w", err)
	}
	for _, n := range nodes {
		c.hosts = append(c.hosts, &host{Node: n})
	}
	r := &reading{Backend: b, c: c, listed: map[string]bool{}}
	g, gctx = errgroup.WithContext(ctx)
	for _, h := range c.hosts {
		g.Go(func() error { return r.host(gctx, h) })
	}
	g.Go(func() (err error) { c.rules, err = b.readRules(gctx, c); return })
	if err := g.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(c.machines, func(a, b *backend.Machine) int { return locate(a).ID - locate(b).ID })
	slices.SortFunc(c.templates, func(a, b *template) int { return a.ID - b.ID })
	slices.Sort(c.blind)
	return c, nil
}

// reading fills a cluster from several goroutines.
type reading struct {
	*Backend
	mu sync.Mutex
	c  *cluster
	// listed holds the shared storages that some host has listed already.
	listed map[string]bool
}

func (r *reading) host(ctx context.Context, h *host) error {
	guests := slices.DeleteFunc(slices.Clone(r.c.resources), func(x api.Resource) bool { return x.Host != h.Name || x.Type != "qemu" })
	why := "it is offline"
	if h.Status != "offline" {
		err := r.reachable(ctx, h, guests)
		if h.up = err == nil; !api.IsUnreachable(err) {
			return err
		}
		why = err.Error()
	}
	// The template flag may be stale, but a template never turns back into a VM.
	if guests = slices.DeleteFunc(guests, func(x api.Resource) bool { return bool(x.Template) }); len(guests) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.c.blind = append(r.c.blind, fmt.Sprintf("host %s has %d VMs that cannot be read (%s)", h.Name, len(guests), why))
	}
	return nil
}

func (r *reading) reachable(ctx context.Context, h *host, guests []api.Resource) error {
	list, err := r.api.VMs(ctx, h.Name)
	if err != nil {
		return fmt.Errorf("list the VMs of %s: %w", h.Name, err)
	}
	h.live = make(map[int]api.Resource, len(list))
	for _, vm := range list {
		h.live[int(vm.ID)] = vm
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(readsPerHost)
	g.Go(func() error { return r.storages(ctx, h) })
	g.Go(func() (err error) { h.bridges, err = r.api.Bridges(ctx, h.Name); return })
	for _, guest := range guests {
		g.Go(func() error { return r.guest(ctx, h, guest) })
	}
	return g.Wait()
}

func (r *reading) guest(ctx context.Context, h *host, res api.Resource) error {
	vm, config, err := r.follow(ctx, res.VM())
	if errors.Is(err, errGone) {
		return nil
	}
	live, listed := h.live[vm.ID]
	if err == nil && (!listed || vm.Host != h.Name) {
		live, err = r.api.Status(ctx, vm)
	}
	if err != nil {
		return failed("read", vm, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if config.Bool("template") {
		r.c.templates = append(r.c.templates, newTemplate(vm, config, string(res.Pool)))
		return nil
	}
	m := &backend.Machine{Running: live.Status == "running", Data: &state{pool: string(res.Pool), ha: res.HAState != ""}}
	describe(m, vm, config)
	r.c.machines = append(r.c.machines, m)
	return nil
}

// errGone is a VM that the cluster no longer lists.
var errGone = errors.New("it no longer exists")

// follow reads a VM's configuration as it runs, without pending changes, wherever it has migrated to.
// Only the cluster's list can say that it is gone.
func (b *Backend) follow(ctx context.Context, vm api.VM) (api.VM, api.Config, error) {
	for try := 0; ; try++ {
		var config api.Config
		err := b.api.Get(ctx, vm.Path("config"), api.Params{"current": true}, &config)
		// A token scoped to a pool is refused a VM that is gone.
		if try == 3 || !api.IsVMMissing(err) && !api.IsForbidden(err) {
			return vm, config, err
		}
		resources, err := b.api.Resources(ctx)
		if err != nil {
			return vm, nil, err
		}
		i := slices.IndexFunc(resources, func(r api.Resource) bool { return int(r.ID) == vm.ID && r.Type == "qemu" })
		if i < 0 {
			return vm, nil, errGone
		}
		vm = resources[i].VM()
	}
}

// awaitClones waits for clone tasks that a killed run may have left, as a clone shows its mark only
// when it ends.
func (b *Backend) awaitClones(ctx context.Context, c *cluster) (waited bool, err error) {
	if !slices.ContainsFunc(c.machines, cloning) {
		return false, nil
	}
	ours := 0
	for _, m := range c.machines {
		if m.Mark != nil && m.Mark.Deployment == b.d.Name && m.Mark.Stage == mark.Done {
			ours++
		}
	}
	if ours >= len(b.d.Nodes()) && b.d.State != spec.Absent {
		return false, nil // nothing is missing, so somebody else's clone need not hold us up
	}
	for _, h := range c.hosts {
		if h.up {
			err = b.awaitTasks(ctx, h.Name, "qmclone", 30*time.Minute)
		}
		if err != nil {
			return false, fmt.Errorf("wait for a clone on %s that may be one of ours: %w", h.Name, err)
		}
	}
	return true, nil
}

func cloning(m *backend.Machine) bool { return stateOf(m).config["lock"] == "clone" && m.Mark == nil }
