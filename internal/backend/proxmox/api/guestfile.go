package api

import (
	"context"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
)

// ReadGuestFile reads a file through the agent, and falls back on cat where the agent may not open files.
// It fails with backend.ErrNoFile or backend.ErrUnreadable if the guest says so.
func (c *Client) ReadGuestFile(ctx context.Context, vm VM, file string) (string, error) {
	const missing = "No such file"
	text, err := c.ReadFile(ctx, vm, file)
	if Says(err, missing) {
		return "", backend.ErrNoFile
	}
	if !IsAgentError(err) && !IsForbidden(err) {
		return text, err
	}
	cat, err := c.RunInGuest(ctx, vm, "cat", file)
	switch {
	case err == nil && strings.Contains(cat.Stderr, missing):
		return "", backend.ErrNoFile
	case err == nil && cat.Code != 0, IsAgentError(err), IsForbidden(err):
		return "", backend.ErrUnreadable
	}
	return cat.Stdout, err
}

// RunInGuest runs a program through the agent, and waits for its end.
func (c *Client) RunInGuest(ctx context.Context, vm VM, command ...string) (Process, error) {
	pid, err := c.Exec(ctx, vm, command...)
	if err != nil {
		return Process{}, err
	}
	began := time.Now()
	for {
		process, err := c.ExecStatus(ctx, vm, pid)
		if err != nil || process.Exited {
			return process, err
		}
		if err := Sleep(ctx, min(20*time.Millisecond+time.Since(began)/4, time.Second)); err != nil {
			return Process{}, err
		}
	}
}
