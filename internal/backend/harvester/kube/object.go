package kube

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
)

// Object is a Kubernetes object, or a part of one. Paths are dotted, such as "spec.url". What is
// missing reads as zero, and fields that Drover does not know survive a write.
type Object map[string]any

// Get is the value at a path.
func (o Object) Get(path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(o, strings.Split(path, ".")...)
	return value
}

// Text is the string at a path.
func (o Object) Text(path string) string {
	text, _ := o.Get(path).(string)
	return text
}

// Int is the number at a path.
func (o Object) Int(path string) int64 {
	n, _ := o.Get(path).(int64)
	return n
}

// Bytes is the quantity at a path.
func (o Object) Bytes(path string) int64 { return ParseBytes(o.Text(path)) + o.Int(path) }

// Part is the map at a path. A change to it is a change to o.
func (o Object) Part(path string) Object {
	part, _ := o.Get(path).(map[string]any)
	return part
}

// List is the maps in the list at a path. A change to one is a change to o.
func (o Object) List(path string) []Object {
	items, _ := o.Get(path).([]any)
	list := make([]Object, len(items))
	for i, item := range items {
		list[i], _ = item.(map[string]any)
	}
	return list
}

// Texts is the strings in the list at a path.
func (o Object) Texts(path string) []string {
	texts, _, _ := unstructured.NestedStringSlice(o, strings.Split(path, ".")...)
	return texts
}

// Find is the first entry of the list at a path whose key has that value, or nil.
func (o Object) Find(path, key, value string) Object {
	for _, entry := range o.List(path) {
		if entry.Text(key) == value {
			return entry
		}
	}
	return nil
}

// Set writes a copy of any value that JSON can hold. nil removes the field.
func (o Object) Set(path string, value any) { o.set(value, strings.Split(path, ".")...) }

// SetKey is Set for a key that may hold dots, in the map at a path.
func (o Object) SetKey(path, key string, value any) {
	o.set(value, append(strings.Split(path, "."), key)...)
}

func (o Object) set(value any, fields ...string) {
	value = Parse[any](JSON(value))
	if value == nil {
		unstructured.RemoveNestedField(o, fields...)
	} else if err := unstructured.SetNestedField(o, value, fields...); err != nil {
		panic(err) // the path leads through a value that the schema does not make a map
	}
}

// Copy shares nothing with o.
func (o Object) Copy() Object { return runtime.DeepCopyJSON(o) }

// Name is the object's name.
func (o Object) Name() string { return o.Text("metadata.name") }

// Namespace is empty for an object of the whole cluster.
func (o Object) Namespace() string { return o.Text("metadata.namespace") }

// ID is NAMESPACE/NAME, or the bare name of an object of the whole cluster.
func (o Object) ID() string { return ID(o.Namespace(), o.Name()) }

// Annotation is the text of one annotation.
func (o Object) Annotation(key string) string {
	text, _ := o.Part("metadata.annotations")[key].(string)
	return text
}

// Annotate sets one annotation. nil removes it.
func (o Object) Annotate(key string, value any) { o.SetKey("metadata.annotations", key, value) }

// Condition is the status condition of that type, or nil.
func (o Object) Condition(kind string) Object { return o.Find("status.conditions", "type", kind) }

// Is reports whether a status condition is true.
func (o Object) Is(kind string) bool { return o.Condition(kind).Text("status") == "True" }

// Leaving reports whether the object's deletion has begun.
func (o Object) Leaving() bool { return o.Get("metadata.deletionTimestamp") != nil }

// Time is the timestamp at a path.
func (o Object) Time(path string) time.Time {
	t, _ := time.Parse(time.RFC3339, o.Text(path))
	return t
}

// ID joins a namespace and a name.
func ID(namespace, name string) string { return strings.TrimPrefix(namespace+"/"+name, "/") }

// Split takes an id apart.
func Split(id string) (namespace, name string) {
	if namespace, name, found := strings.Cut(id, "/"); found {
		return namespace, name
	}
	return "", id
}

// JSON is a value as text, as Harvester keeps it in annotations.
func JSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only plain data is ever given
	}
	return string(text)
}

// Parse reads JSON text. Text that is missing or damaged reads as zero.
func Parse[T any](text string) (value T) {
	_ = json.Unmarshal([]byte(text), &value)
	return value
}

// Quantity writes a size as Kubernetes does.
func Quantity[T ~int64](bytes T) string {
	return resource.NewQuantity(int64(bytes), resource.BinarySI).String()
}

// ParseBytes reads a quantity, or gives 0.
func ParseBytes(text string) int64 {
	quantity, _ := resource.ParseQuantity(text)
	return quantity.Value()
}
