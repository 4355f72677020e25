//go:build e2e

package e2e

import (
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestTalosExampleGetsItsMachineConfigurationUntouched(t *testing.T) {
	t.Parallel()
	l := labtest.Start(t, lab.Options{})
	u := Installed(t).Use(l.Info)
	u.CopyExample("talos")
	// Like talosctl's files, these have comments and several documents, which cloud-init would not take.
	configuration := func(role string) string {
		return "version: v1alpha1 # the schema\nmachine:\n    type: " + role + "\n    token: \"${kept}\"\n---\napiVersion: v1alpha1\nkind: HostnameConfig\nauto: stable\n"
	}
	u.Write("controlplane.yaml", configuration("controlplane"))
	u.Write("worker.yaml", configuration("worker"))
	u.Run("packer", "build", "-var", "image="+labtest.TinyImage(t), "template.pkr.hcl")

	Expect(t, u.Run("ansible-playbook", "deploy.yml"), "control-0 is at 192.0.2.10", "worker-1 is at 192.0.2.21")
	for name, role := range map[string]string{"control-2": "controlplane", "worker-0": "worker"} {
		seed := l.Seed(l.VM(name))
		if seed["user-data"] != configuration(role) {
			t.Errorf("%s got %q", name, seed["user-data"])
		}
		Expect(t, seed["meta-data"], "local-hostname: "+name)
		Expect(t, seed["network-config"], "version: 1", "192.0.2.1")
	}
	rerunsUnchanged(t, u, l, "deploy.yml")
}
