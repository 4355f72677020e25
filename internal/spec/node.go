package spec

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Node is one wanted VM, with defaults, set and its own settings merged.
// VMName and FQDN are filled in. Lists and maps are shared between nodes: do not change them.
type Node struct {
	Name string
	Set  string
	// Number is the node's place in a counted set, and -1 in a set of named nodes.
	Number int
	// AdoptsByName is set if the node takes over a VM of its name, should there be one.
	AdoptsByName bool
	Deployment   *Deployment
	NodeSettings
}

// Path is where the user wrote a field of this node, such as "networks[0].gateway", or should.
func (n *Node) Path(field string) string {
	key := field
	if strings.HasSuffix(key, "]") {
		key = key[:strings.LastIndex(key, "[")]
	}
	for _, layer := range n.layers() {
		if n.Deployment.declared[layer+"."+key] {
			return layer + "." + field
		}
	}
	return "sets." + n.Set + "." + field
}

// layers are the paths at which the node's fields may stand. An earlier one overrides a later one.
func (n *Node) layers() []string {
	set := "sets." + n.Set
	return []string{set + ".nodes." + n.Name, set, "defaults"}
}

// Ignores reports whether a field, or a block around it, counts only at creation.
func (n *Node) Ignores(field string) bool { return Within(field, n.IgnoreChanges...) }

// Within reports whether a field is one of the blocks, or lies inside one: "networks[0].vlan" is within "networks".
func Within(field string, blocks ...string) bool {
	return slices.ContainsFunc(blocks, func(block string) bool {
		rest, ok := strings.CutPrefix(field, block)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

// AnyPosition is a field without its positions: "networks[].vlan" for "networks[2].vlan".
func AnyPosition(field string) string { return listPosition.ReplaceAllString(field, "[]") }

// PositionIn is the 2 of "networks[2].vlan". It is 0 for a field that is in no list.
func PositionIn(field string) int {
	position, _ := strconv.Atoi(strings.Trim(listPosition.FindString(field), "[]"))
	return position
}

// Declared lists the node's declared fields, such as "cores" and "networks[0].vlan", so that a
// back end can refuse by name those that it cannot honour. Blocks are not listed, only their fields.
func (n *Node) Declared() []string {
	var fields []string
	var walk func(v reflect.Value, path string)
	walk = func(v reflect.Value, path string) {
		if v.IsZero() {
			return
		}
		v = reflect.Indirect(v)
		switch {
		case v.Kind() == reflect.Struct && len(Options(v.Type())) > 0:
			for _, o := range Options(v.Type()) {
				walk(v.FieldByIndex(o.Field.Index), join(path, o.Name))
			}
		case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct && len(Options(v.Type().Elem())) > 0:
			for i := range v.Len() {
				walk(v.Index(i), fmt.Sprintf("%s[%d]", path, i))
			}
		default:
			fields = append(fields, path)
		}
	}
	walk(reflect.ValueOf(n.NodeSettings), "")
	return fields
}

// Allocation is what a node is given once and then keeps. It is part of the mark's format.
type Allocation struct {
	// Index is the node's number within its set.
	Index int   `json:"index"`
	NICs  []NIC `json:"nics,omitempty"`
	// Window is the start of its reboot window, such as "17:30".
	Window string `json:"window,omitempty"`
}

// NIC is what the entry of Networks at the same position was given.
type NIC struct {
	MAC       string         `json:"mac,omitempty"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
}

// Addresses lists the static addresses of every NIC.
func (a Allocation) Addresses() []netip.Addr {
	var all []netip.Addr
	for _, nic := range a.NICs {
		for _, p := range nic.Addresses {
			all = append(all, p.Addr())
		}
	}
	return all
}

// Member is a node with its allocation: all that its seed is rendered from.
type Member struct {
	*Node
	Allocation
	ID, Host string
}
