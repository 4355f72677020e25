package lxd

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

var (
	// liveKey matches the options that take effect while any instance runs.
	liveKey = regexp.MustCompile(`^(user|environment|boot\.(autostart|stop|host_shutdown_timeout)|snapshots|cluster|security\.protection)(\.|$)`)
	// privateKey matches those whose values may be secrets.
	privateKey = regexp.MustCompile(`^(user|environment|raw|systemd|smbios11)\.`)
)

// comparison collects the differences between a node and its instance. Each is made to the draft
// as it is found, so that later ones see the profiles and devices that earlier ones bring.
type comparison struct {
	*draft
	b     *Backend
	t     *backend.Target
	n     *spec.Node
	kind  string
	diffs []backend.Diff
}

// Diff compares a node's declared hardware with its instance.
func (b *Backend) Diff(t *backend.Target) []backend.Diff { return b.compare(t).diffs }

// compare takes a node that has no instance for one with nothing set.
func (b *Backend) compare(t *backend.Target) *comparison {
	inst := blank(t)
	if t.Machine != nil {
		inst = instanceOf(t.Machine)
	}
	n := t.Node
	c := &comparison{draft: b.draft(inst, &t.Mark), b: b, t: t, n: n, kind: inst.Type}
	if n.LXD.Type != "" {
		c.refuse("lxd.type", inst.Type, n.LXD.Type, "remove the node, and create it again")
	}
	c.add("vm_name", inst.Name, n.VMName, backend.Restart, func(d *draft) { d.name = n.VMName })
	if n.LXD.Profiles != nil {
		c.add("lxd.profiles", strings.Join(c.Profiles, " "), strings.Join(n.LXD.Profiles, " "), backend.Restart, func(d *draft) { d.Profiles = n.LXD.Profiles })
	}
	c.rawConfig()
	c.rawDevices()
	c.limits()
	c.rootDisk()
	c.volumes()
	c.nics()
	c.firmware()
	c.labels()
	return c
}

func blank(t *backend.Target) *api.Instance {
	return &api.Instance{Name: t.Node.VMName, Type: originOf(t).kind, Settings: api.Settings{Profiles: []string{"default"}}}
}

func (c *comparison) note(diff backend.Diff, change edit) {
	m := c.t.Machine
	if diff.Data = change; m == nil || c.b.ours(m) && m.Mark.Stage == mark.Cloned || !c.n.Ignores(diff.Field) {
		change(c.draft)
		c.diffs = append(c.diffs, diff)
	}
}

func (c *comparison) add(field, old, now string, class backend.Class, change edit) {
	if old != now {
		c.note(backend.Diff{Field: field, Old: old, New: now, Class: class}, change)
	}
}

func (c *comparison) refuse(field, old, now, why string) {
	if old != now {
		c.diffs = append(c.diffs, backend.Diff{Field: field, Old: old, New: now, Class: backend.Refused, Why: why})
	}
}

// option compares with the instance's own key, so that a change to a profile cannot undo it.
func (c *comparison) option(field, key, value string, class backend.Class) {
	c.add(field, c.Config[key], value, class, func(d *draft) { d.Config[key] = value })
}

func (c *comparison) flag(field, key string, value *bool, class backend.Class) {
	if value != nil && (c.Config[key] == "" || api.True(c.Config[key]) != *value) {
		c.option(field, key, strconv.FormatBool(*value), class)
	}
}

// hot is the class of a change that a container takes while it runs, and a VM may not.
func (c *comparison) hot() backend.Class {
	if c.kind == spec.LXDContainer {
		return backend.Live
	}
	return backend.Restart
}

func (c *comparison) limits() {
	if c.n.Cores > 0 {
		c.option("cores", "limits.cpu", strconv.Itoa(c.n.Cores), c.hot())
	}
	if c.n.Memory > 0 && api.Bytes(c.Config["limits.memory"]) != int64(c.n.Memory) {
		c.option("memory", "limits.memory", api.Size(c.n.Memory), c.hot())
	}
}

func (c *comparison) rootDisk() {
	n, name := c.n, cmp.Or(c.expanded().Root(), "root")
	root := c.expanded()[name]
	set := func(key, value string) edit {
		return func(d *draft) { d.device(name, map[string]string{"type": "disk", "path": "/"})[key] = value }
	}
	exists := c.t.Machine != nil
	if exists && n.Storage != "" {
		devices := instanceOf(c.t.Machine).ExpandedDevices
		c.refuse("storage", devices[devices.Root()]["pool"], n.Storage, "move it with `lxc move --storage`")
	} else if n.Storage != "" {
		c.add("storage", "", n.Storage, backend.Live, set("pool", n.Storage))
	}
	switch size := api.Bytes(root["size"]); {
	case n.Disk == 0 || size == int64(n.Disk):
	case exists && size > int64(n.Disk):
		c.refuse("disk", root["size"], api.Size(n.Disk), "a disk never shrinks")
	default:
		c.add("disk", root["size"], api.Size(n.Disk), c.hot(), set("size", api.Size(n.Disk)))
	}
}

// firmware is for VMs. Check refuses these options on a container.
func (c *comparison) firmware() {
	if secure := c.n.SecureBoot; secure != nil && c.b.api.Has("instance_boot_mode") {
		c.option("secure_boot", "boot.mode", map[bool]string{true: "uefi-secureboot", false: "uefi-nosecureboot"}[*secure], backend.Restart)
	} else {
		c.flag("secure_boot", "security.secureboot", secure, backend.Restart)
	}
	has := slices.ContainsFunc(slices.Collect(maps.Values(c.expanded())), func(device map[string]string) bool { return device["type"] == "tpm" })
	if spec.On(c.n.TPM) && !has {
		c.add("tpm", "false", "true", backend.Restart, func(d *draft) { d.Devices["tpm"] = map[string]string{"type": "tpm"} })
	} else if spec.Off(c.n.TPM) && has {
		c.refuse("tpm", "true", "false", "its keys would be lost; remove the device by hand")
	}
}

func (c *comparison) labels() {
	n := c.n
	c.flag("on_boot", "boot.autostart", n.OnBoot, backend.Live)
	if spec.On(n.Protection) { // false lifts nothing
		c.flag("protection", api.ProtectKey, n.Protection, backend.Live)
	}
	if n.Notes != "" && n.Notes != c.Description {
		c.note(backend.Diff{Field: "notes", Why: "changed", Class: backend.Live}, func(d *draft) { d.Description = n.Notes })
	}
	tags := strings.Fields(strings.ReplaceAll(c.Config[tagsKey], ",", " "))
	if slices.ContainsFunc(n.Tags, func(tag string) bool { return !slices.Contains(tags, tag) }) {
		c.option("tags", tagsKey, strings.Join(sorted(tags, n.Tags...), ","), backend.Live)
	}
}

// sorted is the list with more names, each once.
func sorted(names []string, more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, more))))
}

// listed is the list with or without a name.
func listed(names []string, name string, in bool) []string {
	return slices.DeleteFunc(sorted(names, name), func(other string) bool { return other == name && !in })
}

func (c *comparison) rawConfig() {
	for _, key := range sorted(c.record.Config, slices.Collect(maps.Keys(c.n.LXD.Config))...) {
		value := c.n.LXD.Config[key]
		diff := backend.Diff{Field: "lxd.config." + key, Old: c.Config[key], New: value, Class: backend.Restart}
		switch same := diff.Old == value; {
		case same && slices.Contains(c.record.Config, key) == (value != ""):
			continue
		case same:
			diff = backend.Diff{Field: diff.Field, Why: "recorded", Class: backend.Live}
		case liveKey.MatchString(key):
			diff.Class = backend.Live
		case strings.HasPrefix(key, "limits.") && !strings.HasPrefix(key, "limits.kernel."):
			diff.Class = c.hot()
		}
		if privateKey.MatchString(key) {
			diff.Old, diff.New, diff.Why = "", "", cmp.Or(diff.Why, "changed")
		}
		c.note(diff, func(d *draft) {
			put(d.Config, key, value)
			d.record.Config = listed(d.record.Config, key, value != "")
		})
	}
}

func (c *comparison) rawDevices() {
	for _, name := range sorted(c.record.Devices, slices.Collect(maps.Keys(c.n.LXD.Devices))...) {
		device := maps.Clone(c.n.LXD.Devices[name])
		maps.DeleteFunc(device, func(_, value string) bool { return value == "" })
		diff := backend.Diff{Field: "lxd.devices." + name, Old: shown(c.Devices[name]), New: shown(device), Class: backend.Restart}
		switch same := diff.Old == diff.New; {
		case same && slices.Contains(c.record.Devices, name) == (len(device) > 0):
			continue
		case same:
			diff = backend.Diff{Field: diff.Field, Why: "recorded", Class: backend.Live}
		case c.expanded()[name] == nil:
			diff.Class = c.hot()
		}
		c.note(diff, func(d *draft) {
			if d.Devices[name] = maps.Clone(device); len(device) == 0 {
				delete(d.Devices, name)
			}
			d.record.Devices = listed(d.record.Devices, name, len(device) > 0)
		})
	}
}

func shown(device map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(device)) {
		pairs = append(pairs, fmt.Sprintf("%s=%s", key, device[key]))
	}
	return strings.Join(pairs, " ")
}
