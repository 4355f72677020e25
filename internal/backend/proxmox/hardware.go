package proxmox

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Diff compares the declared fields, each in the form that Proxmox would read it in.
func (b *Backend) Diff(t *backend.Target) []backend.Diff {
	s := stateOf(t.Machine)
	return b.compare(t, s, recordFor(t, s))
}

// comparison collects differences, each with the edit that removes it.
type comparison struct {
	*Backend
	t      *backend.Target
	n      *spec.Node
	state  *state
	config api.Config
	record record
	diffs  []backend.Diff
}

func (b *Backend) compare(t *backend.Target, s *state, r record) []backend.Diff {
	c := &comparison{Backend: b, t: t, n: t.Node, state: s, config: s.config, record: r}
	c.processor()
	c.firmware()
	c.labels()
	c.disks()
	c.nics()
	c.rawOptions()
	c.membership()
	if want := c.n.Proxmox.Seed; want != "" && r.Seed != "" && want != r.Seed {
		c.diffs = append(c.diffs, backend.Diff{Field: "proxmox.seed", Old: r.Seed, New: want, Class: backend.Replace, Cause: spec.CauseCloudInit})
	}
	if len(r.Drop) > 0 {
		// Every write ends by deleting these.
		c.add("unused disks", strings.Join(r.Drop, " "), "", backend.Live, func(*draft) {})
	}
	return c.diffs
}

func (c *comparison) add(field, was, want string, class backend.Class, e edit) {
	if was != want {
		c.diffs = append(c.diffs, backend.Diff{Field: field, Old: was, New: want, Class: class, Data: e})
	}
}

func (c *comparison) refuse(field, was, want, why string) {
	c.diffs = append(c.diffs, backend.Diff{Field: field, Old: was, New: want, Class: backend.Refused, Why: why})
}

// plain compares an option that is one whole value. An empty want is not declared.
func (c *comparison) plain(field, key, fallback, want string, class backend.Class) {
	if want != "" {
		c.add(field, cmp.Or(c.config[key], fallback), want, class, func(d *draft) { d.config[key] = want })
	}
}

func (c *comparison) flag(field string, was bool, want *bool, class backend.Class, e edit) {
	if want != nil {
		c.add(field, strconv.FormatBool(was), strconv.FormatBool(*want), class, e)
	}
}

// number is "" for a number that was not declared.
func number[T ~int | ~int64](n T) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

func digit(flag *bool) string {
	if spec.On(flag) {
		return "1"
	}
	return "0"
}

// exactSize shows a size without rounding, so that sizes that differ never look alike.
func exactSize(bytes int64) string {
	if bytes%units.GiB == 0 {
		return strconv.FormatInt(bytes/units.GiB, 10) + "GiB"
	}
	return strconv.FormatFloat(float64(bytes)/units.MiB, 'f', -1, 64) + "MiB"
}

func (c *comparison) processor() {
	n := c.n
	c.plain("sockets", "sockets", "1", number(n.Sockets), backend.Restart)
	c.plain("cores", "cores", "1", number(n.Cores), backend.Restart)
	if was := cmp.Or(leading(c.config, "cpu", "cputype"), "kvm64"); n.CPUType != "" && !strings.EqualFold(was, n.CPUType) {
		c.add("cpu_type", was, n.CPUType, backend.Restart, func(d *draft) { d.setLeading("cpu", "cputype", n.CPUType) })
	}
	memory := memoryOf(c.config)
	if mib := int(n.Memory / units.MiB); mib != 0 {
		c.add("memory", exactSize(memory), exactSize(int64(n.Memory)), backend.Restart, func(d *draft) {
			if d.setLeading("memory", "current", number(mib)); d.config.Int("balloon", 0) > mib {
				d.config["balloon"] = number(mib) // Proxmox refuses a balloon above the memory
			}
		})
	}
	if n.Balloon == nil {
		return
	}
	was, want, class := int64(c.config.Int("balloon", int(memory/units.MiB)))*units.MiB, int64(*n.Balloon), backend.Live
	if was == 0 || want == 0 || want > memory {
		class = backend.Restart // the device comes or goes, or the memory must grow first
	}
	if c.config["balloon"] == "" && n.Memory != 0 && int64(n.Memory) != memory {
		was = int64(n.Memory) // unset, it follows the memory
	}
	if want > cmp.Or(int64(n.Memory), memory) {
		c.refuse("balloon", exactSize(was), exactSize(want), "it cannot be more than the memory")
		return
	}
	c.add("balloon", exactSize(was), exactSize(want), class, func(d *draft) { d.config["balloon"] = strconv.FormatInt(want/units.MiB, 10) })
}

func (c *comparison) firmware() {
	n := c.n
	c.plain("proxmox.scsi_controller", "scsihw", "lsi", n.Proxmox.SCSIController, backend.Restart)
	c.flag("agent", hasAgent(c.config), n.Agent, backend.Restart, func(d *draft) { d.setLeading("agent", "enabled", digit(n.Agent)) })
	// Proxmox may pin q35 to a version, as pc-q35-9.0.
	was, want := cmp.Or(leading(c.config, "machine", "type"), "pc"), strings.ToLower(n.Machine)
	if want == "i440fx" {
		want = "pc"
	}
	if pinned := strings.HasPrefix(was, map[string]string{"q35": "pc-q35-", "pc": "pc-i440fx-"}[want]); want != "" && (!pinned || want != "q35" && want != "pc") {
		c.add("machine", was, want, backend.Restart, func(d *draft) { d.setLeading("machine", "type", want) })
	}

	uefi, wantUEFI := c.config["bios"] == "ovmf", n.Firmware == "uefi" || spec.On(n.SecureBoot)
	secure := uefi && api.IsTrue(c.config.Props("efidisk0").Get("pre-enrolled-keys"))
	toUEFI := func(d *draft) {
		keys := api.IsTrue(d.config.Props("efidisk0").Get("pre-enrolled-keys"))
		if d.config["bios"] = "ovmf"; d.config["efidisk0"] == "" || n.SecureBoot != nil && keys != *n.SecureBoot {
			d.dropVolume("efidisk0")
			d.allocate("efidisk0", c.storageFor(d, ""), "1", 0, api.Props{{Key: "efitype", Value: "4m"}, {Key: "pre-enrolled-keys", Value: digit(n.SecureBoot)}})
		}
	}
	if wantUEFI && !uefi {
		c.add("firmware", "bios", "uefi", backend.Restart, toUEFI)
	} else if n.Firmware == "bios" && uefi {
		c.add("firmware", "uefi", "bios", backend.Restart, func(d *draft) { d.config["bios"] = "seabios" })
	}
	if n.Firmware != "bios" {
		c.flag("secure_boot", secure, n.SecureBoot, backend.Restart, toUEFI)
	}
	c.flag("tpm", c.config["tpmstate0"] != "", n.TPM, backend.Restart, func(d *draft) {
		if !*n.TPM {
			d.detach("tpmstate0")
		} else if d.config["tpmstate0"] == "" {
			d.allocate("tpmstate0", c.storageFor(d, ""), "1", 0, api.Props{{Key: "version", Value: "v2.0"}})
		}
	})
}

func hasAgent(config api.Config) bool { return api.IsTrue(leading(config, "agent", "enabled")) }

func (c *comparison) labels() {
	n := c.n
	c.add("vm_name", c.config["name"], n.VMName, backend.Live, func(d *draft) { d.config["name"] = n.VMName })
	c.flag("on_boot", c.config.Bool("onboot"), n.OnBoot, backend.Live, func(d *draft) { d.config["onboot"] = digit(n.OnBoot) })
	if spec.On(n.Protection) { // false lifts nothing
		c.flag("protection", c.config.Bool("protection"), n.Protection, backend.Live, func(d *draft) { d.config["protection"] = "1" })
	}
	if notes := declaredNotes(n); notes != "" && notes != mark.Notes(c.config["description"]) {
		c.diffs = append(c.diffs, backend.Diff{Field: "notes", Why: "changed", Class: backend.Live, Data: edit(func(d *draft) { d.notes = notes })})
	}

	declared := tagList(strings.Join(n.Tags, ";"))
	wanted := func(config api.Config, r record) string {
		byHand := slices.DeleteFunc(tagList(config["tags"]), func(tag string) bool { return slices.Contains(r.Tags, tag) })
		return strings.Join(tagList(strings.Join(append(byHand, declared...), ";")), ";")
	}
	c.add("tags", strings.Join(tagList(c.config["tags"]), ";"), wanted(c.config, c.record), backend.Live, func(d *draft) {
		if d.config["tags"], d.record.Tags = wanted(d.config, d.record), declared; d.config["tags"] == "" {
			delete(d.config, "tags")
		}
	})
}

func declaredNotes(n *spec.Node) string {
	return mark.Notes(strings.ReplaceAll(n.Notes, "\r\n", "\n"))
}

// tagList normalises tags as Proxmox does by default.
func tagList(tags string) []string {
	list := strings.FieldsFunc(strings.ToLower(tags), func(r rune) bool { return strings.ContainsRune(";, ", r) })
	return slices.Compact(slices.Sorted(slices.Values(list)))
}

func (c *comparison) rawOptions() {
	for _, key := range slices.Sorted(maps.Keys(c.n.Proxmox.Options)) {
		want, class := rawValue(c.n.Proxmox.Options[key]), backend.Restart
		if slices.Contains(liveOptions, key) {
			class = backend.Live
		}
		if !covers(c.config.Props(key), api.ParseProps(want)) {
			c.add("proxmox.options."+key, c.config[key], want, class, func(d *draft) { d.config[key] = want })
		}
	}
}

// membership compares what the cluster, not the VM's configuration, records.
func (c *comparison) membership() {
	if pool := c.n.Proxmox.Pool; pool != "" && !c.cluster.hidesPool(c.state, pool) {
		c.add("proxmox.pool", c.state.pool, pool, backend.Live, func(d *draft) {
			d.before = append(d.before, job{"/pool/" + pool, "Pool.Allocate", func(ctx context.Context, vm api.VM) error {
				return c.joinPool(ctx, vm, pool)
			}})
		})
	}
	c.flag("proxmox.ha", c.state.ha, c.n.Proxmox.HA, backend.Live, func(d *draft) {
		d.after = append(d.after, job{"/", "Sys.Console", func(ctx context.Context, _ api.VM) error {
			return c.setHA(ctx, c.t.Machine, *c.n.Proxmox.HA)
		}})
	})
}
