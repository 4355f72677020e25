package proxmox

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/wait"
)

// haPatience is how long the HA manager may take to act on a request.
const haPatience = 3 * time.Minute

// Start powers a VM on.
func (b *Backend) Start(ctx context.Context, t *backend.Target) error {
	if stopped, wasRunning := b.stoppedAt.Load(t.Machine.ID); wasRunning {
		if err := wait.Sleep(ctx, b.RestartGap-time.Since(stopped.(time.Time))); err != nil {
			return err
		}
	}
	if len(t.Machine.Mark.Surplus()) > 0 && !t.Machine.Mark.FirstBoot() {
		if err := b.revertHalfSwap(ctx, t.Machine); err != nil {
			return err
		}
	}
	return b.power(ctx, t.Machine, "start", nil, haPatience)
}

// Stop shuts a VM down, and has Proxmox stop it if it will not go.
func (b *Backend) Stop(ctx context.Context, t *backend.Target) error {
	grace := backend.ShutdownTime(t.Node.Proxmox.ShutdownTimeout)
	err := b.power(ctx, t.Machine, "shutdown", api.Params{"timeout": max(1, int(grace.Seconds())), "forceStop": true}, haPatience+grace)
	b.stoppedAt.Store(t.Machine.ID, time.Now())
	return err
}

func (b *Backend) power(ctx context.Context, m *backend.Machine, verb string, params api.Params, patience time.Duration) error {
	on := verb == "start"
	reached := func(ctx context.Context) (bool, error) {
		status, err := b.api.Status(ctx, locate(m))
		if api.IsVMMissing(err) { // the HA manager may start it elsewhere
			vm, _, err := b.follow(ctx, locate(m))
			m.Host = vm.Host
			return false, err
		}
		return err == nil && (status.Status == "running") == on, err
	}
	err := b.api.TaskOnce(ctx, http.MethodPost, locate(m).Path("status", verb), params, func() (bool, error) { return reached(ctx) })
	if err != nil {
		// The task may fail although the VM did as it was told, or somebody else was first.
		done, lookErr := reached(ctx)
		if errors.Is(lookErr, backend.ErrGone) {
			return failed(verb, locate(m), lookErr)
		}
		if !done {
			return failed(verb, locate(m), err)
		}
	}
	// For a VM under HA, the task only hands the request over.
	if stateOf(m).ha {
		if err := wait.Until(ctx, patience, "the HA manager", reached); err != nil {
			return failed(verb, locate(m), err)
		}
	}
	m.Running = on
	return nil
}
