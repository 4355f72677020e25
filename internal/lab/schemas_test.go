package lab_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/pve"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// The lab must accept no parameter, and no choice, that Proxmox does not.
func TestRulesAreNoLaxerThanTheSchemas(t *testing.T) {
	for _, version := range []int{8, 9} {
		schema := labtest.LoadSchema(t, version)
		for _, route := range pve.Routes(version) {
			name := route.Method + " " + route.Path
			published, ok := schema[name]
			if !ok {
				t.Logf("the schema of %d leaves out %s", version, name)
				continue
			}
			for param, rule := range route.Params {
				if rule.Only != 0 && rule.Only != version {
					continue
				}
				if fault := laxer(rule, published.Parameters.Properties, param); fault != "" {
					t.Errorf("Proxmox %d, %s: %s %s", version, name, param, fault)
				}
			}
		}
	}
}

func laxer(rule rules.Rule, published map[string]labtest.Property, name string) string {
	p, ok := published[name]
	switch {
	case !ok:
		return "is unknown"
	case p.Type != rule.Type:
		return "is of type " + p.Type
	case p.Optional != "1" && !rule.Required:
		return "is required"
	case p.Minimum != "" && rule.Min == nil, p.Maximum != "" && rule.Max == nil, p.MaxLength != "" && rule.MaxLen == 0:
		return "has a limit"
	case p.Enum != nil && (rule.Enum == nil || slices.ContainsFunc(rule.Enum, func(word string) bool { return !slices.Contains(p.Enum, word) })):
		return fmt.Sprint("allows only ", p.Enum)
	}
	return ""
}

func TestSchemaCheck(t *testing.T) {
	schema := labtest.LoadSchema(t, 9)
	for want, params := range map[string]labtest.Params{
		"":                {"cores": 2, "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=on", "scsi0": "local:1,ssd=1", "onboot": true},
		"nope is unknown": {"nope": 1},
		"is no integer":   {"cores": "two"},
		"is out of range": {"net0": "virtio,tag=5000"},
		"is not allowed":  {"scsi0": "local:1,cache=lots"},
		"file is missing": {"scsi0": "ssd=1"},
		"requires delete": {"force": 1},
	} {
		got := strings.Join(schema.Check(labtest.Request{Method: "PUT", Path: "/nodes/pve1/qemu/100/config", Params: params}), "; ")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%v: got %q, want %q", params, got, want)
		}
	}
}
