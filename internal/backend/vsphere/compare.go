package vsphere

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

type change = compare.Change[*draft]

// comparison says, for each option, what the VM has and how to change it. Its edits are for a draft
// of that same reading of the VM.
type comparison struct {
	*compare.Comparison[*draft]
	reading
	backend *Backend
}

// Diff compares the declared fields only. Where a VM stands counts at its creation: DRS and people move VMs.
func (b *Backend) Diff(t *backend.Target) []backend.Diff {
	return b.compare(t, b.describeFor(vmOf(t.Machine), t)).Diffs()
}

func (b *Backend) compare(t *backend.Target, m *backend.Machine) comparison {
	c := comparison{compare.New[*draft](t, m), readingOf(m), b}
	n := t.Node
	c.Text("vm_name", m.Name, n.VMName, compare.Live(func(d *draft) { d.Spec.Name = n.VMName }))
	c.Notes(c.vm.Config.Annotation, func(d *draft, notes string) { d.Spec.Annotation = notes })
	c.processors()
	c.Size("memory", m.Hardware.Memory, int64(n.Memory), compare.Restart(func(d *draft) { d.Spec.MemoryMB = int64(n.Memory) / units.MiB }))
	c.Firmware(func(d *draft, uefi, secureBoot bool) {
		d.Spec.Firmware = "bios"
		if uefi {
			d.Spec.Firmware = "efi"
		}
		d.BootOptions().EfiSecureBootEnabled = &secureBoot
	})
	c.extraConfig()
	c.Seed("vsphere.seed", c.record.Seed, strings.Join(seedWays(n), ","))
	c.Disks(c)
	c.NICs(c)
	return c
}

// seedWays lists the ways in which the node's seed is to reach the guest, in a fixed order.
func seedWays(n *spec.Node) []string {
	if len(n.VSphere.Seed) == 0 {
		return []string{spec.SeedGuestInfo}
	}
	return compare.Sorted(n.VSphere.Seed)
}

// processors takes `cores` alone for the number of CPUs: a template's two sockets of one core would otherwise double it.
func (c comparison) processors() {
	n, have := c.Node, c.VM.Hardware
	sockets := cmp.Or(n.Sockets, 1)
	cores := cmp.Or(n.Cores, have.Cores)
	resize := compare.Restart(func(d *draft) {
		d.Spec.NumCPUs = int32(sockets * cores)
		d.Spec.NumCoresPerSocket = new(int32(cores))
	})
	c.Number("sockets", have.Sockets, n.Sockets, resize)
	if n.Sockets == 0 {
		c.Number("cores", have.Sockets*have.Cores, n.Cores, resize)
	} else {
		c.Number("cores", have.Cores, n.Cores, resize)
	}
}

// extraConfig changes keys only while the VM is off, as a guestinfo key that is set on a running one does not last.
func (c comparison) extraConfig() {
	for _, key := range slices.Sorted(maps.Keys(c.Node.VSphere.ExtraConfig)) {
		want := c.Node.VSphere.ExtraConfig[key]
		if hasValue(c.vm, key, want) {
			continue
		}
		set := compare.Restart(func(d *draft) {
			d.Set(key, want)
			d.extraKeys = append(d.extraKeys, key)
		})
		if hasPrefixFold(key, ownFieldKeys) || slices.Contains(c.record.Ignored, ignoredEntry(key, want)) {
			set = compare.Refusal[*draft](ignoredRemedy)
		}
		c.Hidden("vsphere.extra_config."+key, c.vm.Extra(key), want, set) // a guest's values may be secret
	}
}

const ignoredRemedy = "vCenter ignores this key of extra_config, or this value of it; drop it"

// ownFieldKeys start the keys that vCenter ignores in ExtraConfig, as its API has other fields for them.
var ownFieldKeys = []string{"vhv.enable", "vmx.", "numvcpus", "memsize", "displayname", "vcpu.hotadd", "mem.hotadd"}

func hasPrefixFold(key string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(key), prefix) })
}

// hasValue allows for vCenter spelling flags in capitals.
func hasValue(vm vcenter.VM, key, want string) bool {
	if strings.EqualFold(want, "true") || strings.EqualFold(want, "false") {
		return strings.EqualFold(vm.Extra(key), want)
	}
	return vm.Extra(key) == want
}

// ignoredEntry stands for a key and its value, without showing the value.
func ignoredEntry(key, value string) string {
	return fmt.Sprintf("%s=%.3x", key, sha256.Sum256([]byte(value)))
}
