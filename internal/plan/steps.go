package plan

import (
	"cmp"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// restartSteps takes a running node down, changes it, and brings it back.
func restartSteps(w *backend.Work, move *migration) {
	w.Steps = append(w.Steps, downSteps(w, move)...)
	w.Mark = w.Mark.Restarted()
	w.Steps = append(w.Steps, backend.Update)
	w.Steps = append(w.Steps, upSteps(w)...)
}

// downSteps take a node out of service, and move it if it must.
func downSteps(w *backend.Work, move *migration) []backend.Step {
	var steps []backend.Step
	if move != nil && move.live {
		steps = append(steps, backend.Migrate)
	}
	if hasHooks(w) && w.Node.State != spec.Stopped {
		steps = append(steps, backend.Drain)
	}
	if w.Machine.Running {
		steps = append(steps, backend.Stop)
	}
	if move != nil && !move.live {
		steps = append(steps, backend.Migrate)
	}
	return steps
}

// hasHooks reports whether the node is to be drained. One that has not come back from an earlier roll still is.
func hasHooks(w *backend.Work) bool {
	update, stillDrained := w.Group.Update, w.Machine.Mark.Trial && w.Machine.Mark.Owed != ""
	return (update.Before != "" || update.After != "") && !stillDrained
}

// upSteps put a rolled node back into service.
func upSteps(w *backend.Work) []backend.Step {
	steps := []backend.Step{backend.Start, backend.Await, backend.Verify}
	if w.Group.Update.After != "" {
		steps = append(steps, backend.Undrain)
	}
	return append(steps, backend.Finish)
}

// keepRunningSteps changes a node without a restart, brings it to its state, and finishes what an earlier run began.
func keepRunningSteps(w *backend.Work, move *migration, writes, stops bool) {
	add := func(wanted bool, steps ...backend.Step) {
		if wanted {
			w.Steps = append(w.Steps, steps...)
		}
	}
	add(stops, backend.Stop)
	add(move != nil, backend.Migrate)
	add(writes, backend.Update)
	if w.Node.State == spec.Stopped {
		return
	}
	settlesDebt := w.Mark.Owed != "" && w.Group.Update.After != ""
	unproven := w.Mark.Unproven()
	add(!w.Machine.Running, backend.Start)
	add(true, backend.Await)
	add(w.Mark.MidRoll() || settlesDebt || move != nil, backend.Verify)
	add(settlesDebt, backend.Undrain)
	add(unproven || settlesDebt, backend.Finish)
	add(unproven && w.Mark.Previous() != nil, backend.Discard)
	if settlesDebt {
		w.Action = cmp.Or(w.Action, Resume)
	}
}
