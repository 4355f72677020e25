package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func TestInitWritesADeploymentThatFitsTheClusterAndOverwritesNothing(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	s := newSerialSite(t)
	s.AddTemplate(labtest.Template{Name: "my-shop-debian", Storage: "shared", Config: labtest.Params{"ide2": nil}})
	s.ForgetRequests()
	has(t, s.run(0, "init @My_Shop"), "storage shared and bridge vmbr0", "cd ", "packer build template.pkr.hcl", "drover apply deployment.yml",
		"drover ssh deployment.yml web-0 -i id_ed25519", "new private key")
	if info, err := os.Stat(filepath.Join(s.dir, "My_Shop", "id_ed25519")); err != nil || info.Mode().Perm() != 0o600 || len(s.Writes()) > 0 {
		t.Fatalf("the key is %v, %v, after the writes %v", info, err, s.Writes())
	}
	has(t, s.run(0, "apply --yes @My_Shop/deployment.yml"), "created 1")
	has(t, s.Seed(s.VM("web-0"))["user-data"], s.read("My_Shop/id_ed25519.pub")[:80])

	must(t, os.Mkdir(filepath.Join(s.dir, "again"), 0o700))
	has(t, s.run(1, "init @again --name my-shop"), "has a deployment my-shop already")
	has(t, s.run(1, "init @again --ssh-key @My_Shop/id_ed25519"), "this is a private key", "!OPENSSH")
	has(t, s.run(1, "init @again --distro debain --socks 1080"), `did you mean "debian"?`, "--socks")
	s.write("again/playbook.yml", "mine")
	has(t, s.run(1, "init @again"), "playbook.yml exists")
	if left, _ := os.ReadDir(filepath.Join(s.dir, "again")); len(left) != 1 || s.read("again/playbook.yml") != "mine" {
		t.Errorf("a refused init left %v", left)
	}
}

func TestInitTakesThePoolThatTheTokenIsConfinedTo(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	s := newSerialSite(t)
	s.login.Token = spec.Secret(s.GuidePoolToken("drover"))
	s.run(0, "init @new")
	has(t, s.read("new/deployment.yml")+s.read("new/template.pkr.hcl"), "storage: local-lvm", "pool: drover", `storage = "local-lvm"`, `pool    = "drover"`)
}
