package funcs

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/zclconf/go-cty/cty"
)

// Value converts a tree of maps, lists and scalars, as spec.Decode takes it.
func Value(v any) cty.Value {
	switch v := v.(type) {
	case nil:
		return cty.NullVal(cty.DynamicPseudoType)
	case bool:
		return cty.BoolVal(v)
	case string:
		return cty.StringVal(v)
	case float64:
		return Value(json.Number(strconv.FormatFloat(v, 'f', -1, 64)))
	case int, int64:
		return Value(json.Number(fmt.Sprint(v)))
	case json.Number:
		// A number that would be written otherwise, such as the release 3.20, stays text.
		if f, err := v.Float64(); err == nil && strconv.FormatFloat(f, 'f', -1, 64) == v.String() {
			return cty.MustParseNumberVal(v.String())
		}
	case []any:
		items := make([]cty.Value, len(v))
		for i, item := range v {
			items[i] = Value(item)
		}
		return cty.TupleVal(items)
	case map[string]any:
		attrs := make(map[string]cty.Value, len(v))
		for key, item := range v {
			attrs[key] = Value(item)
		}
		return cty.ObjectVal(attrs)
	}
	return cty.StringVal(fmt.Sprint(v))
}

// Tree is the reverse of Value. It drops marks, and gives nil for what is unknown.
func Tree(v cty.Value) any {
	v, _ = v.Unmark()
	switch t := v.Type(); {
	case v.IsNull() || !v.IsKnown():
		return nil
	case t == cty.String:
		return v.AsString()
	case t == cty.Bool:
		return v.True()
	case t == cty.Number:
		return json.Number(v.AsBigFloat().Text('f', -1))
	case t.IsMapType() || t.IsObjectType():
		tree := map[string]any{}
		for key, item := range v.AsValueMap() {
			tree[key] = Tree(item)
		}
		return tree
	}
	list := []any{}
	for _, item := range v.AsValueSlice() {
		list = append(list, Tree(item))
	}
	return list
}
