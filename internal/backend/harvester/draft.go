package harvester

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// edit makes one change to an object.
type edit = func(kube.Object)

// difference is a field that is not as declared, with the edit that makes it so.
type difference struct {
	backend.Diff
	edit edit
}

// draft collects how an object of the site differs from what is declared. A new object is a bare one with
// all its differences applied, so creation and comparison cannot disagree.
type draft struct {
	kube.Object
	diffs []difference
}

// differs notes a difference, if there is one.
func (d *draft) differs(field string, class backend.Class, have, want string, change edit) {
	if have != want {
		d.diffs = append(d.diffs, difference{backend.Diff{Field: field, Old: have, New: want, Class: class}, change})
	}
}

// value compares the field at a path. A zero value is not declared, and is not compared.
func (d *draft) value(field string, class backend.Class, path string, want any) {
	if !reflect.ValueOf(want).IsZero() {
		d.differs(field, class, show(d.Get(path)), show(want), func(o kube.Object) { o.Set(path, want) })
	}
}

// annotation is value, for an annotation.
func (d *draft) annotation(field string, class backend.Class, key, want string) {
	d.differs(field, class, d.Annotation(key), cmp.Or(want, d.Annotation(key)), func(o kube.Object) { o.Annotate(key, want) })
}

// tags adds tags and sets their values. Others stay.
func (d *draft) tags(field string, tags map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		spell := func(value string) string { return strings.TrimSuffix(name+"="+value, "=") }
		have := ""
		if value, tagged := d.Part("metadata.labels")[tagPrefix+name].(string); tagged {
			have = spell(value)
		}
		d.differs(field, backend.Live, have, spell(tags[name]), func(o kube.Object) { o.SetKey("metadata.labels", tagPrefix+name, tags[name]) })
	}
}

func applyDiffs(o kube.Object, diffs []difference) {
	for _, d := range diffs {
		d.edit(o)
	}
}

// show writes a value for a plan. Ours and the server's come out alike.
func show(value any) string {
	switch plain := kube.Parse[any](kube.JSON(value)).(type) {
	case nil:
		return ""
	case map[string]any:
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(plain)) {
			pairs = append(pairs, key+"="+show(plain[key]))
		}
		return strings.Join(pairs, ",")
	case []any:
		items := make([]string, len(plain))
		for i, item := range plain {
			items[i] = show(item)
		}
		return strings.Join(items, ",")
	default:
		return fmt.Sprint(plain)
	}
}

// size writes a number of bytes exactly, and nothing for none.
func size[T ~int64](bytes T) string {
	if bytes == 0 {
		return ""
	}
	return strings.Replace(kube.Quantity(bytes), "i", "iB", 1)
}

// checkName refuses a name that Kubernetes would.
func checkName(path, name string, most int, faults *spec.Faults) {
	if len(validation.IsDNS1123Label(name)) > 0 || len(name) > most {
		faults.Add(path, fmt.Sprintf("Harvester cannot use the name %.80q", name), fmt.Sprintf("use up to %d lower-case letters, digits and inner '-'", most))
	}
}

// checkLabels refuses tags and selectors that cannot be labels.
func checkLabels(path, prefix string, labels map[string]string, faults *spec.Faults) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if len(validation.IsQualifiedName(prefix+name))+len(validation.IsValidLabelValue(labels[name])) > 0 {
			faults.Add(path, fmt.Sprintf("%.140q cannot be a Kubernetes label", strings.TrimSuffix(name+"="+labels[name], "=")),
				"use up to 63 letters, digits and inner '-', '_' and '.', for the name and for the value")
		}
	}
}

// valueless gives plain tags the form of those with values.
func valueless(tags []string) map[string]string {
	all := map[string]string{}
	for _, tag := range tags {
		all[tag] = ""
	}
	return all
}
