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
	guest, err := backend.Inspect(func(file string) (string, error) { return b.ReadFile(ctx, m, file) })
	if refusal, answered := errors.AsType[*api.Error](err); answered && refusal.Status != http.StatusNotFound {
		// A VM's agent is not up yet, or the guest is between two boots.
		return backend.Guest{Waiting: "the guest to answer (" + refusal.Message + ")"}, nil
	}
	if err != nil || guest.Waiting != "" {
		return guest, api.Failed("look into", m.ID, err)
	}
	macs := m.MACs()
	if slices.Contains(macs, "") { // LXD chose them when the instance started
		stored, _, err := b.get(ctx, m.ID)
		if err != nil {
			return guest, err
		}
		macs = b.describe(stored, details{}).MACs()
	}
	var state api.State
	err = b.api.Get(ctx, api.Path("instances", m.ID, "state"), &state)
	guest.Addresses = state.Addresses(macs...)
	return guest, api.Failed("read the addresses of", m.ID, err)
}

// ReadFile reads a file in a guest through the server.
func (b *Backend) ReadFile(ctx context.Context, m *backend.Machine, path string) (string, error) {
	text, err := b.api.ReadFile(ctx, m.ID, path)
	switch {
	case api.Is(err, http.StatusNotFound) && !api.Says(err, "instance not found"):
		return "", backend.ErrNoFile
	case api.Is(err, http.StatusForbidden):
		return "", backend.ErrUnreadable
	}
	return text, err
}

// Exec runs a shell command as root in a guest.
func (b *Backend) Exec(ctx context.Context, m *backend.Machine, command string) (string, int, error) {
	var stdout, stderr api.Tail
	code, err := b.api.Exec(ctx, m.ID, command, nil, &stdout, &stderr)
	return stdout.String() + stderr.String(), code, api.Failed("run a command in", m.ID, err)
}
