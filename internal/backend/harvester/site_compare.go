package harvester

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
)

// objectChange is a way to end a difference in an object of the site.
type objectChange = compare.Change[kube.Object]

// live is a change that an existing object takes.
func live(edit func(kube.Object)) objectChange { return compare.Live(edit) }

// fixed is a change that only a new object takes.
func fixed(edit func(kube.Object)) objectChange {
	return objectChange{Class: backend.Refused, Why: "declare a new one under another name", Edit: edit}
}

// objectComparison collects how an object of the site differs from what is declared. A new object is a
// bare one with all its differences ended, so creation and comparison cannot disagree.
type objectComparison struct {
	compare.Collector[kube.Object]
	object kube.Object
}

// field compares the value at a path. A zero value is not declared. how is live or fixed.
func (c *objectComparison) field(field, path string, want any, how func(func(kube.Object)) objectChange) {
	if !reflect.ValueOf(want).IsZero() {
		c.Value(field, show(c.object.Get(path)), show(want), how(func(o kube.Object) { o.Set(path, want) }))
	}
}

// annotation is field, for an annotation.
func (c *objectComparison) annotation(field, key, want string, how func(func(kube.Object)) objectChange) {
	c.Text(field, c.object.Annotation(key), want, how(func(o kube.Object) { o.Annotate(key, want) }))
}

// labelled is an object, or the draft of a node's VM.
type labelled interface {
	SetKey(path, key string, value any)
}

// compareTags adds tags and sets their values. Others stay.
func compareTags[D labelled](c *compare.Collector[D], field string, object kube.Object, tags map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		have := ""
		if value, isTagged := object.Part("metadata.labels")[tagPrefix+name].(string); isTagged {
			have = showTag(name, value)
		}
		c.Value(field, have, showTag(name, tags[name]), compare.Live(func(d D) { d.SetKey("metadata.labels", tagPrefix+name, tags[name]) }))
	}
}

func showTag(name, value string) string { return strings.TrimSuffix(name+"="+value, "=") }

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
