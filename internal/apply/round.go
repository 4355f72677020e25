package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// nodesPerHost is how many nodes are written to at once: enough to keep a host busy, and few enough
// that the first nodes boot while the last are still to be cloned.
const nodesPerHost = 24

// round is one plan and what came of it.
type round struct {
	backend backend.Backend
	d       *spec.Deployment
	world   *backend.World
	plan    *plan.Plan
	work    []*backend.Work
	chores  []backend.Chore
	// reports has an entry for each work from the start, so goroutines only read the map.
	reports map[*backend.Work]*report
	slots   chan struct{}
	wrote   atomic.Bool

	// race ends when another run got in the way. Waiting is then of no use until we have planned again.
	race  context.Context
	raced context.CancelCauseFunc

	mu       sync.Mutex
	progress func(Event)
	// problems are the failures that are not one node's.
	problems []string
}

// report is how one node's work went.
type report struct {
	done, removed bool
	err           error
	guest         backend.Guest
}

func newRound(b backend.Backend, d *spec.Deployment, world *backend.World, p *plan.Plan) *round {
	r := &round{backend: b, d: d, world: world, plan: p, work: p.Work(), reports: map[*backend.Work]*report{}}
	for _, w := range r.work {
		r.reports[w] = &report{}
	}
	r.slots = make(chan struct{}, cmp.Or(d.Parallel, nodesPerHost*max(1, len(world.Hosts))))
	return r
}

func (r *round) run(ctx context.Context, progress func(Event)) {
	r.progress = progress
	r.race, r.raced = context.WithCancelCause(ctx)
	defer r.raced(nil)
	// Litter may have the name or the address that its node is about to get.
	if r.together(ctx, r.plan.Litter) > 0 || !r.runChores(ctx, true) {
		return
	}
	failed := r.inOrder(r.plan.Sets, func(b *plan.Batch) bool { return r.maintain(ctx, b) })
	allWell := len(failed) == 0
	stuck := r.inOrder(r.plan.Removals, func(b *plan.Batch) bool {
		// What was to take the place of these nodes may be what has failed.
		if _, named := r.d.Sets[b.Set]; failed[b.Set] || !named && !allWell {
			return len(b.Work)+len(b.Roll) == 0
		}
		return r.together(ctx, b.Work) == 0 && r.roll(ctx, b.Roll, b.MaxUnavailable)
	})
	if allWell && len(stuck) == 0 {
		r.runChores(ctx, false)
	}
}

func (r *round) runChores(ctx context.Context, early bool) bool {
	for _, c := range r.chores {
		if c.Early != early {
			continue
		}
		if r.race.Err() != nil {
			return false
		}
		r.wrote.Store(true)
		r.emit(Event{Node: c.Name, Stage: StageUpdating})
		if err := c.Do(ctx); errors.Is(err, backend.ErrRaced) {
			r.raced(err)
			return false
		} else if err != nil {
			r.emit(Event{Node: c.Name, Stage: StageFailed, Err: err})
			r.problem(fmt.Errorf("%s: %w", c.Name, err))
			return false
		}
		r.emit(Event{Node: c.Name, Stage: StageDone})
	}
	return true
}

// inOrder runs each batch once those before it have succeeded, and returns the sets that did not.
func (r *round) inOrder(batches []*plan.Batch, run func(*plan.Batch) bool) map[string]bool {
	type ending struct {
		over chan struct{}
		well bool
	}
	endings := map[string]*ending{}
	var wg sync.WaitGroup
	for _, b := range batches {
		var before []*ending
		for _, set := range b.After {
			if e := endings[set]; e != nil {
				before = append(before, e)
			}
		}
		own := &ending{over: make(chan struct{})}
		endings[b.Set] = own
		wg.Go(func() {
			defer close(own.over)
			for _, e := range before {
				if <-e.over; !e.well {
					return
				}
			}
			own.well = r.race.Err() == nil && run(b)
		})
	}
	wg.Wait()
	failed := map[string]bool{}
	for set, e := range endings {
		if !e.well {
			failed[set] = true
		}
	}
	return failed
}

// maintain works on a set's wanted nodes. Nothing that runs goes down before all else is ready.
func (r *round) maintain(ctx context.Context, b *plan.Batch) bool {
	var down, up []*backend.Work
	for _, w := range b.Roll {
		// A node that never came up costs nothing to roll, and this may be its cure.
		if m := w.Machine; !m.Running || m.Mark.Stage != mark.Done {
			down = append(down, w)
		} else {
			up = append(up, w)
		}
	}
	if failures := r.together(ctx, b.Work); !r.roll(ctx, down, b.MaxUnavailable) || failures > 0 {
		return false
	}
	return r.roll(ctx, up, b.MaxUnavailable-len(b.Down))
}

// together runs all the work at once, and counts the nodes that did not finish.
func (r *round) together(ctx context.Context, work []*backend.Work) int {
	var wg sync.WaitGroup
	for _, w := range work {
		// The slot is taken here, so that nodes start in their order.
		release := r.slot(ctx)
		wg.Go(func() { r.node(ctx, w, release) })
	}
	wg.Wait()
	return len(slices.DeleteFunc(slices.Clone(work), func(w *backend.Work) bool { return r.reports[w].done }))
}

// roll runs the work a few at a time, and starts no more after the first failure.
func (r *round) roll(ctx context.Context, work []*backend.Work, atOnce int) bool {
	var wg sync.WaitGroup
	var halted atomic.Bool
	budget := make(chan struct{}, max(1, atOnce))
	for _, w := range work {
		if budget <- struct{}{}; halted.Load() || r.race.Err() != nil {
			halted.Store(true)
			break
		}
		wg.Go(func() {
			if r.node(ctx, w, r.slot(ctx)); !r.reports[w].done {
				halted.Store(true)
			}
			<-budget
		})
	}
	wg.Wait()
	return !halted.Load()
}

// slot waits for a turn to write. It gives none once ctx has ended, as no write will follow.
func (r *round) slot(ctx context.Context) (release func()) {
	select {
	case r.slots <- struct{}{}:
		return func() { <-r.slots }
	case <-ctx.Done():
		return func() {}
	}
}

func (r *round) emit(e Event) {
	if r.progress != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.progress(e)
	}
}

func (r *round) problem(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.problems = append(r.problems, err.Error())
}
