//go:build e2e

package proxmox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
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
								s.succeeds(seed, input)
								if input == kept {
									data = s.disk("db-0", "scsi1")
								}
							}
							inputs := append([]string{seed}, j.then...)
							ctx, kill := context.WithCancel(t.Context())
							defer kill()
							restore := s.lab.Cut(n, after, kill)
							s.Try(ctx, applyNow, inputs...)
							reached = restore()
							if !reached && n == 1 {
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

// TestKillARollOnEachLayout does the same to each part of a roll: prepare, swap, rollback and clean-up.
// The node has a disk to boot from at every cut, and no volume is left over afterwards.
func TestKillARollOnEachLayout(t *testing.T) {
	const keepPrevious = `defaults: {update: {keep_previous: true}}`
	var cases []func()
	for i, layout := range labtest.Layouts {
		for name, job := range map[string]struct{ first, cut, then []string }{
			"replace":  {cut: []string{newSeed, allowAll}, then: []string{newSeed, allowAll}},
			"rollback": {cut: []string{rollOntoBad}, then: []string{allowAll}},
			"go back":  {first: []string{newSeed, allowAll, keepPrevious}, cut: []string{allowAll}, then: []string{allowAll}},
		} {
			cases = append(cases, func() {
				for n, reached := 1, true; reached; n++ {
					reached = false
					// A cut after one write is nearly one before the next, so the layouts take turns.
					after := (i+n)%2 == 0
					t.Run(fmt.Sprintf("%s/%s/write %d after=%t", layout, name, n, after), func(t *testing.T) {
						s := layoutSite(t, layout, 1)
						s.addBadTemplate()
						s.succeeds(withData)
						boot, data, volumes := s.disk("db-0", "scsi0"), s.disk("db-0", "scsi1"), len(s.inventory())
						s.succeeds(append([]string{withData}, job.first...)...)

						ctx, kill := context.WithCancel(t.Context())
						defer kill()
						restore := s.lab.Cut(n, after, kill)
						s.Try(ctx, applyNow, append([]string{withData}, job.cut...)...)
						reached = restore()
						s.hasABootDisk("db-0")

						inputs := append([]string{withData}, job.then...)
						s.succeeds(inputs...)
						s.Settled(inputs...)
						s.noOrphans()
						isOnOldDisk := s.disk("db-0", "scsi0") == boot
						if isOnOldDisk == (name == "replace") || s.disk("db-0", "scsi1") != data || len(s.inventory()) != volumes || !s.lab.VM("db-0").Running {
							t.Errorf("the VM is %v, beside %q", s.lab.VM("db-0"), s.inventory())
						}
					})
				}
			})
		}
	}
	atOnce(cases)
}

// hasABootDisk asserts that the first entry of a VM's boot order is a volume that exists, and that it has one seed.
func (s *site) hasABootDisk(name string) {
	s.t.Helper()
	config := s.lab.VM(name).Config
	first, _, _ := strings.Cut(strings.TrimPrefix(config["boot"], "order="), ";")
	s.disk(name, first)
	if seed := s.lab.Seed(s.lab.VM(name)); !strings.Contains(seed["meta-data"]+seed["user-data"], name) {
		s.t.Errorf("its seed is %q: %v", seed, config)
	}
}
