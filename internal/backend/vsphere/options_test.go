package vsphere_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vspheretest"
)

func TestExtraConfigLastsOrIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	const role = `defaults: {vsphere: {extra_config: {guestinfo.role: web}}}`
	s.Apply(one)
	s.Expect("pending restart web-0", one, role)
	s.Expect("restart web-0", one, role, allow)
	s.Apply(one, role, "state: stopped")
	s.Expect("start web-0", one, role)
	same(t, "the key", s.VM("web-0").Extra("guestinfo.role"), "web")

	s.refuses([]string{"vsphere.extra_config.vhv.enable", "ignores"}, one, allow, `defaults: {vsphere: {extra_config: {vhv.enable: "TRUE"}}}`)
	s.refuses([]string{"vsphere.extra_config.vmx.x", "ignores"}, `sets: {db: {count: 1, vsphere: {extra_config: {vmx.x: a}}}}`)
	// Of any other key, the first restart shows it.
	ignored := `defaults: {vsphere: {extra_config: {` + vspheretest.IgnoredKey + `: a}}}`
	contract.Warns(t, s.Try(ctx, apply.Options{}, one, allow, ignored), "vCenter ignores this key")
	s.refuses([]string{vspheretest.IgnoredKey, "ignores"}, one, allow, ignored)
}

func TestReservedMACs(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	for _, mac := range []string{"00:50:56:40:00:01", "00:0C:29:00:00:01"} {
		s.refuses([]string{"networks[0].mac", "reserves"}, one, `sets: {web: {networks: [{mac: "`+mac+`"}]}}`)
	}
	s.Apply(one, `sets: {web: {networks: [{mac: "00:50:56:3f:00:01"}]}}`)

	// A VM that VMware gave such an address keeps it, even with another model of NIC.
	s.copyVM("base", "old")
	s.byHand("old", func(d *vcenter.Draft) {
		nic := d.VM.NICs()[0]
		nic.GetVirtualEthernetCard().MacAddress = "00:0c:29:00:00:02"
		d.Edit(nic)
	})
	s.Apply(`{defaults: {networks: [{model: e1000e}]}, sets: {db: {nodes: {old: {adopt: true}}}}}`)
	same(t, "the node", fmt.Sprint(s.Nodes()["old"].State, s.Nodes()["old"].MACs), fmt.Sprint(apply.Running, []string{"00:0c:29:00:00:02"}))
}

func TestMountsAreRefused(t *testing.T) {
	t.Parallel()
	newSite(t, 1).refuses([]string{"disks[0].mount: vsphere cannot honour", "disks[0].filesystem"},
		`sets: {web: {count: 1, disks: [{name: data, size: 1, mount: /srv, filesystem: xfs}]}}`)
}

// documentedRole reads the privileges for node sets from the manual.
func documentedRole(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("../../../docs/platforms/vsphere.md")
	if err != nil {
		t.Fatal(err)
	}
	command := regexp.MustCompile(`(?s)govc role.create Drover (.*?[^\\])\n`).FindSubmatch(page)
	if command == nil {
		t.Fatal("the manual has no role")
	}
	return strings.Fields(strings.ReplaceAll(string(command[1]), "\\", ""))
}

// The documented role covers what the check of each run asks for, and that covers what the run does.
func TestTheDocumentedRole(t *testing.T) {
	t.Parallel()
	s, role := newSite(t, 1), documentedRole(t)
	beyond := slices.DeleteFunc(s.Privileges(), func(id string) bool { return slices.Contains(role, id) })
	const (
		first   = `sets: {web: {count: 1, disk: 3, hosts: [DC0_C0_H0], disks: [{name: data, size: 1}], networks: [{}, {bridge: DC0_DVPG0}]}}`
		changed = `sets: {web: {vm_name: www, notes: Mine, cores: 3, memory: 1GiB, firmware: uefi, disks: [], networks: [{}, {bridge: VM Network}]}}`
		moved   = `sets: {web: {hosts: [DC0_C0_H1], update: {migrate: true}}}`
		linked  = `sets: {web: {disk: null, networks: [{}], vsphere: {clone: linked, seed: vapp}}}`
	)
	for i, inputs := range [][]string{
		{first}, {first, changed, allow}, {first, moved, allow}, {first, edited, allow, force}, {first, linked, allow},
		{first, linked, "{state: stopped, defaults: {update: {migrate: true}}}"}, {absent},
	} {
		if i == 3 {
			s.Wait(s.Handle("web-0").CreateSnapshot(ctx, "mine", "", false, false))
		}
		// The run is given just what its own check asks for, so it fails if that has missed anything.
		s.Deny(s.Privileges()...)
		s.Writes()
		asked := s.Fails([]string{"the user lacks"}, inputs...).Msg
		same(t, "the writes", fmt.Sprint(s.Writes()), "[]")
		unasked := slices.DeleteFunc(slices.Clone(role), func(id string) bool { return strings.Contains(asked, id) })
		s.Deny(slices.Concat(beyond, unasked)...)
		s.Apply(inputs...)
	}
}
