package apply

import (
	"context"
	"errors"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// node does one node's work and files its report. It calls release once its writes are over.
func (r *round) node(ctx context.Context, w *backend.Work, release func()) {
	report := r.reports[w]
	err := r.write(ctx, w)
	release()
	report.removed = err == nil && (w.Remove || w.Release)
	runs := w.Node != nil && w.Node.State != spec.Stopped
	if err == nil && runs {
		err = r.await(r.race, w, report)
	}
	if err == nil && w.Finish {
		w.Mark.Stage = mark.Done
		r.wrote.Store(true)
		err = r.backend.Update(ctx, &w.Target, nil)
	}
	switch {
	case err == nil && runs:
		report.done = true
		r.tell(w, StageReady)
	case err == nil:
		report.done = true
		r.tell(w, StageDone)
	case errors.Is(err, backend.ErrRaced):
		r.raced(err)
	case ctx.Err() == nil && !errors.Is(err, errPostponed):
		report.err = err
		r.emit(Event{Node: w.Mark.Name, Set: w.Mark.Set, Stage: StageFailed, Err: err})
	}
}

// write runs the steps that come before the guest boots.
func (r *round) write(ctx context.Context, w *backend.Work) error {
	b, t := r.backend, &w.Target
	steps := []struct {
		wanted bool
		stage  string
		do     func() error
	}{
		{w.Stop, StageStopping, func() error { return b.Power(ctx, t, false) }},
		{w.Create, StageCloning, func() error { return b.Create(ctx, t) }},
		{w.Replace, StageReplacing, func() error { return b.Replace(ctx, t) }},
		{w.Update, StageUpdating, func() error { return b.Update(ctx, t, w.Diffs) }},
		{w.Start, StageBooting, func() error { return b.Power(ctx, t, true) }},
		{w.Remove, StageRemoving, func() error { return b.Remove(ctx, t) }},
		{w.Release, StageUpdating, func() error { return b.Release(ctx, t) }},
	}
	for _, step := range steps {
		if !step.wanted {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		r.tell(w, step.stage)
		r.wrote.Store(true)
		if err := step.do(); err != nil {
			return err
		}
	}
	return nil
}

// tell reports the progress of a node that has work to do.
func (r *round) tell(w *backend.Work, stage string) {
	if w.Writes() {
		r.emit(Event{Node: w.Mark.Name, Set: w.Mark.Set, Stage: stage})
	}
}
