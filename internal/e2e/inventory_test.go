//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestTheInventoryPluginTakesAConnectionFromOneExpression(t *testing.T) {
	t.Parallel()
	EachAnsible(t, func(t *testing.T, u *User) {
		l := labtest.Start(t, lab.Options{})
		l.AddTemplate(labtest.Template{Name: "base"})
		asWindowsSavesIt, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(u.Read(l.CAFile))
		must(t, err)
		u.Write("ca.pem", asWindowsSavesIt)
		connection := fmt.Sprintf(`{"url": %q, "token": %q, "ca_file": "ca.pem"}`, l.URL, l.Token)
		u.Write("site.yml", "name: prod\nsets: {web: {count: 1, template: base, cores: 1}}\n")
		u.Run("drover", "apply", "--yes", u.Write("whole.yml", "src: site.yml\nproxmox: "+connection))

		u.Write("site.yml", "name: prod\nsets: {web: {count: 1, template: base, cores: 2}}\n")
		// The groups are those of the plugin's own example, as a user would copy them.
		keyedGroups := regexp.MustCompile(`keyed_groups:\n( .*\n)+`).FindString(u.Run("ansible-doc", "-t", "inventory", "drover.infra.nodesets"))
		u.Write("prod.drover.yml", `plugin: drover.infra.nodesets
src: site.yml
proxmox: "{{ lookup('env', 'CONNECTION') | from_json }}"
groups: {needs_restart: "'restart' in drover_pending"}
`+keyedGroups)
		u.Env = append(u.Env, "CONNECTION="+connection, "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true")
		Expect(t, u.Run("ansible-inventory", "-i", "prod.drover.yml", "--graph"), "@hypervisor_pve1:\n  |  |--web-0", "@needs_restart:\n  |  |--web-0")
	})
}
