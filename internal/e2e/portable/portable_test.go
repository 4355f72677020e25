//go:build e2e

// This test has a package of its own, as the LXD daemon needs the whole process in its namespaces.
package portable_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/harvestertest"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/lxdtest"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vspheretest"
	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestMain(m *testing.M) {
	status := lxdtest.Main(m)
	harvestertest.Stop()
	os.Exit(status)
}

// The three words in capitals are all that differs between platforms.
const deployment = `
name: portable
CONNECTION
defaults:
  template: TEMPLATE
  cores: 2
  memory: 512MiB
  notes: One file, four platforms
  networks: [{bridge: NETWORK, subnet: 192.0.2.0/24, offset: 10, gateway: 192.0.2.1}]
  cloud_init:
    user: ops
    ssh_keys: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ops"]
    hosts_file: true
    files: [{path: /etc/role, template: "${node.set} at ${ip}"}]
sets:
  control:
    nodes: {control0: {fqdn: control0.example.com}}
    disk: 20GiB
  worker:
    count: 1
    depends_on: [control]
    disks: [{name: data, size: 1GiB}]
`

type names struct{ connection, template, network string }

func TestOneFileRunsOnEveryBackEnd(t *testing.T) {
	for platform, start := range map[string]func(*testing.T) names{
		"proxmox": func(t *testing.T) names {
			l := labtest.Start(t, lab.Options{Hosts: 1})
			l.AddTemplate(labtest.Template{Name: "debian"})
			return names{fmt.Sprintf("{url: %q, token: %q, ca_file: %q}", l.URL, l.Token, l.CAFile), "debian", "vmbr0"}
		},
		"lxd": func(t *testing.T) names {
			return names{fmt.Sprintf("{socket: %q}", lxdtest.Start(t).Socket), lxdtest.Image, "br0"}
		},
		"vsphere": func(t *testing.T) names {
			s := vspheretest.Start(t, 1)
			s.AddTemplate("Debian 13")
			return names{strings.TrimPrefix(s.YAML(), "vsphere: "), "Debian 13", "VM Network"}
		},
		"harvester": func(t *testing.T) names {
			return names{fmt.Sprintf("{kubeconfig: %q}", harvestertest.Start(t).Kubeconfig), harvestertest.Template, harvestertest.Network}
		},
	} {
		t.Run(platform, func(t *testing.T) {
			t.Parallel()
			n, u := start(t), e2e.NewUser(t)
			u.Write("site.yml", strings.NewReplacer("CONNECTION", platform+": "+n.connection, "TEMPLATE", n.template, "NETWORK", n.network).Replace(deployment))
			const nodes = "control0 running [192.0.2.10] 512; worker-0 running [192.0.2.11] 512; "
			for _, step := range []struct{ command, plan, nodes string }{
				{"apply --yes", "create control0, create worker-0", nodes},
				{"apply --yes", "", nodes},
				{"destroy --yes", "remove control0, remove worker-0", ""},
				{"destroy --yes", "", ""},
			} {
				out, err := u.Command(e2e.Binary(t), strings.Fields(step.command+" --json site.yml")...).Output()
				var result apply.Result
				if err != nil || json.Unmarshal(out, &result) != nil {
					t.Fatalf("%s: %v\n%s", step.command, err, out)
				}
				got := ""
				for _, node := range result.Nodes {
					got += fmt.Sprintf("%s %s %v %d; ", node.Name, node.State, node.Addresses, node.Memory>>20)
				}
				if contract.Actions(&result) != step.plan || got != step.nodes || result.Changed != (step.plan != "") {
					t.Fatalf("%s gave %s", step.command, out)
				}
			}
		})
	}
}
