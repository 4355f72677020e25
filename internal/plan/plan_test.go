package plan_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/memory"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
)

const (
	base = `{defaults: {template: base, networks: [{bridge: lan, subnet: 192.0.2.0/24, offset: 10}]},
		sets: {db: {count: 1, disks: [{name: data, size: 1}], cloud_init: {user: ops, ssh_keys: [` + oldKey + `]}}}}`
	oldKey   = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f old"
	rotated  = `sets: {db: {cloud_init: {ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB8eHRwbGhkYFxYVFBMSERAPDg0MCwoJCAcGBQQDAgEA new]}}}`
	allowAll = `defaults: {update: {restart: true, replace: true, remove: true}}`
	absent   = `{state: absent, sets: null}`

	replacement = "prepare stop swap start await verify finish discard"
)

// situation is node db-0 after its creation and some changes, with the plan that an edit of the input then has.
type situation struct {
	// first is laid over the base input to create the node.
	first  string
	byHand func(*memory.Cloud, *memory.VM)
	edit   []string

	actions, steps string
	// words stand in a reason, a warning or a fault.
	words []string
}

func (c situation) check(t *testing.T) {
	t.Parallel()
	cloud := memory.New()
	s := contract.Site{T: t, Open: cloud.Open, Base: base}
	s.Apply(c.first)
	if c.byHand != nil {
		c.byHand(cloud, cloud.VMs[0])
	}
	result := s.Try(context.Background(), apply.Options{Check: true}, append([]string{c.first}, c.edit...)...)
	text, steps := result.Msg+strings.Join(result.Warnings, "\n"), ""
	for _, change := range result.Plan {
		text += "\n" + change.Reason
		if change.Node == "db-0" && change.Work() != nil {
			steps = strings.Trim(fmt.Sprint(change.Work().Steps), "[]")
		}
	}
	refused := strings.Contains(c.actions, plan.Refused)
	if got := contract.Actions(result); got != c.actions || result.Failed != refused || (steps != c.steps && !refused) {
		t.Errorf("want %q with steps %q\ngot  %q with steps %q\n%s", c.actions, c.steps, got, steps, text)
	}
	for _, word := range c.words {
		if !strings.Contains(text, word) {
			t.Errorf("want %q in:\n%s", word, text)
		}
	}
	if !result.Failed && !strings.Contains(c.steps, "drain") { // the hooks' commands are made up
		applyAndCheckLosses(t, s, cloud, append([]string{c.first}, c.edit...)...)
	}
}

func checkAll(t *testing.T, situations map[string]situation) {
	t.Parallel()
	for name, c := range situations {
		t.Run(name, c.check)
	}
}

func newBuild(cloud *memory.Cloud, _ *memory.VM) { cloud.Templates["base"].Build = "2" }

func editMark(vm *memory.VM, change func(*mark.Node)) {
	m, _ := mark.ReadNode(vm.Notes)
	change(m)
	vm.Notes = m.Describe("")
}

func TestEachChangeHasItsSteps(t *testing.T) {
	checkAll(t, map[string]situation{
		"nothing":        {},
		"a live change":  {edit: []string{`sets: {db: {notes: hello}}`}, actions: "update db-0", steps: "update await"},
		"a restart":      {edit: []string{`sets: {db: {cores: 2}}`, allowAll}, actions: "restart db-0", steps: "stop update start await verify finish"},
		"one that waits": {edit: []string{`sets: {db: {cores: 2}}`}, actions: "pending restart db-0", words: []string{"sets.db.update.restart"}},
		"a stopped node needs no restart": {
			byHand: func(_ *memory.Cloud, vm *memory.VM) { vm.Running = false },
			edit:   []string{`sets: {db: {cores: 2}}`}, actions: "update db-0, start db-0", steps: "update start await",
		},
		"a replacement": {byHand: newBuild, edit: []string{allowAll}, actions: "replace db-0", steps: replacement, words: []string{"base@1 -> base@2"}},
		"one with hooks": {
			byHand: newBuild, edit: []string{allowAll, `defaults: {update: {before: a, after: b}}`},
			actions: "replace db-0", steps: "prepare drain stop swap start await verify undrain finish discard",
		},
		"one for another cause": {byHand: newBuild, edit: []string{`defaults: {update: {replace: [cloud_init]}}`}, actions: "pending replace db-0"},
		"a rebuild":             {edit: []string{`defaults: {update: {rebuild: [db-0]}}`}, actions: "replace db-0", steps: replacement},
		"a misspelt rebuild":    {edit: []string{`defaults: {update: {rebuild: [db0]}}`}, words: []string{`did you mean "db-0"`}},
		"a removal":             {edit: []string{absent}, actions: "remove db-0", steps: "stop delete"},
		"a disk cannot shrink":  {first: `sets: {db: {disks: [{name: data, size: 2}]}}`, edit: []string{base}, actions: "refused db-0", words: []string{"shrink"}},
	})
}

func TestTheSaferOfInputAndMarkCounts(t *testing.T) {
	const keep = `sets: {db: {disks: [{name: data, size: 1, keep: %s}]}}`
	kept, notKept, unsaid := fmt.Sprintf(keep, "true"), fmt.Sprintf(keep, "false"), fmt.Sprintf(keep, "null")
	checkAll(t, map[string]situation{
		"keep in the input":           {edit: []string{kept, "state: absent"}, actions: "remove db-0", steps: "stop hold"},
		"keep in the mark":            {first: kept, edit: []string{absent}, actions: "remove db-0", steps: "stop hold"},
		"keep left out":               {first: kept, edit: []string{unsaid}},
		"keep cleared":                {first: kept, edit: []string{notKept}, actions: "update db-0", steps: "update await"},
		"keep cleared by the removal": {first: kept, edit: []string{notKept, "state: absent"}, actions: "remove db-0", steps: "stop hold", words: []string{"its mark says so"}},
		"keep in the defaults": {
			edit: []string{absent, `defaults: {disks: [{name: data, size: 1, keep: true}]}`}, actions: "remove db-0", steps: "stop hold",
		},
		"protection in the input": {edit: []string{allowAll, `sets: {db: {count: 0, protection: true}}`}, actions: "remove db-0, refused db-0", words: []string{"protected"}},
	})
}

func TestAStageIsNoPermission(t *testing.T) {
	cloned := func(change func(*memory.VM)) func(*memory.Cloud, *memory.VM) {
		return func(cloud *memory.Cloud, vm *memory.VM) {
			editMark(vm, func(m *mark.Node) { m.Stage = mark.Cloned })
			vm.Running, vm.Booted = false, false
			newBuild(cloud, vm)
			change(vm)
		}
	}
	checkAll(t, map[string]situation{
		"a clone that never booted": {byHand: cloned(func(*memory.VM) {}), actions: "remove db-0, create db-0", steps: "create configure start await finish"},
		"one that has":              {byHand: cloned(func(vm *memory.VM) { vm.Booted = true }), actions: "pending replace db-0"},
		"one with a snapshot":       {byHand: cloned(func(vm *memory.VM) { vm.Snapshots++ }), actions: "pending replace db-0"},
		"one that is protected": {
			byHand: cloned(func(vm *memory.VM) { vm.Protected = true }), edit: []string{allowAll}, actions: "refused db-0, replace db-0", words: []string{"protected"},
		},
		"a swap that was begun": {
			byHand:  func(_ *memory.Cloud, vm *memory.VM) { editMark(vm, func(m *mark.Node) { m.Stage = mark.Swapping }) },
			actions: "pending replace db-0",
		},
	})
}

func TestThePlanNamesTheFieldOfCloudInit(t *testing.T) {
	const otherUser = `sets: {db: {cloud_init: {user: admin}}}`
	onlyOneDigest := func(_ *memory.Cloud, vm *memory.VM) { editMark(vm, func(m *mark.Node) { m.Fields = nil }) }
	checkAll(t, map[string]situation{
		"changed":  {edit: []string{rotated}, actions: "pending replace db-0", words: []string{"cloud_init.ssh_keys changed"}},
		"ignored":  {edit: []string{rotated, allowAll, `defaults: {ignore_changes: [cloud_init.ssh_keys]}`}},
		"accepted": {edit: []string{rotated, allowAll, `defaults: {update: {accept: [cloud_init.ssh_keys]}}`}, actions: "update db-0", steps: "update await"},
		"one of two accepted": {
			edit:    []string{rotated, otherUser, `defaults: {update: {accept: [cloud_init.ssh_keys]}}`},
			actions: "update db-0, pending replace db-0", steps: "update await", words: []string{"cloud_init.user changed"},
		},
		"an older mark is valid":      {byHand: onlyOneDigest, edit: []string{allowAll}},
		"an older mark sees a change": {byHand: onlyOneDigest, edit: []string{rotated}, actions: "pending replace db-0", words: []string{"cloud_init changed"}},
		"an older mark is not replaced for an accepted field": {
			byHand: onlyOneDigest, edit: []string{rotated, allowAll, `defaults: {update: {accept: [cloud_init.ssh_keys]}}`},
			actions: "pending replace db-0", words: []string{"update.accept: [cloud_init]"},
		},
	})
}

func TestTheNewTemplatesHardwareComesWithIt(t *testing.T) {
	modern := func(cloud *memory.Cloud, vm *memory.VM) {
		newBuild(cloud, vm)
		hardware := &cloud.Templates["base"].Hardware
		hardware.Firmware, hardware.Machine, hardware.CPUType = "uefi", "q35", "v3"
	}
	for name, c := range map[string]struct {
		input, cpuByHand string
		want             []string
	}{
		"undeclared": {"", "v2", []string{"uefi", "q35", "v3"}},
		"declared":   {`sets: {db: {machine: pc}}`, "v2", []string{"uefi", "pc", "v3"}},
		"by hand":    {"", "host", []string{"uefi", "q35", "host"}},
	} {
		t.Run(name, func(t *testing.T) {
			cloud := memory.New()
			s := contract.Site{T: t, Open: cloud.Open, Base: base}
			s.Apply(c.input)
			vm := cloud.VMs[0]
			vm.Hardware.CPUType = c.cpuByHand
			modern(cloud, vm)
			s.Expect("pending replace db-0", c.input, `defaults: {update: {restart: true}}`)
			s.Expect("replace db-0", c.input, allowAll)
			if got := []string{vm.Hardware.Firmware, vm.Hardware.Machine, vm.Hardware.CPUType}; !slices.Equal(got, c.want) {
				t.Errorf("want %q, got %q", c.want, got)
			}
		})
	}
}

func TestALiveChangeNeverCutsAGuestOff(t *testing.T) {
	const (
		front   = `{bridge: lan, vlan: 10, subnet: 192.0.2.0/24}`
		back    = `{bridge: lan, vlan: 20, subnet: 198.51.100.0/24}`
		leased1 = `{bridge: lan, vlan: 10}`
		leased2 = `{bridge: lan, vlan: 20}`
	)
	networks := func(nics ...string) string { return "defaults: {networks: [" + strings.Join(nics, ", ") + "]}" }
	checkAll(t, map[string]situation{
		"two static NICs trade places": {first: networks(front, back), edit: []string{networks(back, front)}, actions: "pending update db-0, pending replace db-0"},
		"two leased NICs trade places": {first: networks(leased1, leased2), edit: []string{networks(leased2, leased1)}, actions: "pending restart db-0"},
		"a NIC moves with its subnet":  {first: networks(front), edit: []string{networks(back)}, actions: "pending update db-0, pending replace db-0"},
		"the first NIC is dropped":     {first: networks(front, back), edit: []string{networks(back)}, actions: "pending update db-0, pending replace db-0"},
		"only the tag changes": {
			first: networks(front), edit: []string{networks(strings.Replace(front, "10", "11", 1))}, actions: "update db-0", steps: "update await",
		},
	})
}

func TestAnAdoptedNodeShowsLaterBuilds(t *testing.T) {
	const adopt = `{defaults: {networks: [{bridge: lan}]}, sets: {db: {adopt: true}}}`
	cloud := memory.New()
	s := contract.Site{T: t, Open: cloud.Open, Base: base}
	s.Apply(adopt)
	cloud.VMs[0].Notes = ""
	s.Expect("adopt db-0", adopt)
	newBuild(cloud, nil)
	contract.Warns(t, s.Expect("pending replace db-0", adopt, allowAll), "[adopted]")
	if got := contract.Actions(s.Plan(adopt, `defaults: {update: {rebuild: [db-0]}}`)); got != "replace db-0" {
		t.Errorf("with update.rebuild: %s", got)
	}
	s.Expect("replace db-0", adopt, `defaults: {update: {replace: [adopted]}}`)
}
