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

const (
	// readsPerHost is enough to keep a host's API workers busy.
	readsPerHost = 6
	// cloneTime is how long a full copy of a large disk may take.
	cloneTime = 30 * time.Minute
)

// Observe reads every VM's configuration: a clone call can set no tag, so only the notes tell
// whose a half-made VM is.
func (b *Backend) Observe(ctx context.Context) (*backend.World, error) {
	c, err := b.read(ctx)
	if err == nil && b.mayOwnARunningClone(c) {
		if err := b.awaitClones(ctx, c); err != nil {
			return nil, err
		}
		c, err = b.read(ctx)
	}
	if err != nil {
		return nil, err
	}
	b.cluster = c
	b.resetNewcomers()
	if err := b.readDetails(ctx); err != nil {
		return nil, err
	}
	world := &backend.World{
		Hosts: c.capacity(), Machines: c.machines, Unreadable: c.unreadable, Complete: b.completeSnapshots,
		Templates: map[string]mark.Hardware{},
	}
	for ref, config := range c.templateConfigs {
		world.Templates[ref] = hardwareOf(config)
	}
	if !c.heldSomewhere("VM.Audit") {
		world.Faults.Add("proxmox.token", "the privilege VM.Audit is missing on /vms, so no VM can be seen", "grant it there, or on a pool")
	}
	for _, n := range b.deployment.Wanted() {
		world.Faults.Join(b.refusals(n)...)
	}
	world.Sources, err = backend.ResolveSources(b.deployment, sourceOptions, c.source)
	return world, err
}

// readDetails reads what only some nodes need.
func (b *Backend) readDetails(ctx context.Context) error {
	firewalled, wantsDevices := map[string]bool{}, false
	for _, n := range b.deployment.Nodes() {
		wantsDevices = wantsDevices || len(n.Proxmox.PCI)+len(n.Proxmox.USB) > 0
		if n.Proxmox.Firewall != nil {
			for _, name := range []string{n.Name, n.MovedFrom, n.Adopt, n.VMName} {
				firewalled[name] = true
			}
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsPerHost * max(1, len(b.cluster.hosts)))
	if wantsDevices {
		reads.Go(func() error { return b.readMappings(ctx) })
	}
	for _, m := range b.cluster.machines {
		isOurs := m.BelongsTo(b.deployment.Name)
		if isOurs {
			reads.Go(func() error { return b.proveNeverBooted(ctx, m) })
		}
		mayBeAdopted := !m.Marked() && (firewalled[m.ID] || (m.Name != "" && firewalled[m.Name]))
		if mayBeAdopted || (isOurs && firewalled[m.Mark.Name]) {
			reads.Go(func() (err error) {
				stateOf(m).firewall, err = b.readFirewall(ctx, locate(m))
				return err
			})
		}
	}
	return reads.Wait()
}

func (b *Backend) read(ctx context.Context) (*cluster, error) {
	c := &cluster{templateConfigs: map[string]api.Config{}}
	var nodes []api.Node
	first, firstCtx := errgroup.WithContext(ctx)
	first.Go(func() (err error) {
		c.resources, nodes, err = b.api.Inventory(firstCtx)
		return err
	})
	first.Go(func() (err error) {
		c.permissions, err = b.api.Permissions(firstCtx)
		return err
	})
	if err := first.Wait(); err != nil {
		return nil, fmt.Errorf("read the cluster: %w", err)
	}
	if len(nodes) == 0 {
		return nil, errors.New("read the cluster: it lists no host, so its list of VMs proves nothing")
	}

	r := &reading{Backend: b, cluster: c, listed: map[string]bool{}}
	rest, restCtx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		h := &host{Node: n}
		c.hosts = append(c.hosts, h)
		rest.Go(func() error { return r.host(restCtx, h) })
	}
	rest.Go(func() (err error) {
		c.rules, err = b.readRules(restCtx, c)
		return err
	})
	if err := rest.Wait(); err != nil {
		return nil, err
	}
	r.sortOut()
	return c, nil
}

// reading fills a cluster from several goroutines.
type reading struct {
	*Backend
	cluster *cluster

	mu     sync.Mutex
	guests []guest
	// listed holds the shared storages that some host has listed already.
	listed map[string]bool
}

// guest is a VM or a template as it was read.
type guest struct {
	vm       api.VM
	config   api.Config
	resource api.Resource
	running  bool
}

func (r *reading) host(ctx context.Context, h *host) error {
	resources := slices.DeleteFunc(slices.Clone(r.cluster.resources), func(x api.Resource) bool { return x.Host != h.Name || x.Type != "qemu" })
	why := "it is offline"
	if h.Status != "offline" {
		err := r.reachable(ctx, h, resources)
		h.up = err == nil
		if !api.IsUnreachable(err) {
			return err
		}
		why = err.Error()
	}
	// The template flag may be stale, but a template never turns back into a VM.
	resources = slices.DeleteFunc(resources, func(x api.Resource) bool { return bool(x.Template) })
	if len(resources) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.cluster.unreadable = append(r.cluster.unreadable, fmt.Sprintf("host %s has %d VMs that cannot be read (%s)", h.Name, len(resources), why))
	}
	return nil
}

func (r *reading) reachable(ctx context.Context, h *host, resources []api.Resource) error {
	reads, ctx := errgroup.WithContext(ctx)
	live := sync.OnceValues(func() (map[int]api.Resource, error) { return r.liveVMs(ctx, h.Name) })
	reads.Go(func() error {
		_, err := live()
		return err
	})
	reads.Go(func() error { return r.storages(ctx, h) })
	reads.Go(func() (err error) {
		h.bridges, err = r.api.Bridges(ctx, h.Name)
		return err
	})
	reads.Go(func() error {
		guests, ctx := errgroup.WithContext(ctx)
		guests.SetLimit(readsPerHost)
		for _, resource := range resources {
			guests.Go(func() error { return r.guest(ctx, resource, live) })
		}
		return guests.Wait()
	})
	return reads.Wait()
}

func (r *reading) liveVMs(ctx context.Context, host string) (map[int]api.Resource, error) {
	list, err := r.api.VMs(ctx, host)
	if err != nil {
		return nil, fmt.Errorf("list the VMs of %s: %w", host, err)
	}
	live := make(map[int]api.Resource, len(list))
	for _, vm := range list {
		live[int(vm.ID)] = vm
	}
	return live, nil
}

func (r *reading) guest(ctx context.Context, resource api.Resource, liveVMs func() (map[int]api.Resource, error)) error {
	vm, config, err := r.follow(ctx, resource.VM())
	if errors.Is(err, backend.ErrGone) {
		return nil
	}
	if err != nil {
		return failed("read", vm, err)
	}
	live, err := liveVMs()
	if err != nil {
		return err
	}
	status, listed := live[vm.ID]
	if !listed || vm.Host != resource.Host {
		status, err = r.api.Status(ctx, vm)
	}
	if err != nil {
		return failed("read", vm, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.guests = append(r.guests, guest{vm, config, resource, status.Status == "running"})
	return nil
}

// sortOut describes the templates first, as a clone is partly known by its template.
func (r *reading) sortOut() {
	c := r.cluster
	slices.Sort(c.unreadable)
	slices.SortFunc(r.guests, func(a, b guest) int { return a.vm.ID - b.vm.ID })
	for _, g := range r.guests {
		if g.config.Bool("template") {
			t := newTemplate(g.vm, g.config, string(g.resource.Pool))
			name, build := t.identity()
			c.templates = append(c.templates, t)
			c.templateConfigs[mark.Boot{Template: name, Build: build}.Ref()] = g.config
		}
	}
	for _, g := range r.guests {
		if g.config.Bool("template") {
			continue
		}
		known := &backend.Machine{Running: g.running, Data: &state{pool: string(g.resource.Pool), ha: g.resource.HAState != ""}}
		m := c.describe(known, g.vm, g.config)
		if r.isDonor(m) {
			c.donors = append(c.donors, m)
		} else {
			c.machines = append(c.machines, m)
		}
	}
}

// mayOwnARunningClone reports whether a clone that is under way may be one that a killed run began.
// A clone shows its mark only when it ends.
func (b *Backend) mayOwnARunningClone(c *cluster) bool {
	if !slices.ContainsFunc(c.machines, isBeingCloned) {
		return false
	}
	finished := 0
	for _, m := range c.machines {
		if m.BelongsTo(b.deployment.Name) && !m.Mark.Unfinished() && !m.Mark.Removed() {
			finished++
		}
	}
	return finished < len(b.deployment.Nodes()) || b.deployment.State == spec.Absent
}

func isBeingCloned(m *backend.Machine) bool { return m.Lock == "clone" && m.Mark == nil }

func (b *Backend) awaitClones(ctx context.Context, c *cluster) error {
	for _, h := range c.hosts {
		if !h.up {
			continue
		}
		if err := b.awaitTasks(ctx, h.Name, "qmclone", cloneTime); err != nil {
			return fmt.Errorf("wait for a clone on %s that may be one of ours: %w", h.Name, err)
		}
	}
	return nil
}
