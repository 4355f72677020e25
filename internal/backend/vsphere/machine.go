package vsphere

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// record is this back end's part of a node's mark. Disks are named by their slots, such as "scsi0:1".
type record struct {
	Boot string `json:"boot,omitempty"`
	// Inherited are the template's further disks.
	Inherited []string            `json:"inherited,omitempty"`
	Disks     map[string]dataDisk `json:"disks,omitempty"`
	// NICs are the positions of the cards that Drover added.
	NICs []int `json:"nics,omitempty"`
	// Seed is the transport of the seed that the VM has.
	Seed string `json:"seed,omitempty"`
	// Fresh is the file that a replacement is copying the new boot disk to.
	Fresh string `json:"fresh,omitempty"`
}

type dataDisk struct {
	Slot string `json:"slot"`
	Keep bool   `json:"keep,omitempty"`
}

func (r record) encode() json.RawMessage {
	text, _ := json.Marshal(r) // it holds only strings, numbers and flags
	return text
}

// firstRecord describes a clone of a template.
func firstRecord(template vcenter.VM) record {
	r := record{Boot: vcenter.Slot(template.Devices(), template.BootDisk())}
	r.Inherited = r.strays(template)
	return r
}

// recordOf reads a VM's record. One that has none is being adopted: its disks after the boot disk
// are then taken, in order, for those that the node lists. n may be nil.
func recordOf(vm vcenter.VM, n *spec.Node) record {
	r := record{Disks: map[string]dataDisk{}}
	if m, err := mark.ReadNode(vm.Extra(vcenter.MarkKey)); m != nil && err == nil && json.Unmarshal(m.Platform, &r) == nil && r.Boot != "" {
		return r
	}
	if boot := vm.BootDisk(); boot != nil {
		r.Boot = vcenter.Slot(vm.Devices(), boot)
	}
	for i, slot := range r.strays(vm) {
		if n != nil && i < len(n.Disks) {
			r.Disks[n.Disks[i].Name] = dataDisk{Slot: slot, Keep: spec.On(n.Disks[i].Keep)}
		}
	}
	return r
}

func (r record) slots() []string {
	slots := append([]string{r.Boot}, r.Inherited...)
	for _, disk := range r.Disks {
		slots = append(slots, disk.Slot)
	}
	return slots
}

// strays lists the slots of the disks that the record does not know.
func (r record) strays(vm vcenter.VM) (slots []string) {
	for _, disk := range vm.Disks() {
		if slot := vcenter.Slot(vm.Devices(), disk); !slices.Contains(r.slots(), slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

func vmOf(m *backend.Machine) vcenter.VM { return m.Data.(vcenter.VM) }

// describe fills a Machine from its VM. Of a VM that was only surveyed, the devices are not known.
func (b *Backend) describe(m *backend.Machine, vm vcenter.VM) *backend.Machine {
	*m = backend.Machine{
		ID: vm.ID(), Name: vm.Name, Host: b.inv.HostOf(vm), Running: vm.Running(),
		Memory: int64(vm.Config.Hardware.MemoryMB) << 20, Snapshots: vm.Snapshot != nil, Data: vm,
	}
	m.Mark, m.MarkErr = mark.ReadNode(vm.Extra(vcenter.MarkKey))
	for _, nic := range vm.NICs() {
		m.MACs = append(m.MACs, strings.ToLower(nic.GetVirtualEthernetCard().MacAddress))
	}
	r := recordOf(vm, nil)
	m.Strays = r.strays(vm)
	for _, name := range slices.Sorted(maps.Keys(r.Disks)) {
		if r.Disks[name].Keep && vm.Disk(r.Disks[name].Slot) != nil {
			m.Keeps = append(m.Keeps, name)
		}
	}
	return m
}
