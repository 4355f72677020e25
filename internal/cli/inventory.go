package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/input"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func (a *app) addInventory(root *cobra.Command) {
	var script bool
	cmd := a.command(root, "inventory FILE", "Print the nodes as an Ansible inventory", func(ctx context.Context, in *input.Input) {
		r := a.inspect(ctx, in)
		if !r.Failed && !a.json {
			a.printInventory(r, script)
		}
		a.end(r)
	})
	cmd.Flags().BoolVar(&script, "list", false, "print the JSON of an inventory script")
}

// plainName matches what Drover itself names nodes, sets and users.
var plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

type hostVars = map[string]any

func (a *app) printInventory(r *apply.Result, script bool) {
	hosts, groups := map[string]hostVars{}, map[string]map[string]hostVars{}
	for _, n := range r.Nodes {
		if n.State == apply.Holder {
			continue
		}
		if !plainName.MatchString(n.Name) || !plainName.MatchString(n.Set) {
			// Ansible reads a host's name as a pattern and as a template.
			r.Warnings = append(r.Warnings, fmt.Sprintf("VM %s is left out: its mark holds a name that Drover never gives", n.ID))
			continue
		}
		group := strings.NewReplacer("-", "_", ".", "_").Replace(n.Set) // as Ansible wants a group's name
		if groups[group] == nil {
			groups[group] = map[string]hostVars{}
		}
		hosts[n.Name] = varsOf(n)
		groups[group][n.Name] = hosts[n.Name]
	}

	inventory := map[string]any{}
	if script {
		for name, members := range groups {
			inventory[name] = map[string]any{"hosts": slices.SortedFunc(maps.Keys(members), spec.NaturalOrder)}
		}
		inventory["_meta"] = map[string]any{"hostvars": hosts}
		a.printJSON(inventory)
		return
	}
	for name, members := range groups {
		inventory[name] = map[string]any{"hosts": members}
	}
	enc := yaml.NewEncoder(a.out.w)
	enc.SetIndent(2)
	if err := enc.Encode(map[string]any{"all": map[string]any{"children": inventory}}); err != nil {
		r.Failed = true
		r.Msg = err.Error()
	}
}

func varsOf(n apply.Node) hostVars {
	addresses := plainAddresses(n)
	vars := hostVars{
		"drover_set": n.Set, "drover_id": n.ID, "drover_host": inert(n.Host), "drover_state": n.State, "drover_addresses": addresses,
		"drover_pending": append([]string{}, n.Pending...),
	}
	if strings.Contains(string(n.ID), "{") {
		vars["drover_id"] = unsafeText(n.ID)
	}
	if len(addresses) > 0 {
		vars["ansible_host"] = addresses[0]
	}
	if plainName.MatchString(n.User) {
		vars["ansible_user"] = n.User
	}
	return vars
}

// plainAddresses leaves out what ssh could take for anything but an address.
func plainAddresses(n apply.Node) []string {
	addresses := []string{}
	for _, text := range n.Addresses {
		if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
			addresses = append(addresses, text)
		}
	}
	return addresses
}

// inert marks a text that Ansible would otherwise evaluate. All of Jinja's tags start with a brace.
func inert(text string) any {
	if strings.Contains(text, "{") {
		return unsafeText(text)
	}
	return text
}

// unsafeText is written in the forms that tell Ansible never to read it as a template.
type unsafeText string

func (t unsafeText) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!unsafe", Style: yaml.DoubleQuotedStyle, Value: string(t)}, nil
}

func (t unsafeText) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"__ansible_unsafe": string(t)})
}
