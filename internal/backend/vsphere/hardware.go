package vsphere

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// draft is a reconfiguration, with the record and the stage that its mark will have.
type draft struct {
	*vcenter.Draft
	record record
	stage  mark.Stage
}

// comparison finds where a VM differs from its node. Each difference's Data is the edit that ends
// it, for a draft of that same reading of the VM.
type comparison struct {
	*backend.Target
	inv    *vcenter.Inventory
	vm     vcenter.VM
	record record
	diffs  []backend.Diff
}

func (c *comparison) differ(field, old, want string, class backend.Class, edit func(*draft)) {
	if old != want {
		c.diffs = append(c.diffs, backend.Diff{Field: field, Old: old, New: want, Class: class, Data: edit})
	}
}

func (c *comparison) refuse(field, old, want, why string) {
	c.diffs = append(c.diffs, backend.Diff{Field: field, Old: old, New: want, Class: backend.Refused, Why: why})
}

// Diff compares the declared fields only. Where a VM stands counts at its creation: DRS and people move VMs.
func (b *Backend) Diff(t *backend.Target) []backend.Diff {
	vm := vmOf(t.Machine)
	return b.compare(t, vm, recordOf(vm, t.Node))
}

func (b *Backend) compare(t *backend.Target, vm vcenter.VM, r record) []backend.Diff {
	c, n := &comparison{Target: t, inv: b.inv, vm: vm, record: r}, t.Node
	c.differ("vm_name", vm.Name, n.VMName, backend.Live, func(d *draft) { d.Spec.Name = n.VMName })
	if notes := strings.TrimSpace(n.Notes); notes != "" {
		c.differ("notes", strings.TrimSpace(vm.Config.Annotation), notes, backend.Live, func(d *draft) { d.Spec.Annotation = notes })
	}
	c.processors()
	if n.Memory != 0 {
		if old := int64(vm.Config.Hardware.MemoryMB) << 20; old != int64(n.Memory) {
			c.diffs = append(c.diffs, backend.Diff{Field: "memory", Old: spec.Size(old), New: spec.Size(n.Memory), Class: backend.Restart,
				Data: func(d *draft) { d.Spec.MemoryMB = int64(n.Memory) >> 20 }})
		}
	}
	c.firmware()
	for _, key := range slices.Sorted(maps.Keys(n.VSphere.ExtraConfig)) {
		// vCenter spells flags in capitals. A guest's values may be secret, so none is shown.
		old, want := vm.Extra(key), n.VSphere.ExtraConfig[key]
		if flag := strings.EqualFold(want, "true") || strings.EqualFold(want, "false"); old != want && (!flag || !strings.EqualFold(old, want)) {
			diff := backend.Diff{Field: "vsphere.extra_config." + key, Why: "changed", Class: backend.Restart, Data: func(d *draft) { d.Set(key, want) }}
			if strings.HasPrefix(strings.ToLower(key), "guestinfo.") {
				diff.Class = backend.Live
			}
			c.diffs = append(c.diffs, diff)
		}
	}
	if want := transportOf(n); r.Seed != "" && r.Seed != want {
		c.diffs = append(c.diffs, backend.Diff{Field: "vsphere.seed", Old: r.Seed, New: want, Class: backend.Replace, Cause: spec.CauseCloudInit})
	}
	c.disks()
	c.nics()
	return c.diffs
}

func transportOf(n *spec.Node) string { return cmp.Or(n.VSphere.Seed, spec.SeedGuestInfo) }

// processors takes `cores` alone for one socket: a template's two sockets of one core would otherwise double it.
func (c *comparison) processors() {
	n, hardware := c.Node, c.vm.Config.Hardware
	cores := int(max(1, *cmp.Or(hardware.NumCoresPerSocket, new(int32))))
	sockets := int(hardware.NumCPU) / cores
	if n.Cores+n.Sockets == 0 || n.Sockets == 0 && n.Cores == int(hardware.NumCPU) {
		return
	}
	wantSockets, wantCores := cmp.Or(n.Sockets, 1), cmp.Or(n.Cores, cores)
	edit := func(d *draft) {
		d.Spec.NumCPUs, d.Spec.NumCoresPerSocket = int32(wantSockets*wantCores), new(int32(wantCores))
	}
	if n.Sockets == 0 {
		c.differ("cores", fmt.Sprint(hardware.NumCPU), strconv.Itoa(wantCores), backend.Restart, edit)
		return
	}
	c.differ("sockets", strconv.Itoa(sockets), strconv.Itoa(wantSockets), backend.Restart, edit)
	c.differ("cores", strconv.Itoa(cores), strconv.Itoa(wantCores), backend.Restart, edit)
}

func (c *comparison) firmware() {
	n, old := c.Node, "bios"
	if c.vm.Config.Firmware == "efi" {
		old = "uefi"
	}
	want := n.Firmware
	if spec.On(n.SecureBoot) {
		want = "uefi"
	}
	options := *cmp.Or(c.vm.Config.BootOptions, &types.VirtualMachineBootOptions{})
	secure := func(d *draft, on bool) {
		d.Spec.BootOptions = &types.VirtualMachineBootOptions{EfiSecureBootEnabled: &on}
	}
	if want != "" {
		c.differ("firmware", old, want, backend.Restart, func(d *draft) {
			if d.Spec.Firmware = strings.TrimPrefix(want, "u"); want == "bios" && spec.On(options.EfiSecureBootEnabled) {
				secure(d, false)
			}
		})
	}
	if n.SecureBoot != nil {
		c.differ("secure_boot", strconv.FormatBool(spec.On(options.EfiSecureBootEnabled)), strconv.FormatBool(*n.SecureBoot), backend.Restart,
			func(d *draft) { secure(d, *n.SecureBoot) })
	}
}

func (c *comparison) size(field, slot string, want int64) {
	disk := c.vm.Disk(slot)
	if disk == nil || want == 0 || want == vcenter.Size(disk) {
		return
	}
	diff := backend.Diff{Field: field, Old: spec.Size(vcenter.Size(disk)), New: spec.Size(want), Class: backend.Live, Data: func(d *draft) { d.Grow(disk, want) }}
	switch {
	case want < vcenter.Size(disk):
		c.refuse(field, diff.Old, diff.New, "a disk never shrinks")
	case c.vm.Snapshot != nil:
		c.refuse(field, diff.Old, diff.New, "vSphere cannot grow a disk that has snapshots; delete them first")
	case vcenter.Linked(disk):
		c.refuse(field, diff.Old, diff.New, "vSphere cannot grow the disk of a linked clone")
	case strings.HasPrefix(slot, "ide"):
		diff.Class = backend.Restart
		fallthrough
	default:
		c.diffs = append(c.diffs, diff)
	}
}

func (c *comparison) disks() {
	n := c.Node
	c.size("disk", c.record.Boot, int64(n.Disk))
	for i, want := range n.Disks {
		field := fmt.Sprintf("disks[%d]", i)
		if had, listed := c.record.Disks[want.Name]; listed && c.vm.Disk(had.Slot) != nil {
			c.size(field+".size", had.Slot, int64(want.Size))
			c.differ(field+".keep", strconv.FormatBool(had.Keep), strconv.FormatBool(spec.On(want.Keep)), backend.Live,
				func(d *draft) { d.record.Disks[want.Name] = dataDisk{Slot: had.Slot, Keep: spec.On(want.Keep)} })
			continue
		}
		file := ""
		if store := originOf(c.Target).stores[i]; store != nil {
			file = "[" + store.Name + "]"
		}
		c.differ(field, "", want.Name+" of "+spec.Size(want.Size), backend.Live, func(d *draft) {
			disk := vcenter.NewDisk(file, int64(want.Size))
			d.record.Disks[want.Name] = dataDisk{Slot: d.SeatOnSCSI(disk, d.record.slots()...), Keep: spec.On(want.Keep)}
			d.Add(disk, true)
		})
	}
	for _, name := range slices.Sorted(maps.Keys(c.record.Disks)) {
		disk := c.vm.Disk(c.record.Disks[name].Slot)
		if disk != nil && !slices.ContainsFunc(n.Disks, func(d spec.Disk) bool { return d.Name == name }) {
			c.diffs = append(c.diffs, backend.Diff{Field: "disks", Old: name, Class: backend.Restart, Why: "it is detached, and stays as " + vcenter.FileOf(disk).FileName,
				Data: func(d *draft) { d.Remove(disk, false); delete(d.record.Disks, name) }})
		}
	}
}

func modelOf(nic vcenter.NIC) string {
	return strings.ToLower(strings.TrimPrefix(fmt.Sprintf("%T", nic), "*types.Virtual"))
}

// nics gives each card the MAC in the mark, as that is the one that the guest's seed names.
func (c *comparison) nics() {
	nics, backings := c.vm.NICs(), originOf(c.Target).backings
	for i, want := range c.Node.Networks {
		field, backing, mac := fmt.Sprintf("networks[%d]", i), backings[i], ""
		if i < len(c.Mark.NICs) {
			mac = c.Mark.NICs[i].MAC
		}
		switch {
		case i < len(nics):
			c.nic(field, nics[i], want.Model, mac, backing)
		case backing != nil:
			c.differ(field, "", c.inv.NetworkName(backing), backend.Live, func(d *draft) {
				d.Add(vcenter.NewNIC(want.Model, mac, backing), false)
				d.record.NICs = append(d.record.NICs, i)
			})
		case want.Bridge == "":
			c.refuse(field+".bridge", "", "a new NIC", "name its network")
		}
	}
	for i := len(c.Node.Networks); i < len(nics); i++ {
		if slices.Contains(c.record.NICs, i) {
			c.differ("networks", c.inv.NetworkName(nics[i].GetVirtualDevice().Backing), "", backend.Restart, func(d *draft) {
				d.Remove(nics[i], false)
				d.record.NICs = slices.DeleteFunc(d.record.NICs, func(at int) bool { return at == i })
			})
		}
	}
}

func (c *comparison) nic(field string, nic vcenter.NIC, model, mac string, backing types.BaseVirtualDeviceBackingInfo) {
	card := nic.GetVirtualEthernetCard()
	if backing != nil && vcenter.NetworkID(backing) != vcenter.NetworkID(card.Backing) {
		c.diffs = append(c.diffs, backend.Diff{Field: field + ".bridge", Old: c.inv.NetworkName(card.Backing), New: c.inv.NetworkName(backing), Class: backend.Live,
			Data: func(d *draft) { d.Join(nic, backing) }})
	}
	if mac != "" {
		c.differ(field+".mac", strings.ToLower(card.MacAddress), mac, backend.Restart, func(d *draft) {
			card.AddressType, card.MacAddress = string(types.VirtualEthernetCardMacTypeManual), mac
			d.Edit(nic)
		})
	}
	// A model is a type, so the card is made anew. This comes last, as it takes over the edits above.
	if slices.Contains(models, model) {
		c.differ(field+".model", modelOf(nic), model, backend.Restart, func(d *draft) {
			fresh := vcenter.NewNIC(model, card.MacAddress, card.Backing)
			fresh.GetVirtualDevice().ControllerKey, fresh.GetVirtualDevice().UnitNumber = card.ControllerKey, card.UnitNumber
			if port, ok := card.Backing.(*types.VirtualEthernetCardDistributedVirtualPortBackingInfo); ok {
				fresh.GetVirtualDevice().Backing = &types.VirtualEthernetCardDistributedVirtualPortBackingInfo{
					Port: types.DistributedVirtualSwitchPortConnection{SwitchUuid: port.Port.SwitchUuid, PortgroupKey: port.Port.PortgroupKey}}
			}
			d.Remove(nic, false)
			d.Add(fresh, false)
		})
	}
}
