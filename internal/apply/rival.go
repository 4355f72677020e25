package apply

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/wait"
)

const (
	// censusSpacing is the least time between two looks while more nodes are being made, so that each look serves several.
	censusSpacing = 500 * time.Millisecond
	censusTick    = 10 * time.Millisecond
)

// census lets nodes that are made at the same time share one look at the platform.
type census struct {
	// creating counts the nodes that are being made, and will soon ask.
	creating atomic.Int64

	mu       sync.Mutex
	began    time.Time
	machines []*backend.Machine
}

// newcomers gives a listing that began after the call.
func (c *census) newcomers(ctx context.Context, b backend.Backend) ([]*backend.Machine, error) {
	asked := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.began.After(asked) {
		return c.machines, nil
	}
	for c.creating.Load() > 0 && time.Since(c.began) < censusSpacing {
		if err := wait.Sleep(ctx, censusTick); err != nil {
			return nil, err
		}
	}
	began := time.Now()
	machines, err := b.Newcomers(ctx)
	if err != nil {
		return nil, err
	}
	c.began, c.machines = began, machines
	return machines, nil
}

// yieldToRival deletes the clone that this run has just made if another run has given out its node or one of
// its addresses. No platform has a lock that a run could hold, so each run looks after it has written:
// of two that collide, at least one sees the other.
func (n *nodeRun) yieldToRival(ctx context.Context) error {
	machines, err := n.round.census.newcomers(ctx, n.round.backend)
	if err != nil {
		return fmt.Errorf("look for another run's copy of %s: %w", n.Machine, err)
	}
	i := slices.IndexFunc(machines, n.isRival)
	if i < 0 {
		return nil
	}
	// The other run may have taken our clone for its own meanwhile.
	if err := n.reread(ctx); err != nil {
		return err
	}
	if err := n.delete(ctx); err != nil {
		return err
	}
	n.Machine = nil
	return fmt.Errorf("%s has the name or the address of node %s: %w", machines[i], n.Mark.Name, backend.ErrRaced)
}

func (n *nodeRun) isRival(other *backend.Machine) bool {
	sameNode := other.BelongsTo(n.Mark.Deployment) && other.Mark.Name == n.Mark.Name
	own := n.Mark.Addresses()
	sameAddress := slices.ContainsFunc(other.Held(), func(addr netip.Addr) bool { return slices.Contains(own, addr) })
	return other.ID != n.Machine.ID && (sameNode || sameAddress)
}
