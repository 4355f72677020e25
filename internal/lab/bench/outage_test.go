//go:build e2e

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// rolled is one node that is a full clone, so that the size of its template counts.
type rolled struct {
	*e2e.User
	lab *labtest.Lab
}

func (n rolled) apply(template, cpuType string) {
	n.Run("drover", "apply", "--yes", n.Write("node.yml", fmt.Sprintf(`name: bench
wait: running
sets:
  node:
    count: 1
    template: %s
    cpu_type: %s
    networks: [{bridge: vmbr0, subnet: 198.18.0.0/16, offset: 10}]
    update: {restart: true, replace: true, keep_previous: true}
    proxmox: {clone: full}
`, template, cpuType)))
}

// outage is the time from the call that takes the node down to its next start.
func (n rolled) outage(b *testing.B, template, cpuType string) float64 {
	down := make(chan time.Time, 100)
	n.lab.SetHook(func(r labtest.Request, after bool) *labtest.Reply {
		takesDown := strings.HasSuffix(r.Path, "/status/shutdown") || strings.HasSuffix(r.Path, "/status/reboot")
		if takesDown && !after {
			down <- time.Now()
		}
		return nil
	})
	n.apply(template, cpuType)
	if len(down) == 0 {
		b.Fatal("the node was not taken down")
	}
	return n.lab.VM("node-0").StartedAt.Sub(<-down).Seconds()
}

func (r *results) outages(b *testing.B) {
	for _, gib := range []int{5, 50} {
		l := labtest.Start(b, lab.Options{Timing: "measured"})
		for _, name := range []string{"old", "new"} {
			l.AddTemplate(labtest.Template{Name: name, Size: fmt.Sprint(gib, "G"), Config: labtest.Params{"ide2": nil}})
		}
		node := rolled{e2e.Installed(b).Use(l.Info), l}
		node.apply("old", "qemu64")

		restart := node.outage(b, "old", "host")
		replacement := node.outage(b, "new", "host")
		ratio := replacement / restart
		r.add(fmt.Sprintf("a node's outage in a replacement, from a %d GiB template", gib), "at most 1.2 times a restart's", ratio <= 1.2,
			"%.2f s; that is %.2f times a restart's %.2f s", replacement, ratio, restart)

		before := l.Copied()
		back := node.outage(b, "old", "host")
		copied := l.Copied() - before
		r.add(fmt.Sprintf("going back to the %d GiB disk", gib), "no disk is copied", copied == 0, "an outage of %.2f s, and %d bytes copied", back, copied)
	}
}
