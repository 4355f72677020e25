package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// deviceKind is a resource mapping of the datacenter. Its family is that of the VM options that use it.
type deviceKind struct{ family, mapping string }

// buses gives the name that mappings have for each family, and deviceSlots how many options it has.
var (
	buses       = map[string]string{"hostpci": "pci", "usb": "usb"}
	deviceSlots = map[string]int{"hostpci": 16, "usb": 14}
)

func (k deviceKind) String() string {
	return fmt.Sprintf("the %s devices %q", strings.ToUpper(buses[k.family]), k.mapping)
}

func (k deviceKind) aclPath() string { return "/mapping/" + buses[k.family] + "/" + k.mapping }

// mapping lists a kind's devices across the hosts.
type mapping struct {
	ID  string
	Map []string
	// Mediated is set where one device serves many VMs, so that it cannot be counted.
	Mediated api.Bool `json:"mdev"`
}

func (m mapping) countOn(host string) int {
	count := 0
	for _, entry := range m.Map {
		if api.ParseProps(entry).Get("node") == host {
			count++
		}
	}
	return count
}

func (b *Backend) readMappings(ctx context.Context) error {
	found := map[deviceKind]mapping{}
	for family, bus := range buses {
		var list []mapping
		if err := b.api.Get(ctx, "/cluster/mapping/"+bus, nil, &list); err != nil {
			return fmt.Errorf("list the %s mappings: %w", bus, err)
		}
		for _, m := range list {
			found[deviceKind{family, m.ID}] = m
		}
	}
	b.cluster.mappings = found
	return nil
}

// mappedDevices gives the kind of each of a VM's options that uses a mapping.
func mappedDevices(config api.Config) map[string]deviceKind {
	kinds := map[string]deviceKind{}
	for family := range buses {
		for _, key := range config.Keys(family) {
			if name := config.Props(key).Get("mapping"); name != "" {
				kinds[key] = deviceKind{family, name}
			}
		}
	}
	return kinds
}

// freeDevices counts the devices of a host that no VM has claimed.
func (c *cluster) freeDevices(host string) map[string]int {
	free := map[string]int{}
	for kind, m := range c.mappings {
		free[kind.String()] = m.countOn(host)
		if m.Mediated && m.countOn(host) > 0 {
			free[kind.String()] = math.MaxInt32
		}
	}
	for _, m := range c.machines {
		if len(c.mappings) > 0 && m.Host == host && claimsResources(m) {
			for _, kind := range mappedDevices(stateOf(m).config) {
				free[kind.String()]--
			}
		}
	}
	return free
}

// device is a declared PCI or USB device, as its VM option.
type device struct {
	field string
	kind  deviceKind
	props api.Props
}

func declaredDevices(n *spec.Node) []device {
	var all []device
	flag := func(on bool) string {
		if on {
			return "1"
		}
		return "" // off is Proxmox's default
	}
	for i, pci := range n.Proxmox.PCI {
		props := api.Props{{Key: "mapping", Value: pci.Mapping}}.With("pcie", flag(pci.PCIe)).With("mdev", pci.MDev).With("x-vga", flag(pci.PrimaryGPU))
		if spec.Off(pci.ROMBar) {
			props = props.With("rombar", "0")
		}
		all = append(all, device{fmt.Sprintf("proxmox.pci[%d]", i), deviceKind{"hostpci", pci.Mapping}, props})
	}
	for i, usb := range n.Proxmox.USB {
		props := api.Props{{Key: "mapping", Value: usb.Mapping}}.With("usb3", flag(usb.USB3))
		all = append(all, device{fmt.Sprintf("proxmox.usb[%d]", i), deviceKind{"usb", usb.Mapping}, props})
	}
	return all
}

// neededDevices counts what a node takes of its host.
func neededDevices(n *spec.Node) map[string]int {
	needed := map[string]int{}
	for _, want := range declaredDevices(n) {
		needed[want.kind.String()]++
	}
	return needed
}

func (c *cluster) deviceRefusals(n *spec.Node) spec.Faults {
	var faults spec.Faults
	for _, want := range declaredDevices(n) {
		if _, exists := c.mappings[want.kind]; exists {
			continue
		}
		var known []string
		for kind := range c.mappings {
			if kind.family == want.kind.family {
				known = append(known, kind.mapping)
			}
		}
		problem := fmt.Sprintf("there is no mapping %q that the token may use (Mapping.Use on %s)", want.kind.mapping, want.kind.aclPath())
		faults.Add(n.Path(want.field+".mapping"), problem, spec.Suggest(want.kind.mapping, known))
	}
	return faults
}

// devices gives each declared device an option that has its mapping, or else a free one. A device that Drover
// added goes when it is dropped from the list; one that came with the template or by hand stays.
func (c *comparison) devices() {
	declared := declaredDevices(c.Node)
	if len(declared)+len(c.record.Devices) == 0 {
		return
	}
	present := mappedDevices(c.config)
	taken := map[string]bool{}
	for _, want := range declared {
		key := c.slotFor(want, present, taken)
		taken[key] = true
		value, _ := want.props.Format() // its parts are checked names and flags
		plug := compare.Restart(func(d *draft) {
			d.set(key, value)
			d.record.Devices = compare.Sorted(d.record.Devices, []string{key})
		})
		if key == "" {
			plug = compare.Refusal[*draft]("the VM has no free slot for it")
		}
		if !sameOption(key, c.config[key], value) {
			c.Value(want.field, c.config[key], value, plug)
		}
	}
	for _, key := range c.record.Devices {
		if _, isMapped := present[key]; isMapped && !taken[key] {
			c.Value("proxmox."+buses[api.Family(key)], c.config[key], "", compare.Restart(func(d *draft) {
				d.set(key, "")
				d.record.Devices = slices.DeleteFunc(d.record.Devices, func(other string) bool { return other == key })
			}))
		}
	}
}

func (c *comparison) slotFor(want device, present map[string]deviceKind, taken map[string]bool) string {
	free := ""
	for i := range deviceSlots[want.kind.family] {
		key := fmt.Sprint(want.kind.family, i)
		_, isRaw := c.Node.Proxmox.Options[key]
		switch {
		case taken[key] || isRaw || slices.Contains(c.Node.Proxmox.Unset, key):
		case present[key] == want.kind:
			return key
		case c.config[key] == "":
			free = cmp.Or(free, key)
		}
	}
	return free
}
