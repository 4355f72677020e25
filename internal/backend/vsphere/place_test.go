package vsphere_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vspheretest"
)

func TestEachNodeGoesWhereItSays(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	s.AddTemplate("other")
	s.addFolder("/DC0/vm", "Prod VMs")
	pool, err := s.Finder.ResourcePool(ctx, "/DC0/host/DC0_C1/Resources")
	s.Must(err)
	_, err = pool.Create(ctx, "gold", types.DefaultResourceConfigSpec())
	s.Must(err)
	const sets = `
sets:
  a:
    vsphere: {resource_pool: gold, folder: Prod VMs}
    storage: LocalDS_1
    networks: [{bridge: DC0_DVPG0}]
    nodes: {a1: {}, a2: {template: other, vsphere: {clone: linked}}}
  b: {nodes: {near: {}, far: {storage: LocalDS_1, vsphere: {datacenter: DC1, cluster: DC1_C1}}}}`
	s.Apply(sets)
	for name, want := range map[string]string{
		"a1":   "/DC0/vm/Prod VMs /DC0/host/DC0_C1/Resources/gold [LocalDS_1] dvportgroup false",
		"a2":   "/DC0/vm/Prod VMs /DC0/host/DC0_C1/Resources/gold [LocalDS_1] dvportgroup true",
		"near": "/DC0/vm /DC0/host/DC0_C0/Resources [LocalDS_0] VM Network false",
		"far":  "/DC1/vm /DC1/host/DC1_C1/Resources [LocalDS_1] VM Network false",
	} {
		vm := s.VM(name)
		network, _, _ := strings.Cut(vcenter.NetworkID(vm.NICs()[0].GetVirtualDevice().Backing), "-")
		store := strings.Fields(vcenter.FileOf(vm.BootDisk()).FileName)[0]
		same(t, name, fmt.Sprintf("%s %s %s %s %t", s.Path(vm.Parent), s.Path(vm.ResourcePool), store, network, vcenter.Linked(vm.BootDisk())), want)
	}
	contract.Warns(t, s.Expect("", sets, `sets: {a: {storage: LocalDS_0}}`), "Drover moves no VM")
}

func TestNodesSpreadOverTheHostsThatCanHoldThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	hosts := func(r map[string]bool) (all []string) {
		for name, n := range s.Nodes() {
			if !r[name] {
				all, r[name] = append(all, n.Host), true
			}
		}
		slices.Sort(all)
		return all
	}
	seen := map[string]bool{}
	s.Apply(`sets: {web: {count: 2}}`)
	same(t, "the hosts", fmt.Sprint(hosts(seen)), "[DC0_C0_H0 DC0_C0_H1]")
	vspheretest.Edit(s.Server, "DC0_C0_H0", func(h *simulator.HostSystem) { h.Runtime.InMaintenanceMode = true })
	s.Apply(`sets: {web: {count: 4}, db: {count: 1, hosts: [DC0_C1_H1]}}`)
	same(t, "the hosts", fmt.Sprint(hosts(seen)), "[DC0_C0_H1 DC0_C0_H1 DC0_C1_H1]")

	other, err := s.Finder.HostSystem(ctx, "/DC0/host/DC0_C0/DC0_C0_H1")
	s.Must(err)
	s.Wait(s.Handle("web-0").Relocate(ctx, types.VirtualMachineRelocateSpec{Host: new(other.Reference())}, ""))
	s.Expect("", `sets: {web: {count: 4}}`)
}

func TestBadInputIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	for _, parent := range []string{"a", "b"} {
		s.addFolder("/DC0/vm", parent)
		s.addFolder("/DC0/vm/"+parent, "web")
	}
	s.copyVM("base", "taken")
	s.AddTemplate("bare")
	vspheretest.Edit(s.Server, "bare", func(vm *simulator.VirtualMachine) { vm.Snapshot = nil })
	var noise strings.Builder
	for i := range uint32(30000) {
		fmt.Fprintf(&noise, "%x", i*i*2654435761)
	}
	for set, words := range map[string][]string{
		`vsphere: {datacenter: DC7}`:        {"sets.web.vsphere.datacenter", "DC0, DC1"},
		`vsphere: {datacenter: DC1}`:        {"vsphere.cluster", "DC1_C0, DC1_C1", "vsphere.datastore", "LocalDS_0, LocalDS_1"},
		`vsphere: {cluster: main}`:          {"sets.web.vsphere.cluster", "DC0_C0, DC0_C1"},
		`vsphere: {resource_pool: gold}`:    {"sets.web.vsphere.resource_pool", "Resources"},
		`vsphere: {folder: web}`:            {"sets.web.vsphere.folder", "matches 2", "/DC0/vm/a/web", "/DC0/vm/b/web"},
		`storage: nfs, hosts: [esx1]`:       {"sets.web.storage", "LocalDS_0, LocalDS_1", "sets.web.hosts", "DC0_C0_H0"},
		`networks: [{bridge: vm network}]`:  {"sets.web.networks[0].bridge", `did you mean "VM Network"`, "DC0_DVPG0"},
		`networks: [{}, {}]`:                {"networks[1].bridge", "name its network"},
		`template: bass`:                    {"sets.web.template", "bare, base"},
		`template: taken`:                   {"not a template"},
		`vm_name: Taken`:                    {"sets.web.vm_name", "/DC0/vm/taken"},
		`disk: 1GiB`:                        {"sets.web.disk", "cannot shrink"},
		`memory: 1001MiB`:                   {"sets.web.memory", "4MiB"},
		`memory: 100GiB`:                    {"sets.web.memory", "no host has room"},
		`disk: 9, vsphere: {clone: linked}`: {"sets.web.disk", "linked clone"},
		`update: {health: "true"}`:          {"sets.web.update.health"},
		`proxmox: {vmid: 100}`:              {"sets.web.proxmox", "vsphere cannot honour"},

		`template: bare, vsphere: {clone: linked}`:                                {"sets.web.vsphere.clone", "snapshot"},
		`vsphere: {extra_config: {guestinfo.userdata: x}}`:                        {"vsphere.extra_config.guestinfo.userdata"},
		`vsphere: {seed: vapp}, cloud_init: {vendor_data: "#!/bin/sh\ntrue"}`:     {"sets.web.cloud_init.vendor_data", "vApp"},
		`vsphere: {seed: vapp}, cloud_init: {meta_data: "zone: a"}`:               {"sets.web.cloud_init.meta_data", "zone"},
		`cloud_init: {files: [{path: /noise, content: x` + noise.String() + `}]}`: {"sets.web.cloud_init", "guestinfo.userdata", "64KiB"},
		`balloon: 0, tags: [a], protection: true, networks: [{vlan: 7, model: virtio}]`: {
			"sets.web.balloon", "sets.web.tags", "sets.web.protection", "networks[0].vlan", "networks[0].model", "vsphere cannot honour"},
	} {
		s.refuses(words, `sets: {web: {count: 1, `+set+`}}`)
	}
	s.Deny("Network.Assign", "VirtualMachine.Config.Memory", "VirtualMachine.Config.Rename")
	s.refuses([]string{"Network.Assign on /DC0/network/VM Network", "lacks VirtualMachine.Config.Memory on /DC0/vm;"}, one, `defaults: {memory: 1GiB}`)
	s.Deny()
	s.Expect("create web-0", one, `sets: {web: {vm_name: taken, agent: true, vsphere: {folder: b/web}}}`)
}

func TestAFullDatastoreIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	vspheretest.Edit(s.Server, "base", func(vm *simulator.VirtualMachine) { vm.Summary.Storage.Committed = 2 << 30 })
	vspheretest.Edit(s.Server, "LocalDS_0", func(d *simulator.Datastore) { d.Summary.FreeSpace = 3 << 30 })
	s.refuses([]string{"LocalDS_0 has 3GiB free", "take 4GiB"}, `sets: {web: {count: 2}}`)
}
