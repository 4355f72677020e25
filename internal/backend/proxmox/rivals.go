package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
)

// rivals watches for VMs that appeared since planning. Proxmox has no lock that a run could hold, so
// each run looks around after its clone: of two that made the same node, the later one sees the other.
type rivals struct {
	// settled holds the ids that need no reading: seen whole before, or made by us.
	settled sync.Map

	mu       sync.Mutex
	listedAt time.Time
	found    []*backend.Machine
}

func (r *rivals) reset(c *cluster) {
	r.settled.Clear()
	r.listedAt, r.found = time.Time{}, nil
	for _, t := range c.templates {
		r.settled.Store(t.ID, true)
	}
	for _, m := range c.machines {
		if !cloning(m) {
			r.settled.Store(locate(m).ID, true)
		}
	}
}

// newcomers lists the marked VMs that others made since planning. Callers that wait together share one look.
func (b *Backend) newcomers(ctx context.Context) ([]*backend.Machine, error) {
	r, asked := &b.rivals, time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listedAt.After(asked) {
		return r.found, nil
	}
	began := time.Now()
	resources, err := b.api.Resources(ctx)
	if err != nil {
		return nil, err
	}
	for _, res := range resources {
		if _, settled := r.settled.Load(int(res.ID)); settled || res.Type != "qemu" || res.Lock == "clone" || !b.cluster.host(res.Host).up {
			continue
		}
		vm, config, err := b.follow(ctx, res.VM())
		if errors.Is(err, errGone) {
			continue
		} else if err != nil {
			return nil, err
		}
		m := &backend.Machine{Data: &state{}}
		if describe(m, vm, config); !cloning(m) {
			r.settled.Store(vm.ID, true)
		}
		if m.Mark != nil && m.Mark.ID == m.ID {
			r.found = append(r.found, m)
		}
	}
	r.listedAt = began
	return r.found, nil
}

// yieldToRival deletes our fresh clone if another VM has come to be the same node or to hold its address.
func (b *Backend) yieldToRival(ctx context.Context, t *backend.Target) error {
	others, err := b.newcomers(ctx)
	if err != nil {
		return failed("look for another run's copy of", locate(t.Machine), err)
	}
	own := t.Mark.Addresses()
	for _, m := range others {
		same := m.Mark.Deployment == t.Mark.Deployment && m.Mark.Name == t.Mark.Name
		if m.ID == t.Machine.ID || !same && !slices.ContainsFunc(m.Mark.Addresses(), func(a netip.Addr) bool { return slices.Contains(own, a) }) {
			continue
		}
		if err := b.Remove(ctx, t); err != nil {
			return err
		}
		t.Machine = nil
		return fmt.Errorf("%s has this node's name or address: %w", locate(m), backend.ErrRaced)
	}
	return nil
}
