//go:build e2e

package proxmox_test

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

var faultSeeds = flag.Int("fault-seeds", 16, "how many seeds TestConvergesUnderFaults takes")

// atOnce runs series of subtests side by side, which t.Parallel cannot do while one result decides the next.
func atOnce(cases []func()) {
	var wg sync.WaitGroup
	slots := make(chan struct{}, 8)
	for _, run := range cases {
		slots <- struct{}{}
		wg.Go(func() {
			run()
			<-slots
		})
	}
	wg.Wait()
}

// TestConvergesUnderFaults creates, changes, rolls back and destroys on each layout, with a fault in every tenth call.
// For every fourth group of seeds, two runs do each at once.
func TestConvergesUnderFaults(t *testing.T) {
	const nodes = `sets: {db: {count: 2, disk: 3, disks: [{name: data, size: 1}]}, web: {count: 2, depends_on: [db]}}`
	const afterRollback = 2
	var cases []func()
	var runs, repeated atomic.Int64
	for seed := range *faultSeeds {
		cases = append(cases, func() {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				s := newSite(t, lab.Options{Hosts: 2, Seed: uint64(seed), Storage: labtest.Layouts[seed%len(labtest.Layouts)]}) //nolint:gosec // not negative
				s.addBadTemplate()
				mode, twice := seedModes[seed%4], seed/4%4 == 3
				input, empty := s.useSeed(mode), s.inventory()
				for stage, inputs := range [][]string{
					{input, nodes},
					{input, nodes, newSeedFor(mode), allowAll, `sets: {db: {cores: 2}, web: {count: 1}}`},
					{input, nodes, newSeedFor(mode), `sets: {db: {cores: 2}, web: {count: 1}}`, allowAll},
					{input, absent},
				} {
					s.lab.SetFaults(0.1)
					if stage == afterRollback {
						s.Try(t.Context(), applyNow, append(inputs, rollOntoBad)...)
						s.lab.Idle()
						s.hasABootDisk("db-0")
					}
					var wg sync.WaitGroup
					if twice {
						wg.Go(func() { s.Try(t.Context(), applyNow, inputs...) })
					}
					out := s.Try(t.Context(), applyNow, inputs...)
					wg.Wait()
					s.lab.Idle()
					s.noTwins()
					if !twice {
						runs.Add(1)
					}
					if out.Failed && !twice {
						repeated.Add(1)
						t.Logf("a second run was needed: %s", out.Msg)
					}
					if out.Failed || twice {
						s.succeeds(inputs...)
					}
					s.lab.SetFaults(0)
					s.Settled(inputs...)
					s.noOrphans()
					contract.Distinct(t, s.Nodes())
				}
				if !slices.Equal(empty, s.inventory()) {
					t.Errorf("left %v", s.inventory())
				}
			})
		})
	}
	atOnce(cases)
	t.Logf("%d of %d runs failed, and the next one finished the job", repeated.Load(), runs.Load())
	// A run retries what it safely can, so only a few may be left to the next.
	if repeated.Load()*10 > runs.Load() {
		t.Error("more than a tenth of the runs failed")
	}
}
