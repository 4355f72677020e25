// Package apply carries a plan out: in order, in parallel, and up to each guest's readiness.
package apply

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// maxRounds bounds how often a run plans again after losing a race.
const maxRounds = 10

// Run brings a deployment to its state. The result says how that went, and is never nil.
func Run(ctx context.Context, open backend.Opener, d *spec.Deployment, opts Options) *Result {
	known := checkInput(d, opts.Faults)
	b, err := open(ctx, d)
	if err != nil {
		return Fail(withFaults(known, err))
	}
	defer b.Close()
	r, err := prepare(ctx, b, d, known)
	if err != nil {
		return Fail(withFaults(known, err))
	}
	preview := r.preview()
	switch {
	case opts.Check || len(preview.Faults) > 0:
		return preview
	case opts.Confirm != nil && preview.Changed && !opts.Confirm(preview):
		preview.Changed, preview.Failed, preview.Msg = false, true, "cancelled: nothing was changed"
		return preview
	}
	return converge(ctx, r, opts.Progress)
}

// converge runs a round, and plans again for as long as other runs get in its way.
func converge(ctx context.Context, r *round, progress func(Event)) *Result {
	changes, wrote := slices.Clone(r.plan.Changes), false
	for n := 1; ; n++ {
		r.run(ctx, progress)
		wrote = wrote || r.wrote.Load()
		raced := context.Cause(r.race)
		if errors.Is(raced, backend.ErrRaced) && ctx.Err() == nil {
			next, err := r.again(ctx, n, raced)
			if err == nil {
				r, changes = next, mergeChanges(changes, next.plan.Changes)
				continue
			}
			r.problem(err)
		}
		result := r.outcome(ctx, changes)
		result.Changed = wrote
		return result
	}
}

func (r *round) again(ctx context.Context, n int, raced error) (*round, error) {
	if n == maxRounds {
		return nil, fmt.Errorf("gave up after planning %d times; is another run of deployment %s at work? %w", n, r.d.Name, raced)
	}
	// At random, so that two runs do not collide in step.
	if err := backend.Sleep(ctx, rand.N(time.Duration(n*n)*20*time.Millisecond)); err != nil {
		return nil, err
	}
	next, err := prepare(ctx, r.backend, r.d, nil)
	if err != nil {
		return nil, err
	}
	return next, next.plan.Faults.Err()
}

// mergeChanges adds what a later round planned. Most of that only carries on from the first.
func mergeChanges(changes, later []plan.Change) []plan.Change {
	first := map[string]int{}
	for i, c := range slices.Backward(changes) {
		first[c.Node] = i
	}
	for _, c := range later {
		if i, seen := first[c.Node]; !seen {
			changes = append(changes, c)
		} else if c.Action == plan.Create && changes[i].Action == plan.Create {
			changes[i] = c // it has another id now
		}
	}
	return changes
}

// withFaults keeps the input's faults in the report when the platform cannot be read.
func withFaults(known spec.Faults, err error) error {
	if len(known) == 0 {
		return err
	}
	more, ok := errors.AsType[spec.Faults](err)
	if !ok {
		more = spec.Faults{{Problem: err.Error()}}
	}
	return addFaults(known, more)
}

// addFaults leaves out the faults of a field that is known to be wrong: they only follow from that.
func addFaults(known, more spec.Faults) spec.Faults {
	all := slices.Clone(known)
	for _, f := range more {
		if !slices.ContainsFunc(known, func(k spec.Fault) bool { return k.Path == f.Path }) {
			all.Join(f)
		}
	}
	return all
}

// Fail is the result of a run that could not start.
func Fail(err error) *Result {
	result := newResult()
	result.Failed, result.Msg = true, err.Error()
	if fault, ok := errors.AsType[spec.Fault](err); ok {
		result.Faults = spec.Faults{fault}
	} else {
		result.Faults, _ = errors.AsType[spec.Faults](err)
	}
	return result
}

// newResult has empty lists, as a playbook can loop over those and not over null.
func newResult() *Result {
	return &Result{Warnings: []string{}, Plan: []plan.Change{}, Nodes: []Node{}}
}
