package spec

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
)

// Node is one wanted VM, with defaults, set and its own settings merged.
// VMName and FQDN are filled in. Lists and maps are shared between nodes: do not change them.
type Node struct {
	Name string
	Set  string
	// Number is the node's place in a counted set, and -1 in a set of named nodes.
	Number     int
	Deployment *Deployment
	NodeSettings
}

// Path is where the user wrote a field of this node, such as "networks[0].gateway", or should.
func (n *Node) Path(field string) string {
	key := field
	if strings.HasSuffix(key, "]") {
		key = key[:strings.LastIndex(key, "[")]
	}
	set := "sets." + n.Set
	for _, layer := range []string{set + ".nodes." + n.Name, set, "defaults"} {
		if n.Deployment.declared[layer+"."+key] {
			return layer + "." + field
		}
	}
	return set + "." + field
}

// Ignores reports whether a field, or a block around it, counts only at creation.
func (n *Node) Ignores(field string) bool {
	return slices.ContainsFunc(n.IgnoreChanges, func(ignored string) bool {
		rest, ok := strings.CutPrefix(field, ignored)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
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
		switch v = reflect.Indirect(v); {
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

// expand fills Groups.
func (d *Deployment) expand() Faults {
	var faults Faults
	sets, total := map[string]Set{}, 0
	for name, set := range d.Sets {
		base := d.Defaults
		if set.Count != nil || set.Nodes != nil {
			base.Count, base.Nodes = nil, nil
		}
		set = merged(base, set)
		if !d.declared["sets."+name+".depends_on"] {
			// What every set waits for cannot wait for itself.
			set.DependsOn = slices.DeleteFunc(slices.Clone(set.DependsOn), func(s string) bool { return s == name })
		}
		if sets[name] = set; set.Count != nil {
			total += max(0, min(*set.Count, MaxNodes+1))
		} else {
			total += len(set.Nodes)
		}
	}
	if total > MaxNodes {
		faults.Add("sets", fmt.Sprintf("more than %d nodes", MaxNodes), "split the deployment")
		return faults
	}
	for _, name := range order(sets, d.State == Absent, &faults) {
		d.Groups = append(d.Groups, d.group(name, sets[name], &faults))
	}
	return faults
}

func (d *Deployment) group(name string, set Set, faults *Faults) *Group {
	g := &Group{Name: name, DependsOn: set.DependsOn, Update: set.Update}
	g.Update.MaxUnavailable = cmp.Or(g.Update.MaxUnavailable, 1)
	names := slices.SortedFunc(maps.Keys(set.Nodes), NaturalOrder)
	switch {
	case set.Count != nil:
		counted := make([]string, max(0, *set.Count))
		for i := range counted {
			counted[i] = fmt.Sprintf("%s-%d", name, i)
		}
		if _, err := formats["label"](name + "-0"); err != nil {
			faults.Add("sets."+name, "a counted set gives its name to its nodes", err.Error())
			return g
		}
		for _, node := range names {
			if !slices.Contains(counted, node) {
				faults.Add("sets."+name+".nodes."+node, "the set has a count, and this is not one of its nodes", "drop count, or name a counted node")
			}
		}
		names = counted
	case set.Nodes == nil && d.State != Absent:
		faults.Add("sets."+name+".count", "the set has neither count nor nodes", "give one of them")
	}
	for i, nodeName := range names {
		n := &Node{Name: nodeName, Set: name, Number: -1, Deployment: d}
		if n.NodeSettings = merged(NodeSettings{Settings: set.Settings}, set.Nodes[nodeName]); n.Release {
			g.Released = append(g.Released, nodeName)
			continue
		}
		if set.Count != nil {
			n.Number = i
		}
		if n.State == "" || d.State != Present {
			n.State = d.State
		}
		n.VMName, n.FQDN = n.fill(cmp.Or(n.VMName, "{node}")), strings.TrimSuffix(n.fill(n.FQDN), ".")
		g.Nodes = append(g.Nodes, n)
	}
	return g
}

func (n *Node) fill(pattern string) string {
	pattern = strings.ReplaceAll(strings.TrimSpace(pattern), "{node}", n.Name)
	pattern = strings.ReplaceAll(pattern, "{set}", n.Set)
	return strings.ReplaceAll(pattern, "{deployment}", n.Deployment.Name)
}
