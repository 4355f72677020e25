package proxmox

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// record is the platform's part of a node's mark. Its format is released: see docs/marks.md.
type record struct {
	// Boot is the boot disk's slot.
	Boot string `json:"boot,omitempty"`
	// Seed is the seed mode, and SeedSlot the drive that carries it.
	Seed     string `json:"seed,omitempty"`
	SeedSlot string `json:"seed_slot,omitempty"`
	// Disks are the declared disks, by name.
	Disks map[string]diskRecord `json:"disks,omitempty"`
	// Inherited are the slots of the template's other disks.
	Inherited []string `json:"inherited,omitempty"`
	// Tags are the declared tags, so that one dropped from the input can be told from one added by hand.
	Tags []string `json:"tags,omitempty"`
	// Drop lists volumes that were swapped out and have yet to be deleted.
	Drop []string `json:"drop,omitempty"`
}

type diskRecord struct {
	// Slot is empty while the disk is detached; Volume and Size then remember it.
	Slot   string `json:"slot,omitempty"`
	Volume string `json:"volume,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Keep   bool   `json:"keep,omitempty"`
}

func (r record) clone() record {
	disks := map[string]diskRecord{}
	maps.Copy(disks, r.Disks)
	r.Disks, r.Drop = disks, slices.Clone(r.Drop)
	return r
}

func (r record) encode() json.RawMessage {
	text, _ := json.Marshal(r) // strings and numbers cannot fail
	return text
}

// state is what a Machine holds for this back end.
type state struct {
	config api.Config
	record record
	pool   string
	ha     bool
}

func stateOf(m *backend.Machine) *state { return m.Data.(*state) }

// describe fills a Machine from its configuration.
func describe(m *backend.Machine, vm api.VM, config api.Config) {
	s := stateOf(m)
	s.config, s.record = config, record{}
	m.ID, m.Host, m.Name = strconv.Itoa(vm.ID), vm.Host, config["name"]
	m.Memory, m.Protected, m.Snapshots = memoryOf(config), config.Bool("protection"), config["parent"] != ""
	if m.Mark, m.MarkErr = mark.ReadNode(config["description"]); m.MarkErr == nil && m.Mark != nil && m.Mark.Platform != nil {
		if err := json.Unmarshal(m.Mark.Platform, &s.record); err != nil {
			m.MarkErr, s.record = fmt.Errorf("%w: %w", mark.ErrDamaged, err), record{}
		}
	}
	m.MACs, m.Addresses = nil, nil
	for key := range config {
		if i, ok := numbered(key, "net"); ok && i < 32 {
			m.MACs = append(m.MACs, make([]string, max(0, i+1-len(m.MACs)))...)
			_, m.MACs[i] = nicOf(config.Props(key))
		} else if _, ok := numbered(key, "ipconfig"); ok {
			for _, family := range []string{"ip", "ip6"} {
				if p, err := netip.ParsePrefix(config.Props(key).Get(family)); err == nil {
					m.Addresses = append(m.Addresses, p.Addr())
				}
			}
		}
	}
	m.Keeps, m.Strays = sortDisks(config, s.record)
	if m.Mark != nil && m.Mark.Stage == mark.Cloned {
		m.Keeps, m.Strays = nil, nil // a VM that never booted has nothing on its disks
	}
}

// sortDisks names the disks that outlive the node, and those that the mark does not account for.
func sortDisks(config api.Config, r record) (keeps, strays []string) {
	known := slices.Concat([]string{r.Boot, r.SeedSlot}, r.Inherited)
	for _, name := range slices.Sorted(maps.Keys(r.Disks)) {
		disk := r.Disks[name]
		known = append(known, disk.Slot)
		if disk.Keep && (config[disk.Slot] != "" || unusedKey(config, disk.Volume) != "") {
			keeps = append(keeps, name)
		}
	}
	for _, key := range slices.Concat(dataDisks(config), unusedKeys(config)) {
		if !slices.Contains(known, key) && !slices.Contains(r.Drop, config.Volume(key)) {
			strays = append(strays, key)
		}
	}
	return keeps, strays
}

// numbered reads the 3 of "net3".
func numbered(key, prefix string) (int, bool) {
	rest, ok := strings.CutPrefix(key, prefix)
	n, err := strconv.Atoi(rest)
	return n, ok && err == nil && n >= 0
}

// dataDisks lists the slots that hold a disk, not a CD.
func dataDisks(config api.Config) []string {
	slots := slices.DeleteFunc(config.Drives(), func(key string) bool {
		return config.Props(key).Get("media") == "cdrom" || isCloudInit(config, key)
	})
	slices.SortFunc(slots, spec.NaturalOrder)
	return slots
}

// isCloudInit tells Proxmox's own cloud-init drive, as in vm-100-cloudinit.qcow2 or local:cloudinit.
func isCloudInit(config api.Config, slot string) bool {
	name, _, _ := strings.Cut(config.Volume(slot)[strings.LastIndexAny(config.Volume(slot), ":/")+1:], ".")
	return name == "cloudinit" || strings.HasPrefix(name, "vm-") && strings.HasSuffix(name, "-cloudinit")
}

// volumeKeys lists the options that may hold an attached volume.
func volumeKeys(config api.Config) []string {
	return append(config.Drives(), "efidisk0", "tpmstate0")
}

func unusedKeys(config api.Config) []string {
	var keys []string
	for key := range config {
		if strings.HasPrefix(key, "unused") {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// unusedKey finds a detached volume.
func unusedKey(config api.Config, volume string) string {
	for _, key := range unusedKeys(config) {
		if config.Volume(key) == volume {
			return key
		}
	}
	return ""
}

// nicOf reads "virtio=MAC" and "model=virtio,macaddr=MAC".
func nicOf(props api.Props) (model, mac string) {
	model, mac = props.Get("model")+props.Get(""), props.Get("macaddr")
	for _, p := range props {
		if _, err := net.ParseMAC(p.Value); err == nil && p.Key != "macaddr" {
			model, mac = p.Key, p.Value
		}
	}
	return model, strings.ToLower(mac)
}

// leading is the value of a property string's default key, which may or may not be spelt out.
func leading(config api.Config, key, name string) string {
	props := config.Props(key)
	return props.Get("") + props.Get(name)
}

func memoryOf(config api.Config) int64 {
	mib, err := strconv.ParseInt(leading(config, "memory", "current"), 10, 64)
	if err != nil {
		mib = 512
	}
	return mib * units.MiB
}

func sizeOf(config api.Config, slot string) int64 {
	size, _ := api.ParseSize(config.Props(slot).Get("size")) // 0 where Proxmox does not say
	return size
}

func storageOf(config api.Config, slot string) string { return api.StorageOf(config.Volume(slot)) }

func busOf(slot string) string { return strings.TrimRight(slot, "0123456789") }
