package proxmox

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// template is one template VM: a copy of one of our builds, or a hand-made one.
type template struct {
	api.VM
	config api.Config
	pool   string
	// mark may be another VM's, on a template that was copied by hand. built says that it is its own.
	mark  *mark.Template
	built bool
}

func newTemplate(vm api.VM, config api.Config, pool string) *template {
	t := &template{VM: vm, config: config, pool: pool}
	t.mark, _ = mark.ReadTemplate(config["description"]) // with a mark we cannot read, it counts as hand-made
	t.built = t.mark != nil && t.mark.ID == strconv.Itoa(vm.ID)
	return t
}

// identity is what a node's mark records of its template.
func (t *template) identity() (name, build string) {
	if t.built {
		return t.mark.Name, t.mark.Build
	}
	return cmp.Or(t.config["name"], strconv.Itoa(t.ID)), ""
}

// copiesOf lists the copies of t's build, if it has been promoted.
func (c *cluster) copiesOf(t *template) []*template {
	copies := slices.DeleteFunc(slices.Clone(c.templates), func(o *template) bool {
		return !o.built || o.mark.Name != t.mark.Name || o.mark.Build != t.mark.Build
	})
	if !slices.ContainsFunc(copies, func(o *template) bool { return o.mark.Ready }) {
		return nil
	}
	return copies
}

// resolve finds the copies of the template that ref names: the newest build of that name, a pinned
// build, or a template VM by name or id. Hand-made templates of one name count as copies.
func (c *cluster) resolve(ref string) ([]*template, *spec.Fault) {
	name, pinned, _ := strings.Cut(ref, "@")
	var newest *template
	var named []*template
	var known []string
	for _, t := range c.templates {
		if t.built && c.copiesOf(t) == nil {
			continue
		}
		own, build := t.identity()
		if known = append(known, own); pinned != "" && own == name && t.built {
			known[len(known)-1] += "@" + build
		}
		switch {
		case t.built && own == name && cmp.Or(pinned, build) == build:
			if newest == nil || cmp.Or(t.mark.Time.Compare(newest.mark.Time), cmp.Compare(build, newest.mark.Build)) > 0 {
				newest = t
			}
		case strconv.Itoa(t.ID) == ref:
			return []*template{t}, nil
		case t.config["name"] == ref:
			named = append(named, t)
		}
	}
	if newest != nil {
		return c.copiesOf(newest), nil
	}
	for i, t := range named {
		if j := slices.IndexFunc(named[:i], func(o *template) bool { return o.Host == t.Host || c.shared(o) || c.shared(t) }); j >= 0 {
			return nil, &spec.Fault{
				Problem: fmt.Sprintf("%d templates are named %q, among them %s and %s", len(named), ref, named[j].VM, t.VM),
				Remedy:  "give the id of one",
			}
		}
	}
	if len(named) == 0 {
		remedy := "make one with `packer build`, or check that the token may see it"
		if len(known) > 0 {
			remedy = spec.Suggest(ref, known)
		}
		return nil, &spec.Fault{Problem: fmt.Sprintf("there is no template %q", ref), Remedy: remedy}
	}
	return named, nil
}

// storages names the storages that a template's volumes are on.
func (t *template) storages() []string {
	var names []string
	for _, slot := range volumeKeys(t.config) {
		if name, _, ok := strings.Cut(t.config.Volume(slot), ":"); ok && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (c *cluster) shared(t *template) bool {
	return !slices.ContainsFunc(t.storages(), func(name string) bool { return !bool(c.storage(t.Host, name).Shared) })
}

// copyFor is the copy that can be cloned to a host, or nil.
func (c *cluster) copyFor(copies []*template, host string) *template {
	if i := slices.IndexFunc(copies, func(t *template) bool { return t.Host == host }); i >= 0 {
		return copies[i]
	}
	for _, t := range copies {
		if c.shared(t) && !slices.ContainsFunc(t.storages(), func(name string) bool { return !bool(c.storage(host, name).Active) }) {
			return t
		}
	}
	return nil
}

// linkable reports whether every disk of the template is on a storage that has linked clones.
func (c *cluster) linkable(t *template) bool {
	return !slices.ContainsFunc(dataDisks(t.config), func(slot string) bool {
		return !strings.Contains(t.config.Volume(slot), "base-") || c.storage(t.Host, storageOf(t.config, slot)).Type == "lvm"
	})
}
