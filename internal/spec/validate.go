package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// validator checks what no single value can tell: how a node's fields agree, and what nodes share.
type validator struct {
	Faults
	holders map[string]*Node
}

func (d *Deployment) validate() Faults {
	v := validator{holders: map[string]*Node{}}
	v.platform(d)
	for _, n := range d.Nodes() {
		if other := v.claim("node "+strings.ToLower(n.Name), n); other != nil {
			v.Add("sets."+n.Set+".nodes."+n.Name, fmt.Sprintf("duplicate node name: set %s has %s too", other.Set, other.Name), "rename one of them")
		} else if d.State != Absent {
			v.node(n)
		}
	}
	for _, n := range d.Nodes() {
		if n.MovedFrom != "" && n.MovedFrom != n.Name && v.holders["node "+strings.ToLower(n.MovedFrom)] != nil {
			v.Add(n.Path("moved_from"), n.MovedFrom+" is still a node of this deployment", "drop the old name")
		}
	}
	return v.Faults
}

// claim returns the earlier holder of a value that only one node may have.
func (v *validator) claim(value string, n *Node) *Node {
	other := v.holders[value]
	if other == nil {
		v.holders[value] = n
	}
	return other
}

func (v *validator) unique(n *Node, field, kind, value string) {
	if value == "" {
		return
	}
	if other := v.claim(kind+" "+strings.ToLower(value), n); other != nil {
		v.Add(n.Path(field), fmt.Sprintf("duplicate %s %s: %s has it already", kind, value, other.Name), "give each node its own")
	}
}

func (v *validator) node(n *Node) {
	if n.Template == "" {
		v.Add(n.Path("template"), "it is required", "name a template here or in defaults")
	}
	for _, name := range [][2]string{{"vm_name", n.VMName}, {"fqdn", n.FQDN}} {
		if _, err := formats["dns-name"](name[1]); err != nil && name[1] != "" {
			v.Add(n.Path(name[0]), "it does not give a host name", err.Error()+"; the placeholders are {deployment}, {set} and {node}")
		}
	}
	v.unique(n, "vm_name", "VM name", n.VMName)
	v.unique(n, "fqdn", "FQDN", n.FQDN)
	v.unique(n, "adopt", "adoption of", n.Adopt)
	v.unique(n, "moved_from", "move from", n.MovedFrom)
	if n.Proxmox.VMID != 0 {
		v.unique(n, "proxmox.vmid", "VM id", fmt.Sprint(n.Proxmox.VMID))
	}
	if n.Balloon != nil && n.Memory != 0 && *n.Balloon > n.Memory {
		v.Add(n.Path("balloon"), "it is more than memory", "lower it")
	}
	if On(n.SecureBoot) && n.Firmware == "bios" {
		v.Add(n.Path("secure_boot"), "it needs UEFI", "set firmware to uefi")
	}
	for i, disk := range n.Disks {
		if slices.ContainsFunc(n.Disks[:i], func(d Disk) bool { return d.Name == disk.Name }) {
			v.Add(n.Path(fmt.Sprintf("disks[%d].name", i)), "duplicate disk name "+disk.Name, "give each disk its own")
		}
	}
	if len(n.Networks) > MaxDevices || len(n.Disks) > MaxDevices {
		v.Add("sets."+n.Set, fmt.Sprintf("a node has more than %d NICs or disks", MaxDevices), "use fewer")
		return
	}
	for i, nic := range n.Networks {
		v.network(n, nic, fmt.Sprintf("networks[%d].", i))
	}
	for _, field := range n.IgnoreChanges {
		v.ignorable(n, field)
	}
}

func (v *validator) ignorable(n *Node, field string) {
	t := reflect.TypeFor[Settings]()
	for part := range strings.SplitSeq(field, ".") {
		if t.Kind() != reflect.Struct {
			return
		}
		part, _, _ = strings.Cut(part, "[")
		options := Options(t)
		i := slices.IndexFunc(options, func(o Option) bool { return o.Name == part })
		if i < 0 {
			v.Add(n.Path("ignore_changes"), fmt.Sprintf("there is no field %q", field), Suggest(part, optionNames(options)))
			return
		}
		t = options[i].Field.Type
	}
	if strings.HasPrefix(field, "cloud_init.") {
		v.Add(n.Path("ignore_changes"), "cloud_init is compared as a whole", `write "cloud_init"`)
	}
}
