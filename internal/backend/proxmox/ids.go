package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const firstID, lastID = 100, 999_999_999

// giveIDs gives each new node the lowest free id from its start. That reserves nothing: the clone is the claim.
func (b *Backend) giveIDs(ctx context.Context, work []*backend.Work, faults *spec.Faults) error {
	taken := map[int]bool{}
	for _, r := range b.cluster.resources {
		taken[int(r.ID)] = true
	}
	// The cluster's list leaves out the VMs that the token may not see.
	seesAll := b.cluster.permissions.Has("/vms/"+strconv.Itoa(lastID), "VM.Audit")
	claim := func(id int) (free bool, err error) {
		_, lost := b.lostIDs.Load(id)
		if free = !taken[id]; free && (lost || !seesAll) {
			free, err = b.api.IDFree(ctx, id)
		}
		taken[id] = true
		return free, err
	}
	next := map[int]int{}
	for _, fixed := range []bool{true, false} {
		for _, w := range work {
			if w.Machine != nil || (w.Node.Proxmox.VMID != 0) != fixed {
				continue
			}
			start := cmp.Or(w.Node.Proxmox.VMID, w.Node.Proxmox.VMIDStart, firstID)
			for id := max(start, next[start]); w.Mark.ID == ""; id++ {
				free, err := claim(id)
				if err != nil {
					return fmt.Errorf("look for a free VM id: %w", err)
				}
				if !free && fixed || id > lastID {
					faults.Add(w.Node.Path("proxmox.vmid"), fmt.Sprintf("the id %d is taken", min(id, lastID)), "choose another, or adopt that VM")
				} else if !free {
					continue
				}
				w.Mark.ID, next[start] = strconv.Itoa(id), id
			}
		}
	}
	for _, w := range work {
		if id, err := strconv.Atoi(w.Mark.ID); err == nil && w.Machine == nil {
			b.plannedIDs.Store(id, true)
		}
	}
	return nil
}

// spareID finds an id above another for a short-lived VM, and leaves those of planned nodes alone.
func (b *Backend) spareID(ctx context.Context, above int) (int, error) {
	for id := above + 1; ; id++ {
		if _, known := b.rivals.settled.Load(id); known {
			continue
		}
		if _, planned := b.plannedIDs.LoadOrStore(id, true); planned {
			continue
		}
		if free, err := b.api.IDFree(ctx, id); free || err != nil {
			return id, err
		}
	}
}
