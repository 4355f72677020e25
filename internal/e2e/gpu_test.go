//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestGPUExamplePutsFourWorkersOnFourCardsAndRefusesAFifth(t *testing.T) {
	t.Parallel()
	l := labtest.Start(t, lab.Options{Hosts: 3})
	l.AddTemplate(labtest.Template{Name: "shop-debian", Storage: "shared"})
	l.AddPCIMapping("gpu", "pve2", "pve3", "pve3", "pve3")
	l.Refresh()
	u := Installed(t).Use(l.Info)
	u.CopyExample("gpu-firewall")
	u.NewKey("id")
	args := []string{"deploy.yml", "-e", "ssh_key=" + u.Dir + "/id.pub"}

	u.Run("ansible-playbook", args...)
	workersOn := map[string]int{}
	for i := range 4 {
		vm := l.VM(fmt.Sprint("gpu-", i))
		workersOn[vm.Host]++
		Expect(t, vm.Config["hostpci0"], "mapping=gpu", "pcie=1")
		Expect(t, vm.Config["net0"], "firewall=1")
		firewall := labtest.Path(vm) + "/firewall"
		Expect(t, fmt.Sprint(l.Do("GET", firewall+"/options", nil)), "enable:1", "policy_in:DROP")
		Expect(t, fmt.Sprint(l.Do("GET", firewall+"/rules", nil)), "dport:22,443", "source:192.0.2.0/24")
		Expect(t, fmt.Sprint(l.Do("GET", firewall+"/ipset/ipfilter-net0", nil)), fmt.Sprint("192.0.2.", 40+i))
	}
	if want := (map[string]int{"pve2": 1, "pve3": 3}); !maps.Equal(workersOn, want) {
		t.Errorf("the workers are on %v, and the cards on %v", workersOn, want)
	}
	rerunsUnchanged(t, u, l, args...)

	refusal, err := u.Try("ansible-playbook", append(args, "-e", "workers=5")...)
	if err == nil || len(l.Writes()) > 0 {
		t.Fatalf("a fifth worker led to the writes %v:\n%s", l.Writes(), refusal)
	}
	Expect(t, refusal, "gpu-4", "4")
}
