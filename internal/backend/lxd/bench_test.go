//go:build e2e

package lxd_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/lxdtest"
	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
)

// launch is what one would write without Drover. Its guests get the very files that Drover renders.
const launch = `
for i in 0 1 2 3 4 5 6 7 8 9; do
	(
		lxc launch -q base node-$i -c cloud-init.user-data="$(cat seeds/node-$i/user-data)" \
			-c cloud-init.network-config="$(sed /mac_address/d seeds/node-$i/network-config)" </dev/null
		lxc exec node-$i -- cloud-init status --wait </dev/null
	) &
done
wait`

// BenchmarkTenContainers times `drover apply` and a parallel script in turn, each until cloud-init has finished.
func BenchmarkTenContainers(b *testing.B) {
	s, u := lxdtest.Start(b), e2e.Installed(b)
	u.Env = append(u.Env, s.Env...)
	u.Write("ten.yml", fmt.Sprintf("name: ten\nsets: {node: {count: 10, cloud_init: {user: ops, ssh_keys: [%q]}}}%s", u.NewKey("key"), base("socket: "+s.Socket, lxdtest.Image, 200)))
	u.Run("drover", "render", "ten.yml", "--out", "seeds")
	ways := []struct {
		name    string
		command []string
		total   time.Duration
	}{{name: "drover", command: []string{"drover", "apply", "--yes", "ten.yml"}}, {name: "script", command: []string{"sh", "-c", launch}}}
	for round := 0; b.Loop(); round++ {
		for i := range ways {
			way := &ways[(round+i)%2] // neither always comes first
			began := time.Now()
			u.Run(way.command[0], way.command[1:]...)
			took := time.Since(began)
			way.total += took
			b.Logf("%s: %.1f s", way.name, took.Seconds())
			nodes := s.Inventory()
			equal(b, len(nodes), 10)
			for _, node := range nodes {
				equal(b, strings.Contains(s.LXC("exec", node, "--", "cat", "/run/cloud-init/result.json"), `"errors": []`), true)
			}
			s.LXC(append([]string{"delete", "--force"}, nodes...)...)
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, way := range ways {
		b.ReportMetric(way.total.Seconds()/float64(b.N), way.name+"-s/op")
	}
}
