package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const (
	// glanceTime bounds a look at a guest that the run does not depend on.
	glanceTime = 30 * time.Second
	// patience is how long a node with nothing to do may keep the run waiting before that is shown.
	patience = 5 * time.Second
	// maxOutput is how much of a health command's output an error shows.
	maxOutput = 500
)

// errPostponed ends a wait that the next round or the next run takes up again.
var errPostponed = errors.New("the wait was cut short")

// await waits until a running node is ready, as the deployment defines that, and healthy.
func (r *round) await(ctx context.Context, w *backend.Work, report *report) error {
	deadline := time.Now().Add(time.Duration(r.d.Timeout))
	switch {
	case r.d.Wait == spec.WaitCloudInit:
		if err := r.awaitCloudInit(ctx, deadline, w, report); err != nil {
			return err
		}
	case r.d.Wait == spec.WaitRunning && !w.Start && leases(w.Node):
		report.guest.Addresses = glance(ctx, r.backend, w.Machine).Addresses
	}
	if w.Health == "" {
		return nil
	}
	r.tell(w, StageHealth)
	return r.awaitHealth(ctx, deadline, w)
}

// leases reports whether the node has an address that only the guest knows.
func leases(n *spec.Node) bool {
	return len(n.Networks) == 0 || slices.ContainsFunc(n.Networks, spec.Network.UsesDHCP)
}

// glance looks at a guest once, and takes whatever it learns.
func glance(ctx context.Context, b backend.Backend, m *backend.Machine) backend.Guest {
	ctx, cancel := context.WithTimeout(ctx, glanceTime)
	defer cancel()
	guest, err := b.Probe(ctx, m)
	if err != nil {
		guest.Waiting = err.Error()
	}
	return guest
}

func (r *round) awaitCloudInit(ctx context.Context, deadline time.Time, w *backend.Work, report *report) error {
	began, shown := time.Now(), StageBooting
	if !w.Writes() {
		shown = ""
	}
	err := r.poll(ctx, deadline, "the guest to answer", func(ctx context.Context) (string, error) {
		guest, err := r.backend.Probe(ctx, w.Machine)
		if err != nil {
			return "", err
		}
		report.guest = guest
		stage := StageBooting
		if guest.InCloudInit {
			stage = StageCloudInit
		}
		if guest.Waiting != "" && stage != shown && (w.Writes() || time.Since(began) > patience) {
			shown = stage
			r.emit(Event{Node: w.Mark.Name, Set: w.Mark.Set, Stage: stage})
		}
		return guest.Waiting, nil
	})
	if err == nil && len(report.guest.Errors) > 0 {
		return errors.New("cloud-init failed: " + strings.Join(report.guest.Errors, "; "))
	}
	if err == nil && shown != "" && !w.Writes() {
		r.emit(Event{Node: w.Mark.Name, Set: w.Mark.Set, Stage: StageReady})
	}
	return err
}

// awaitHealth repeats the command until it succeeds, as a service needs time to come back.
// The command is not shown: it may hold a secret.
func (r *round) awaitHealth(ctx context.Context, deadline time.Time, w *backend.Work) error {
	const what = "the health command to succeed"
	execer := r.backend.(backend.Execer) // prepare has checked that
	return r.poll(ctx, deadline, what, func(ctx context.Context) (string, error) {
		output, code, err := execer.Exec(ctx, w.Machine, w.Health)
		switch output = strings.TrimSpace(output); {
		case err != nil:
			return fmt.Sprintf("%s (%v)", what, err), nil
		case code != 0:
			return fmt.Sprintf("%s (it ended with %d: %q)", what, code, output[max(0, len(output)-maxOutput):]), nil
		}
		return "", nil
	})
}

// poll repeats look until it is waiting for nothing. Looks grow apart, so a slow boot costs few calls.
func (r *round) poll(outer context.Context, deadline time.Time, waiting string, look func(context.Context) (string, error)) error {
	ctx, cancel := context.WithDeadline(outer, deadline)
	defer cancel()
	for began := time.Now(); ctx.Err() == nil; {
		now, err := look(ctx)
		switch {
		case err == nil && now == "":
			return nil
		case ctx.Err() != nil:
		case err != nil:
			return err
		default:
			waiting = now
			_ = backend.Sleep(ctx, min(20*time.Millisecond+time.Since(began)/10, 2*time.Second))
		}
	}
	if outer.Err() != nil {
		return errPostponed
	}
	return fmt.Errorf("timed out after %s waiting for %s", time.Duration(r.d.Timeout), waiting)
}
