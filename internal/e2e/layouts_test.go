//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestTheMainJobOnEachLayoutWithTheGuidesToken(t *testing.T) {
	t.Parallel()
	for _, layout := range labtest.Layouts {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			l := labtest.Start(t, lab.Options{Hosts: 3, Storage: layout}).CheckSchemas()
			u := Installed(t).Use(lab.Info{URL: l.URL, CAFile: l.CAFile, Token: l.GuideToken()})
			template := u.Write("template.pkr.hcl", fmt.Sprintf(`
source "drover-proxmox" "base" {
  name         = "base"
  distro       = "debian"
  image        = %q
  storage      = %q
  communicator = "none"
}
build { sources = ["source.drover-proxmox.base"] }
`, labtest.TinyImage(t), l.DiskStorage))
			site := u.Write("site.yml", `
name: site
sets:
  db:
    count: 3
    template: base
    disks: [{name: data, size: 1}]
    networks: [{subnet: 192.0.2.0/24, offset: 10}]
`)
			applyAndSettle := func(want string, flags ...string) {
				t.Helper()
				Expect(t, u.Run("drover", append([]string{"apply", site, "--yes", "--json"}, flags...)...), want)
				u.Run("drover", "plan", site, "--detailed-exitcode")
			}

			u.Run("packer", "build", template)
			applyAndSettle("created 3")
			node := l.VM("db-0")
			l.Migrate(node, l.VM("db-1").Host)
			applyAndSettle("nothing to do")
			u.Run("packer", "build", template)
			applyAndSettle("replaced 3", "--allow", "replace")
			if now := l.VM("db-0"); now.Host == node.Host || now.ID != node.ID || !now.Running {
				t.Errorf("it was %+v, and is %+v", node, now)
			}

			u.Run("drover", "destroy", site, "--yes")
			for _, vm := range l.VMs() {
				if !vm.Template {
					t.Errorf("VM %d is left", vm.ID)
				}
				l.Delete(vm)
			}
			// The builds keep their source image, so that the next need not upload it.
			isSourceImage := func(v labtest.Volume) bool { return strings.Contains(v.ID, "import/drover.") }
			if left := slices.DeleteFunc(l.Volumes(), isSourceImage); len(left) > 0 {
				t.Errorf("left: %v", left)
			}
		})
	}
}
