package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// Replace swaps the boot disk and the seed inside the VM. The old volumes are deleted last, so a
// swap that fails has lost nothing.
func (b *Backend) Replace(ctx context.Context, t *backend.Target) error {
	m, swapping := t.Machine, func(d *draft) { d.stage = mark.Swapping }
	// An attempt that failed half-way leaves its new volumes as pending changes.
	pending, err := b.api.Config(ctx, locate(m))
	if err != nil {
		return failed("read", locate(m), err)
	}
	err = b.write(ctx, t, func(d *draft) {
		swapping(d)
		d.err = losable(t)
		d.drop(pending, d.record.Boot)
		d.drop(pending, d.record.SeedSlot)
	})
	if err != nil {
		return err
	}
	oldFiles := b.seedFiles(stateOf(m).config)
	err = b.withBootVolume(ctx, t, func(volume string) error {
		return b.withSeed(ctx, t, func(seed edit) error {
			return b.write(ctx, t, func(d *draft) {
				if swapping(d); d.retry {
					pending, d.err = b.api.Config(ctx, d.vm)
					d.drop(pending, d.record.Boot)
					d.drop(pending, d.record.SeedSlot)
				}
				b.swapBootDisk(t, d, volume)
				seed(d)
			})
		})
	})
	if err != nil {
		return err
	}
	err = b.write(ctx, t, func(d *draft) {
		s := state{config: d.base, pool: stateOf(m).pool, ha: stateOf(m).ha}
		d.deleteDropped()
		applyAll(d, slices.DeleteFunc(b.compare(t, &s, d.record), func(diff backend.Diff) bool {
			// The boot disk is new, so what counts only at creation counts for it.
			return t.Node.Ignores(diff.Field) && diff.Field != "disk" && !strings.HasPrefix(diff.Field, "boot_disk")
		}))
	})
	if err == nil && len(stateOf(m).record.Drop) > 0 {
		err = b.write(ctx, t, (*draft).deleteDropped)
	}
	if err != nil {
		return err
	}
	return b.deleteFiles(ctx, m.Host, oldFiles)
}

// losable checks again, on a fresh reading, what the plan checked before it let a disk be destroyed.
func losable(t *backend.Target) error {
	switch m := t.Machine; {
	case m.Protected && m.Mark.Stage != mark.Cloned:
		return errors.New("it is protected")
	case m.Snapshots && !t.Force:
		return errors.New("it has snapshots")
	}
	return nil
}

func (b *Backend) swapBootDisk(t *backend.Target, d *draft, volume string) {
	from, slot := originOf(t).template, d.record.Boot
	props, storage := d.config.Props(slot), storageOf(d.config, slot)
	if len(props) == 0 { // a holder has no boot disk
		props, storage = from.config.Props(from.config.BootDisk()), api.StorageOf(volume)
		if bus := busOf(from.config.BootDisk()); bus != busOf(slot) {
			slot = d.freeSlot(bus)
		}
	}
	for _, key := range []string{"", "file", "volume", "size", "format"} {
		props = props.With(key, "")
	}
	d.dropVolume(slot)
	target := b.cluster.storage(t.Host, cmp.Or(t.Node.Storage, storage))
	d.allocate(slot, target, "0", max(int64(t.Node.Disk), sizeOf(from.config, from.config.BootDisk())), props.With("import-from", volume))
	d.bootFrom(slot)
}

// withBootVolume lends use a volume to copy the new boot disk from. Proxmox imports a template's disk
// only on the template's own host, so elsewhere a clone stands in. It is marked as a twin of the node
// that never booted, which the next run would clear away.
func (b *Backend) withBootVolume(ctx context.Context, t *backend.Target, use func(volume string) error) error {
	from := originOf(t).template
	boot := from.config.BootDisk()
	if from.Host == t.Host {
		return use(from.config.Volume(boot))
	}
	donor := &backend.Target{Mark: mark.Node{Deployment: t.Mark.Deployment, Set: t.Mark.Set, Name: t.Mark.Name, Salt: t.Mark.Salt}}
	for try := 0; donor.Machine == nil; try++ {
		id, err := b.spareID(ctx, locate(t.Machine).ID)
		if err != nil {
			return err
		}
		params := api.Params{"name": "drover-donor", "full": !b.cluster.linkable(from)}
		if pool := stateOf(t.Machine).pool; pool != "" {
			params["pool"] = pool
		}
		donor.Mark.ID = strconv.Itoa(id)
		if donor.Machine, err = b.clone(ctx, from, t.Host, donor.Mark, params); err != nil && (!errors.Is(err, backend.ErrRaced) || try == 5) {
			return err
		}
	}
	_, err := b.reread(ctx, donor.Machine)
	if err == nil {
		err = use(stateOf(donor.Machine).config.Volume(boot))
	}
	if cleanErr := b.Remove(ctx, donor); err == nil && cleanErr != nil {
		return fmt.Errorf("remove the clone that lent its disk: %w", cleanErr)
	}
	return err
}
