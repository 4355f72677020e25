package lxd

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
)

// Probe reads cloud-init's status file through the server. It runs no program in the guest.
func (b *Backend) Probe(ctx context.Context, m *backend.Machine) (backend.Guest, error) {
	guest, err := backend.Inspect(func(file string) (string, error) {
		text, err := b.api.ReadFile(ctx, m.ID, file)
		switch {
		case api.Is(err, http.StatusNotFound) && !api.Says(err, "instance not found"):
			err = backend.ErrNoFile
		case api.Is(err, http.StatusForbidden):
			err = backend.ErrUnreadable
		}
		return text, err
	})
	if refusal, answered := errors.AsType[*api.Error](err); answered && refusal.Status != http.StatusNotFound {
		// A VM's agent is not up yet, or the guest is between two boots.
		return backend.Guest{Waiting: "the guest to answer (" + refusal.Message + ")"}, nil
	}
	if err != nil || guest.Waiting != "" {
		return guest, api.Failed("look into", m.ID, err)
	}
	macs := m.MACs
	if slices.Contains(macs, "") { // LXD chose them when the instance started
		inst, _, err := b.api.Instance(ctx, m.ID)
		if err != nil {
			return guest, api.Failed("read", m.ID, err)
		}
		macs = b.describe(inst).MACs
	}
	var state api.State
	err = b.api.Get(ctx, api.Path("instances", m.ID, "state"), &state)
	if guest.Addresses = state.Addresses(macs...); guest.Unsure && len(guest.Addresses) == 0 {
		guest.Waiting = "an address"
	}
	return guest, api.Failed("read the addresses of", m.ID, err)
}

// Exec runs a shell command as root in a guest.
func (b *Backend) Exec(ctx context.Context, m *backend.Machine, command string) (string, int, error) {
	var stdout, stderr api.Tail
	code, err := b.api.Exec(ctx, m.ID, command, nil, &stdout, &stderr)
	return stdout.String() + stderr.String(), code, api.Failed("run a command in", m.ID, err)
}
