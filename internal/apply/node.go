package apply

import (
	"context"
	"errors"
	"fmt"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
)

// nodeRun takes one node through its steps, and holds how that went.
type nodeRun struct {
	round *round
	*backend.Work
	// next is the position of the first step that has not succeeded.
	next int
	// These say what this run has done to the node so far.
	drained, stopped, swapped bool

	done  bool
	err   error
	guest backend.Guest
}

// step says how a backend.Step is taken.
type step struct {
	// stage is what progress shows meanwhile.
	stage string
	run   func(*nodeRun, context.Context) error
}

var steps = map[backend.Step]step{
	backend.Prepare:   {StagePreparing, (*nodeRun).prepare},
	backend.Drain:     {StageDraining, (*nodeRun).drain},
	backend.Stop:      {StageStopping, (*nodeRun).stop},
	backend.Migrate:   {StageMigrating, (*nodeRun).migrate},
	backend.Create:    {StageCloning, (*nodeRun).create},
	backend.Configure: {"", (*nodeRun).configure},
	backend.Swap:      {StageReplacing, (*nodeRun).swap},
	backend.Update:    {StageUpdating, (*nodeRun).update},
	backend.Start:     {StageBooting, (*nodeRun).start},
	backend.Await:     {"", (*nodeRun).awaitReady},
	backend.Verify:    {"", (*nodeRun).awaitHealthy},
	backend.Undrain:   {"", (*nodeRun).undrain},
	backend.Finish:    {"", (*nodeRun).finish},
	backend.Forget:    {"", (*nodeRun).forget},
	backend.Discard:   {"", (*nodeRun).discard},
	backend.Hold:      {StageRemoving, (*nodeRun).hold},
	backend.Delete:    {StageRemoving, (*nodeRun).delete},
	backend.Release:   {StageUpdating, (*nodeRun).release},
}

// prepareAhead takes the first steps, which leave the node in service. It reports whether they succeeded.
func (n *nodeRun) prepareAhead(ctx context.Context) bool {
	release := n.round.slot(ctx)
	defer release()
	err := n.advance(ctx, func(s backend.Step) bool { return s == backend.Discard || s == backend.Prepare })
	if err != nil {
		n.fail(ctx, err)
	}
	return err == nil
}

// complete takes the remaining steps. It calls release once the guest is all that it waits for.
func (n *nodeRun) complete(ctx context.Context, release func()) {
	err := n.advance(ctx, func(s backend.Step) bool { return s != backend.Await })
	release()
	if err == nil {
		err = n.advance(ctx, everyStep)
	}
	switch {
	case err != nil:
		n.fail(ctx, n.recoverFrom(ctx, err))
	case n.Has(backend.Await):
		n.done = true
		n.tell(StageReady)
	default:
		n.done = true
		n.tell(StageDone)
	}
}

func everyStep(backend.Step) bool { return true }

// advance takes steps for as long as wanted accepts the next.
func (n *nodeRun) advance(ctx context.Context, wanted func(backend.Step) bool) error {
	for ; n.next < len(n.Steps) && wanted(n.Steps[n.next]); n.next++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := n.take(ctx, n.Steps[n.next])
		if errors.Is(err, backend.ErrGone) && n.Leaving() {
			n.next = len(n.Steps) // somebody else has done the job
			return nil
		}
		if errors.Is(err, backend.ErrGone) {
			return fmt.Errorf("%w: %w", err, backend.ErrRaced)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeRun) take(ctx context.Context, s backend.Step) error {
	if n.needsFreshLook(s) {
		if err := n.lookAgain(ctx); err != nil {
			return err
		}
	}
	if stage := steps[s].stage; stage != "" {
		n.tell(stage)
	}
	return steps[s].run(n, ctx)
}

func (n *nodeRun) fail(ctx context.Context, err error) {
	switch {
	case errors.Is(err, backend.ErrRaced):
		n.round.raced(err)
	case ctx.Err() == nil && !errors.Is(err, errPostponed):
		n.err = err
		n.round.emit(Event{Node: n.Mark.Name, Set: n.Mark.Set, Stage: StageFailed, Err: err})
	}
}

// tell reports the progress of a node that has work to do.
func (n *nodeRun) tell(stage string) {
	if n.Writes() {
		n.round.emit(Event{Node: n.Mark.Name, Set: n.Mark.Set, Stage: stage})
	}
}
