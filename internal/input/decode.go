package input

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Edit changes the tree of options before Decode, as a flag does.
func (in *Input) Edit(change func(tree map[string]any)) {
	change(in.tree)
	if in.blanked != nil {
		change(in.blanked)
	}
}

// Decode is spec.Decode. With a deployment, the faults are for apply.Options.
func (in *Input) Decode() (*spec.Deployment, spec.Faults) {
	d, faults := decode(in.tree)
	faults.Join(in.refusedBlanks()...)
	if d != nil {
		eachBlank(in.blanked, "", d.NoteBlank) // the plan refuses these too, if a loss rests on one
	}
	if d != nil && mayDestroy(d) {
		for _, option := range in.blankSources {
			faults.Add(option, "it is blank, and this run may destroy what the missing values would have kept", spec.BlankRemedy)
		}
	}
	if d != nil && d.State != spec.Absent {
		faults.Join(in.unfilled(d)...)
	}
	in.deployment = d
	return d, faults
}

// unfilled refuses Jinja in the passwords that Ansible has not seen. What it sends is meant as it stands,
// and in HCL that may be a variable's value.
func (in *Input) unfilled(d *spec.Deployment) spec.Faults {
	fromModule := len(in.layers) > 0 && in.layers[0].file == ""
	return slices.DeleteFunc(cloudinit.CheckUnfilled(d.Nodes()), func(f spec.Fault) bool {
		return fromModule && in.layerOf(f.Path) <= 0
	})
}

// DecodeConnection decodes all but the sets, for what only looks at the platform.
func (in *Input) DecodeConnection() (*spec.Deployment, error) {
	tree := maps.Clone(in.tree)
	for _, key := range []string{"sets", "defaults", "state", "prune", "plan_id"} {
		delete(tree, key)
	}
	return spec.Decode(tree)
}

// DecodeForListing also decodes the sets, so that a listing can say what is pending. Sets with faults
// are left out: the nodes must be listed most of all then, and module_defaults may hold only a part.
func (in *Input) DecodeForListing() (*spec.Deployment, error) {
	d, faults := decode(in.tree)
	if len(faults) > 0 || d.State == spec.Absent {
		return in.DecodeConnection()
	}
	return d, nil
}

func decode(tree map[string]any) (*spec.Deployment, spec.Faults) {
	d, err := spec.Decode(tree)
	faults, _ := errors.AsType[spec.Faults](err)
	return d, faults
}

// refusedBlanks judges the blanks that an earlier value stands in for. spec.Decode knows where a blank
// must not be passed over: there it finds a fault in "" that it does not find in null.
func (in *Input) refusedBlanks() spec.Faults {
	if in.blanked == nil {
		return nil
	}
	_, withBlanks := decode(in.blanked)
	_, withNulls := decode(nullForBlank(in.blanked).(map[string]any))
	return slices.DeleteFunc(withBlanks, func(f spec.Fault) bool { return slices.Contains(withNulls, f) })
}

func eachBlank(value any, path string, visit func(path string)) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			eachBlank(value[key], strings.TrimPrefix(path+"."+key, "."), visit)
		}
	case []any:
		for i, item := range value {
			eachBlank(item, fmt.Sprintf("%s[%d]", path, i), visit)
		}
	case string:
		if value == "" {
			visit(path)
		}
	}
}

func nullForBlank(value any) any {
	switch value := value.(type) {
	case map[string]any:
		out := make(map[string]any, len(value))
		for key, item := range value {
			out[key] = nullForBlank(item)
		}
		return out
	case []any:
		out := make([]any, len(value))
		for i, item := range value {
			out[i] = nullForBlank(item)
		}
		return out
	}
	if value == "" {
		return nil
	}
	return value
}

// mayDestroy reports whether the input allows any removal or replacement.
func mayDestroy(d *spec.Deployment) bool {
	allows := func(g *spec.Group) bool {
		return spec.On(g.Update.Remove) || len(g.Update.Replace)+len(g.Update.Rebuild)+len(g.Absent) > 0
	}
	return d.State == spec.Absent || d.Prune || slices.ContainsFunc(d.Groups, allows)
}
