package harvester

import (
	"context"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Observe reads the cluster, and resolves the input's names as if the site's objects existed already.
func (b *Backend) Observe(ctx context.Context) (_ *backend.World, err error) {
	b.site, b.faults, b.warnings, b.wants = nil, nil, nil, map[string]*want{}
	b.declareSite()
	var nodes []*spec.Node
	if b.d.State != spec.Absent {
		nodes = b.d.Nodes()
	}
	byName := map[string]*spec.Node{}
	for _, n := range nodes {
		byName[n.VMName] = n
	}
	// A VM that an earlier run began to delete holds its name until it is gone.
	err = kube.Await(ctx, b.timeout, func(ctx context.Context) (waiting string, err error) {
		b.inventory, err = b.read(ctx, b.namespaces(), slices.Concat([]kube.Kind{kube.VM, kube.Instance, kube.Backup, kube.Host}, siteKinds)...)
		if err != nil {
			return "", err
		}
		for name, n := range byName {
			if id := kube.ID(b.namespaceOf(n), name); b.inventory.get(kube.VM, id).Leaving() {
				return kube.VM.Title(id) + " to go, as it is being deleted", nil
			}
		}
		return "", nil
	})
	if err != nil {
		return nil, err
	}
	b.meetSite()

	world := &backend.World{UniqueNames: true, Sources: map[string]*backend.Source{}}
	snapshots := map[string]bool{}
	for _, backup := range b.inventory.objects[kube.Backup] {
		if backup.Text("spec.type") == "snapshot" { // backups outlive their VM, and snapshots do not
			snapshots[kube.ID(backup.Namespace(), backup.Text("spec.source.name"))] = true
		}
	}
	for _, vm := range b.inventory.all(kube.VM) {
		m, instance := &backend.Machine{Snapshots: snapshots[vm.ID()]}, b.inventory.get(kube.Instance, vm.ID())
		describe(m, vm, instance)
		m.Host = instance.Text("status.nodeName")
		// One that cannot start is not running, so that every run reports why. It must still be stopped.
		m.Running = !isHalted(vm) && instance.Text("status.phase") == running
		switch n := byName[vm.Name()]; {
		case n == nil:
		case b.namespaceOf(n) != vm.Namespace():
			m.Name = m.ID // names are unique only within a namespace
		case n.State == spec.Stopped:
			m.Running = !isHalted(vm) || instance != nil
		}
		if m.Mark == nil {
			m.Addresses = allAddresses(instance) // all that is known of a VM made by hand
		}
		world.Machines = append(world.Machines, m)
	}
	resolver := b.newResolver()
	for _, n := range nodes {
		world.Faults.Join(checkOptions(n)...)
		world.Sources[n.Name] = resolver.node(n)
	}
	return world, nil
}

// namespaces are those that the input names.
func (b *Backend) namespaces() []string {
	names := []string{b.Namespace}
	add := func(id string) {
		if namespace, _ := kube.Split(id); namespace != "" {
			names = append(names, namespace)
		}
	}
	for _, m := range b.site {
		add(m.id)
	}
	for _, n := range b.d.Nodes() {
		names = append(names, b.namespaceOf(n))
		add(n.Template)
		for _, network := range n.Networks {
			add(network.Bridge)
		}
		for _, key := range n.Harvester.SSHKeys {
			add(key)
		}
	}
	return names
}

// describe brings a machine up to date with its VM.
func describe(m *backend.Machine, vm, instance kube.Object) {
	m.ID, m.Name, m.Memory, m.MACs, m.Data = vm.ID(), vm.Name(), memoryOf(vm), macsOf(vm, instance), vm
	m.Mark, m.MarkErr = mark.ReadNode(vm.Annotation(markKey))
}

func vmOf(m *backend.Machine) kube.Object { return m.Data.(kube.Object) }

// ours reports whether a VM is a node of this deployment, and no copy of one.
func (b *Backend) ours(vm kube.Object) bool {
	m, err := mark.ReadNode(vm.Annotation(markKey))
	return m != nil && err == nil && m.Deployment == b.d.Name && m.ID == vm.ID()
}
