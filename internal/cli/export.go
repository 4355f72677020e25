package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/input"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func (a *app) render(_ context.Context, in *input.Input) {
	d, faults := in.Decode()
	if d == nil {
		a.end(in.Fail(faults))
		return
	}
	defer a.err.busy("Rendering")()
	if len(faults) > 0 {
		faults.Join(cloudinit.Check(d.Nodes())...)
		a.end(in.Fail(faults))
		return
	}
	// All is rendered once before any write, so that a fault in the last node leaves no folder half new.
	err := apply.Render(d, func(string, spec.Seed) error { return nil })
	if err == nil {
		err = apply.Render(d, a.writeSeed)
	}
	if err != nil {
		a.end(in.Fail(err))
		return
	}
	r := &apply.Result{Changed: true, Warnings: append([]string{}, in.Warnings()...), Plan: []plan.Change{}, Nodes: []apply.Node{}}
	if r.Msg = fmt.Sprintf("wrote the files of %s to %s", count(len(d.Nodes()), "node"), a.outDir); !a.json {
		a.out.line(r.Msg)
	}
	a.end(r)
}

// writeSeed keeps the files private: they may hold secrets.
func (a *app) writeSeed(node string, seed spec.Seed) error {
	dir := filepath.Join(a.outDir, node)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, f := range cloudinit.Files(seed) {
		if err := os.WriteFile(filepath.Join(dir, f.Name), f.Text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// inventory leaves out the host keys: Ansible would read text that a guest wrote as a template.
func (a *app) inventory(ctx context.Context, in *input.Input) {
	r := a.inspect(ctx, in)
	if r.Failed || a.json {
		a.end(r)
		return
	}
	hosts, groups := map[string]any{}, map[string]map[string]any{}
	for _, n := range r.Nodes {
		if n.State == apply.Holder {
			continue
		}
		vars := map[string]any{"drover_set": n.Set, "drover_id": n.ID, "drover_host": n.Host, "drover_state": n.State, "drover_addresses": n.Addresses}
		if len(n.Addresses) > 0 {
			vars["ansible_host"] = n.Addresses[0]
		}
		if n.User != "" {
			vars["ansible_user"] = n.User
		}
		group := strings.NewReplacer("-", "_", ".", "_").Replace(n.Set) // as Ansible wants a group's name
		if groups[group] == nil {
			groups[group] = map[string]any{}
		}
		hosts[n.Name], groups[group][n.Name] = vars, vars
	}
	inventory := map[string]any{}
	for name, members := range groups {
		if inventory[name] = map[string]any{"hosts": members}; a.list {
			inventory[name] = map[string]any{"hosts": slices.SortedFunc(maps.Keys(members), spec.NaturalOrder)}
		}
	}
	if a.list {
		inventory["_meta"] = map[string]any{"hostvars": hosts}
		a.printJSON(inventory)
	} else {
		enc := yaml.NewEncoder(a.out.w)
		enc.SetIndent(2)
		if err := enc.Encode(map[string]any{"all": map[string]any{"children": inventory}}); err != nil {
			r = apply.Fail(err)
		}
	}
	a.end(r)
}
