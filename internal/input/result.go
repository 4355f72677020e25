package input

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/hcl"
	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Finish returns a result as the user may see it: each fault with its place in the files, the
// outputs evaluated, and no sensitive value.
func (in *Input) Finish(raw *apply.Result) *apply.Result {
	r := *raw
	if len(r.Faults) > 0 {
		r.Faults = in.explain(r.Faults)
		r.Msg = r.Faults.Error()
	}
	if in.config == nil {
		return &r
	}
	r.Msg, r.Plan, r.Nodes = in.Hide(r.Msg), in.hidePlan(r.Plan), slices.Clone(r.Nodes)
	r.Diff = apply.DiffOf(r.Plan)
	for i := range r.Nodes {
		r.Nodes[i].Error = in.Hide(r.Nodes[i].Error)
	}
	r.Warnings = append(slices.Clone(r.Warnings), in.Warnings()...)
	if !r.Failed && (in.deployment == nil || in.deployment.State != spec.Absent) {
		var err error
		// An output may need a node that does not exist yet, or an address that only its guest will know.
		waiting := in.deployment == nil || slices.ContainsFunc(r.Nodes, func(n apply.Node) bool { return len(n.Addresses) == 0 })
		if r.Outputs, err = in.config.Outputs(nodeTrees(r.Nodes)); err != nil && !waiting {
			r.Warnings = append(r.Warnings, "an output is null: "+err.Error())
		}
	}
	for i, warning := range r.Warnings {
		r.Warnings[i] = in.Hide(warning)
	}
	return &r
}

// Warnings tell of values that were given and not used.
func (in *Input) Warnings() []string {
	if in.config == nil {
		return nil
	}
	return in.config.Warnings
}

// Hide takes the sensitive values out of a text.
func (in *Input) Hide(text string) string {
	if in.config == nil {
		return text
	}
	return in.config.Hide(text)
}

// declaredBy names the option behind each field of a plan that is not an option itself.
var declaredBy = map[string]string{"host": "hosts", "addresses": "networks", "id": "proxmox.vmid"}

// hidePlan hides the old value of a sensitive field too: it was as sensitive as the new one is.
func (in *Input) hidePlan(changes []plan.Change) []plan.Change {
	nodes := map[string]*spec.Node{}
	if in.deployment != nil {
		for _, n := range in.deployment.Nodes() {
			nodes[n.Name] = n
		}
	}
	changes = slices.Clone(changes)
	for i := range changes {
		c := &changes[i]
		c.Diffs = slices.Clone(c.Diffs)
		var fields []string
		hides := false
		for j := range c.Diffs {
			d := &c.Diffs[j]
			n := nodes[c.Node]
			secret := n != nil && in.config.Sensitive(n.Path(cmp.Or(declaredBy[d.Field], d.Field)))
			for _, text := range []*string{&d.Old, &d.New} {
				if *text = in.Hide(*text); secret && *text != "" {
					*text, hides = hcl.Hidden, true
				}
			}
			d.Why, fields = in.Hide(d.Why), append(fields, d.Field)
		}
		if c.Reason = in.Hide(c.Reason); hides && c.Action != plan.Create {
			c.Reason = strings.Join(fields, ", ") + " changed"
		}
	}
	return changes
}

// nodeTrees gives the nodes as the result's JSON has them, and each one's first address.
func nodeTrees(nodes []apply.Node) (trees []map[string]any) {
	for _, n := range nodes {
		tree := map[string]any{"address": nil, "fqdn": n.Name, "reboot_window": nil, "user": nil, "build": nil}
		text, _ := json.Marshal(n) // plain fields cannot fail, either way
		_ = json.Unmarshal(text, &tree)
		if len(n.Addresses) > 0 {
			tree["address"] = n.Addresses[0]
		}
		trees = append(trees, tree)
	}
	return trees
}

// Fail is the finished result of an error.
func (in *Input) Fail(err error) *apply.Result { return in.Finish(apply.Fail(err)) }

func (in *Input) explain(faults spec.Faults) spec.Faults {
	faults = slices.Clone(faults)
	if in.config != nil {
		faults = in.config.Explain(faults)
	}
	var doc yaml.Node
	parsed := in.text != nil && yaml.Unmarshal(in.text, &doc) == nil && len(doc.Content) > 0 // JSON is YAML too
	for i, f := range faults {
		if in.config != nil && !holds(in.beside, f.Path) {
			continue
		}
		if faults[i].Source = ""; !parsed {
			continue
		}
		if line := lineOf(doc.Content[0], f.Path, f.Line); line > 0 {
			faults[i].Source = fmt.Sprintf("    on %s:%d", in.file, line)
		}
	}
	return faults
}

// holds reports whether the tree has the value at a path.
func holds(tree map[string]any, path string) bool {
	key, rest, deeper := strings.Cut(path, ".")
	key, _, _ = strings.Cut(key, "[")
	if inner, isMap := tree[key].(map[string]any); isMap && deeper {
		return holds(inner, rest)
	}
	return tree[key] != nil
}

// lineOf finds the line of a path, or of the nearest thing around it. offset is a line within a block of text.
func lineOf(n *yaml.Node, path string, offset int) int {
	for i, child := range n.Content {
		step, at := fmt.Sprintf("[%d]", i), child
		if n.Kind == yaml.MappingNode {
			if i%2 == 0 {
				continue
			}
			at = n.Content[i-1]
			step, path = at.Value, strings.TrimPrefix(path, ".")
		}
		rest, found := strings.CutPrefix(path, step)
		switch {
		case found && rest == "" && child.Style == yaml.LiteralStyle:
			return at.Line + offset
		case found && (rest == "" || rest[0] == '.' || rest[0] == '['):
			return cmp.Or(lineOf(child, rest, offset), at.Line)
		}
	}
	return 0
}
