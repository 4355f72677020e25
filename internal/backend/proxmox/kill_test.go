//go:build e2e

package proxmox_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// TestKillAtEachWrite cuts a run off before and after each of its writes in turn.
// One further run must then finish the job.
func TestKillAtEachWrite(t *testing.T) {
	const (
		plain = `sets: {db: {count: 1, hosts: [pve2], disk: 3, disks: [{name: data, size: 1}]}}`
		kept  = `sets: {db: {count: 1, hosts: [pve2], disk: 3, disks: [{name: data, size: 1, keep: true}, {name: scratch, size: 1}]}}`
	)
	type job struct {
		name string
		// first are the runs that come before, and then is the one that is cut off.
		first []string
		then  []string
		// shared puts the template on another host than the node.
		shared bool
	}
	var cases []func()
	for _, mode := range seedModes {
		for _, j := range []job{
			{name: "create", then: []string{kept}},
			{name: "replace", first: []string{kept}, then: []string{kept, newSeedFor(mode), allowAll}},
			{name: "replace from afar", first: []string{kept}, then: []string{kept, newSeedFor(mode), allowAll}, shared: true},
			{name: "destroy", first: []string{plain}, then: []string{absent}},
			{name: "destroy but keep", first: []string{kept}, then: []string{absent}},
			{name: "take over", first: []string{kept, absent}, then: []string{kept}},
		} {
			for _, after := range []bool{false, true} {
				cases = append(cases, func() {
					for n, reached := 1, true; reached; n++ {
						reached = false
						t.Run(fmt.Sprintf("%s/%s/write %d after=%t", mode, j.name, n, after), func(t *testing.T) {
							s := bareSite(t, lab.Options{Hosts: 2})
							s.lab.AddTemplate(map[bool]labtest.Template{false: {Name: "base", Host: "pve2"}, true: {Name: "base", Storage: "shared"}}[j.shared])
							seed, empty, data := s.useSeed(mode), s.inventory(), ""
							for _, input := range j.first {
								if s.succeeds(seed, input); input == kept {
									data = s.disk("db-0", "scsi1")
								}
							}
							inputs := append([]string{seed}, j.then...)
							ctx, kill := context.WithCancel(t.Context())
							defer kill()
							restore := s.lab.Cut(n, after, kill)
							s.Try(ctx, applyNow, inputs...)
							if reached = restore(); !reached && n == 1 {
								t.Fatal("the run wrote nothing")
							}

							s.succeeds(inputs...)
							s.Settled(inputs...)
							s.noOrphans()
							switch {
							case j.name == "destroy":
								if !slices.Equal(empty, s.inventory()) {
									t.Errorf("left %v", s.inventory())
								}
							case len(s.lab.VMs()) != 2:
								t.Errorf("the VMs are %v", s.lab.VMs())
							case data != "" && s.disk("db-0", "scsi1") != data:
								t.Errorf("the kept disk is lost: %v", s.lab.VM("db-0"))
							case j.then[0] == kept:
								s.has("db-0", map[string]string{"scsi0": ".*size=3G.*", "scsi2": ".*serial=scratch.*", "scsi3": ""})
								if name := s.guestFile("db-0", "/etc/hostname"); name != "db-0\n" {
									t.Errorf("the guest is called %q", name)
								}
							}
						})
					}
				})
			}
		}
	}
	atOnce(cases)
}
