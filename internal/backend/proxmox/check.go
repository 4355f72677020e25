package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// checker rehearses each node's writes on drafts, and notes what they would need.
type checker struct {
	*Backend
	faults   spec.Faults
	warnings []string
	// lacking holds the missing privileges by path.
	lacking map[string][]string
	// space holds the bytes wanted on each storage. A shared one counts under its first host.
	space map[volumePlace]int64
	// asked holds what has been looked up already.
	asked map[string]bool
}

type volumePlace struct{ host, storage string }

// Check gives new nodes their ids, and finds what would stop the work.
func (b *Backend) Check(ctx context.Context, work []*backend.Work) ([]string, spec.Faults, error) {
	c := &checker{Backend: b, lacking: map[string][]string{}, space: map[volumePlace]int64{}, asked: map[string]bool{}}
	if err := b.giveIDs(ctx, work, &c.faults); err != nil {
		return nil, nil, err
	}
	for _, w := range work {
		c.access(w)
		if w.Node != nil && spec.Off(w.Node.Protection) && w.Machine != nil && w.Machine.Protected && !w.Create {
			c.warn(fmt.Sprintf("node %s stays protected: Drover never lifts protection", w.Node.Name))
		}
		if w.Node != nil && w.Node.Proxmox.Pool != "" && w.Machine != nil && b.cluster.hidesPool(stateOf(w.Machine), w.Node.Proxmox.Pool) {
			c.warn("proxmox.pool is not compared, as the token lacks Pool.Audit on /pool/" + w.Node.Proxmox.Pool)
		}
		if w.Node != nil && w.Writes() {
			c.node(ctx, w)
		}
	}
	c.rules(work)
	c.room()
	for _, path := range slices.Sorted(maps.Keys(c.lacking)) {
		privileges := strings.Join(slices.Sorted(slices.Values(c.lacking[path])), ", ")
		c.faults.Add("proxmox.token", fmt.Sprintf("it lacks %s on %s", privileges, path), "grant that; `drover doctor` prints the pveum lines")
	}
	return c.warnings, c.faults, ctx.Err()
}

func (c *checker) warn(text string) {
	if c.first(text) {
		c.warnings = append(c.warnings, text)
	}
}

func (c *checker) first(key string) bool {
	seen := c.asked[key]
	c.asked[key] = true
	return !seen
}

func (c *checker) node(ctx context.Context, w *backend.Work) {
	n, o := w.Node, originOf(&w.Target)
	if pool := n.Proxmox.Pool; pool != "" && c.first("pool "+pool) {
		if err := c.api.Get(ctx, "/pools", api.Params{"poolid": pool}, nil); api.Says(err, "does not exist") {
			c.faults.Add(n.Path("proxmox.pool"), fmt.Sprintf("there is no pool %q", pool), "create it with `pveum pool add "+pool+"`")
		}
	}
	if !w.Create && !w.Replace {
		if len(w.Diffs) > 0 {
			c.faults.Join(slices.DeleteFunc(c.cluster.missing(n), func(f spec.Fault) bool { return strings.Contains(f.Path, "proxmox.seed") })...)
		}
		s := stateOf(w.Machine)
		d := newDraft(locate(w.Machine), s.config, recordFor(&w.Target, s), w.Mark.Stage)
		applyAll(d, w.Diffs)
		c.draft(w, d)
		return
	}
	if o.template == nil {
		if w.Machine != nil && len(w.Source.Faults) == 0 {
			c.faults.Add(n.Path("template"), fmt.Sprintf("node %s is on %s, which lacks template %q, a storage or a bridge", n.Name, w.Host, n.Template),
				"build the template for that host, or migrate the VM")
		}
		return
	}
	c.need(fmt.Sprint(o.template.ID), o.template.pool, "VM.Clone")
	c.seed(ctx, w, o)
	c.draft(w, c.rehearse(w, o))
}

// rehearse drafts what Create or Replace will write.
func (c *checker) rehearse(w *backend.Work, o origin) *draft {
	t := &w.Target
	seed := c.attachSeed(t, []string{o.seedStorage + ":seed.network.yaml"})
	if w.Replace {
		s := stateOf(w.Machine)
		d := newDraft(locate(w.Machine), s.config, recordFor(t, s), w.Mark.Stage)
		c.swapBootDisk(t, d, o.template.config.Volume(o.template.config.BootDisk()))
		seed(d)
		applyAll(d, slices.DeleteFunc(c.Diff(t), func(diff backend.Diff) bool { return w.Node.Ignores(diff.Field) }))
		return d
	}
	from := o.template.config
	d := newDraft(api.VM{Host: w.Host}, from, firstRecord(from), w.Mark.Stage)
	for _, diff := range c.compare(t, &state{config: from}, d.record) {
		if diff.Class == backend.Refused && diff.Field != "disk" {
			c.faults.Add(w.Node.Path(diff.Field), "it does not fit the template", diff.Why)
		}
	}
	c.furnish(t, d, seed)
	d.allocates[cmp.Or(w.Node.Storage, storageOf(from, from.BootDisk()))] += max(int64(w.Node.Disk), sizeOf(from, from.BootDisk()))
	return d
}

func (c *checker) seed(ctx context.Context, w *backend.Work, o origin) {
	if o.seed == spec.SeedNative {
		return
	}
	path := "/storage/" + o.seedStorage
	c.needAt(path, "Datastore.Allocate")
	c.take(w.Host, o.seedStorage, 0)
	if o.seed != spec.SeedSnippets {
		c.needAt(path, "Datastore.AllocateTemplate")
	} else if c.first("ssh " + w.Host + path) {
		if _, _, err := c.snippetFolder(ctx, w.Host, o.seedStorage); err != nil {
			c.faults.Add("proxmox.ssh", err.Error(), "snippets need SSH to each host; `seed: disk` needs only the token")
		}
	}
	if o.seed == spec.SeedISO && w.Node.Proxmox.Seed == "" {
		c.warn("no storage accepts imports, so seeds are CDs: a CD is not backed up and, on local storage, blocks migration; add `import` to a storage's content types")
	}
}

func (c *checker) take(at, storage string, bytes int64) {
	s := c.cluster.storage(at, storage)
	if s.Shared {
		at = c.cluster.hosts[slices.IndexFunc(c.cluster.hosts, func(h *host) bool { return c.cluster.storage(h.Name, storage).Name != "" })].Name
	}
	c.space[volumePlace{at, storage}] += bytes
}

// room refuses a storage that is full. Only thick LVM reserves a disk's whole size; the others are thin.
func (c *checker) room() {
	const reserve = 16 << 20
	places := slices.SortedFunc(maps.Keys(c.space), func(a, b volumePlace) int { return cmp.Compare(a.host+"/"+a.storage, b.host+"/"+b.storage) })
	for _, place := range places {
		s, need := c.cluster.storage(place.host, place.storage), int64(reserve)
		if s.Type == "lvm" {
			need += c.space[place]
		}
		if s.Total > 0 && int64(s.Avail) < need {
			c.faults.Add("sets", fmt.Sprintf("storage %s on %s is full: it needs %s and has %s left", s.Name, place.host, spec.Size(need), spec.Size(s.Avail)),
				"free some space, or choose another storage")
		}
	}
}
