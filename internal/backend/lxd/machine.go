package lxd

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

const (
	uuidKey = "volatile.uuid"
	tagsKey = "user.tags"
)

// record is this back end's part of a node's mark. Its format is released, like the mark's.
type record struct {
	// UUID is the instance's, which a copy does not share even under the same name. A restricted
	// project lets no client choose it, so it is recorded by the first write after the creation.
	UUID string `json:"uuid,omitempty"`
	// Next is the name that the instance is about to get.
	Next string `json:"next,omitempty"`
	// Succeeds is the UUID of the instance that this one is to replace.
	Succeeds string `json:"succeeds,omitempty"`
	// NICs are the devices of `networks`, by position, and Volumes those of `disks`, by name.
	NICs    []string          `json:"nics,omitempty"`
	Volumes map[string]volume `json:"volumes,omitempty"`
	// Config and Devices are the keys that `lxd.config` and `lxd.devices` have set.
	Config  []string `json:"config,omitempty"`
	Devices []string `json:"devices,omitempty"`
}

// recordOf is empty for a mark that has none. describe has refused any that cannot be read.
func recordOf(m *mark.Node) record {
	r := record{Volumes: map[string]volume{}}
	if m != nil {
		_ = json.Unmarshal(m.Platform, &r)
	}
	return r
}

func (r record) encode() json.RawMessage {
	text, _ := json.Marshal(r) // it holds only strings and flags
	return text
}

func instanceOf(m *backend.Machine) *api.Instance { return m.Data.(*api.Instance) }

// describe reads an instance. Its name is its id.
func (b *Backend) describe(inst *api.Instance) *backend.Machine {
	m := &backend.Machine{
		ID: inst.Name, Name: inst.Name, Host: b.api.Host(inst), Running: inst.Running(), Data: inst,
		Memory: api.Bytes(inst.ExpandedConfig["limits.memory"]), Protected: inst.Protected(),
	}
	m.Mark, m.MarkErr = mark.ReadNode(inst.Config[api.MarkKey])
	if m.Mark != nil && m.MarkErr == nil && len(m.Mark.Platform) > 0 && json.Unmarshal(m.Mark.Platform, new(record)) != nil {
		m.MarkErr = mark.ErrDamaged
	}
	r := recordOf(m.Mark)
	switch {
	case m.Mark == nil || m.MarkErr != nil:
	case r.UUID != "" && r.UUID != inst.Config[uuidKey]:
		if m.Mark.ID == m.ID {
			m.Mark.ID = r.UUID
		}
	case r.Next == inst.Name:
		m.Mark.ID = m.ID
	}
	for _, name := range nicNames(inst.ExpandedDevices, r) {
		m.MACs = append(m.MACs, macOf(inst.Config, inst.ExpandedDevices, name))
		for _, key := range []string{"ipv4.address", "ipv6.address"} {
			if addr, err := netip.ParseAddr(inst.ExpandedDevices[name][key]); err == nil {
				m.Addresses = append(m.Addresses, addr)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Volumes)) {
		if v := r.Volumes[name]; v.Dropped {
			m.Strays = append(m.Strays, v.Name)
		} else if v.Keep && m.Mark.Stage != mark.Cloned {
			m.Keeps = append(m.Keeps, v.Name)
		}
	}
	if b.api.Foreign(inst) { // all that counts of it is what it holds
		if m.Mark != nil {
			m.Addresses = append(m.Addresses, m.Mark.Addresses()...)
		}
		m.ID = inst.Project + "/" + inst.Name
		m.Name, m.Mark, m.MarkErr = m.ID, nil, nil
	}
	return m
}

// ours reports whether an instance is a node of this deployment, and no copy of one.
func (b *Backend) ours(m *backend.Machine) bool {
	return m.Mark != nil && m.MarkErr == nil && m.Mark.ID == m.ID && m.Mark.Deployment == b.d.Name
}

// nicNames lists the NIC devices by position: the recorded ones, then the others in order of name.
func nicNames(devices api.Devices, r record) []string {
	names := slices.Clone(r.NICs)
	for _, name := range devices.NICs() {
		if !slices.Contains(names, name) && !slices.Contains(r.Devices, name) {
			names = append(names, name)
		}
	}
	return names
}

// macOf is empty for a NIC that LXD has not given one yet.
func macOf(config map[string]string, devices api.Devices, nic string) string {
	return strings.ToLower(cmp.Or(devices[nic]["hwaddr"], config["volatile."+nic+".hwaddr"]))
}
