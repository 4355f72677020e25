package module

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// call runs the module, which must print one line of JSON that agrees with its exit code.
func call(t *testing.T, open backend.Opener, input string, args ...string) (result apply.Result, line string) {
	t.Helper()
	var out bytes.Buffer
	code := Main(t.Context(), open, args, strings.NewReader(input), &out, io.Discard)
	if err := json.Unmarshal(out.Bytes(), &result); err != nil || strings.Count(out.String(), "\n") != 1 || result.Failed != (code == 1) || result.Msg == "" {
		t.Fatalf("it ended with %d and printed %q", code, out.String())
	}
	return result, out.String()
}

func unreachable(context.Context, *spec.Deployment) (backend.Backend, error) {
	return nil, errors.New("there is no platform here")
}

func TestEveryWayOfCallingTheModule(t *testing.T) {
	l := labtest.Start(t, lab.Options{})
	l.AddTemplate(labtest.Template{Name: "base"})
	connection := fmt.Sprintf(`"name": "prod", "proxmox": {"url": "%s/api2/json", "token": %q, "ca_file": %q}`, l.URL, l.Token, l.CAFile)
	options := connection + `, "sets": {"web": {"count": "1", "template": "base", "cloud_init": {"user": "ops"}}}`

	planned, _ := call(t, proxmox.Open, "\ufeff{\r\n"+options+`, "_ansible_check_mode": true, "_ansible_verbosity": 3}`, "module")
	if planned.Msg != "would create 1" || !planned.Changed || len(l.Writes()) > 0 {
		t.Fatalf("check mode gave %+v", planned)
	}
	_, line := call(t, proxmox.Open, `{"ANSIBLE_MODULE_ARGS": {`+options+`}}`)
	for _, want := range []string{
		`{"changed":true,"failed":false,"msg":"created 1","warnings":[],"diff":{`, `"plan":[{"node":"web-0","set":"web","action":"create","reason":`,
		`"nodes":[{"name":"web-0","set":"web","id":100,"host":"pve1","state":"running","addresses":["`, `"ssh_host_keys":["ssh-ed25519 `,
	} {
		if !strings.Contains(line, want) {
			t.Errorf("%s is not in %s", want, line)
		}
	}

	l.ForgetRequests()
	file := filepath.Join(t.TempDir(), "args")
	if err := os.WriteFile(file, []byte("{"+options+"}"), 0o600); err != nil {
		t.Fatal(err)
	}
	if again, _ := call(t, proxmox.Open, "", file); again.Changed || again.Failed {
		t.Errorf("a rerun gave %+v", again)
	}
	info, _ := call(t, proxmox.Open, "{"+connection+"}", "module", "info")
	if len(info.Nodes) != 1 || info.Nodes[0].User != "ops" || len(info.Nodes[0].Addresses) == 0 || len(l.Writes()) > 0 {
		t.Errorf("info gave %+v", info)
	}
}

func TestAPlanIDBindsTheRunAndInfoSaysWhatIsPending(t *testing.T) {
	l := labtest.Start(t, lab.Options{})
	l.AddTemplate(labtest.Template{Name: "base"})
	options := func(cores int, more string) string {
		return fmt.Sprintf(`{"name": "prod", "proxmox": {"url": %q, "token": %q, "ca_file": %q},
			"sets": {"web": {"count": 1, "template": "base", "cores": %d}} %s}`, l.URL, l.Token, l.CAFile, cores, more)
	}
	planned, _ := call(t, proxmox.Open, options(1, `, "_ansible_check_mode": true`))
	bound := fmt.Sprintf(`, "plan_id": %q`, planned.PlanID)
	l.ForgetRequests()
	for _, input := range []string{options(2, bound), options(1, `, "plan_id": ""`)} {
		if refused, _ := call(t, proxmox.Open, input); !strings.HasPrefix(refused.Msg, "plan_id: ") || len(l.Writes()) > 0 {
			t.Fatalf("another plan gave %+v", refused)
		}
	}
	if done, _ := call(t, proxmox.Open, options(1, bound)); done.Msg != "created 1" {
		t.Fatalf("the same plan gave %+v", done)
	}
	if _, line := call(t, proxmox.Open, options(2, ""), "module", "info"); !strings.Contains(line, `"pending":["restart"]`) {
		t.Errorf("info gave %s", line)
	}
}

// FuzzInput holds that any input gets one JSON object, and never a panic.
func FuzzInput(f *testing.F) {
	for _, seed := range []string{
		``, `name=prod`, `[]`, `{"name": 1} x`, `{"ANSIBLE_MODULE_ARGS": 5}`, `{"name": "a", "_ansible_check_mode": "perhaps"}`,
		`{"name": "a", "defaults": {"template": "t", "memory": "1GiB", "update": {"replace": ["template"]}, "reboot_window": {"hours": "1,2"}},
		  "sets": {"w": {"count": 2, "depends_on": [], "ignore_changes": ["networks[0].vlan"], "disks": [{"name": "d", "size": 1}],
		  "networks": [{"subnet": "192.0.2.0/24", "offset": 5, "exclude": "192.0.2.6-192.0.2.9", "address6": "2001:db8::1/64"}],
		  "nodes": {"w-0": {"cloud_init": {"files": [{"path": "/a", "permissions": 420}], "user_data": "#cloud-config\nruncmd: [a]",
		  "vendor_data_template": "#!/bin/sh\necho ${hostname}"}}}}}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		// Rendering takes the input as far as it can go without a platform.
		open := func(ctx context.Context, d *spec.Deployment) (backend.Backend, error) {
			if len(d.Nodes()) < 50 {
				_ = apply.Render(d, func(string, spec.Seed) error { return nil })
			}
			return unreachable(ctx, d)
		}
		if result, _ := call(t, open, input); !result.Failed {
			t.Errorf("%q succeeded without a platform", input)
		}
	})
}
