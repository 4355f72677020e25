package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// maxWrites bounds the attempts at one configuration write.
const maxWrites = 12

// Update applies differences and records the mark.
func (b *Backend) Update(ctx context.Context, t *backend.Target, diffs []backend.Diff) error {
	if err := b.write(ctx, t, func(d *draft) { applyAll(d, diffs) }); err != nil {
		return err
	}
	if len(stateOf(t.Machine).record.Drop) == 0 {
		return nil
	}
	return b.write(ctx, t, (*draft).deleteDropped)
}

// Release takes the mark off and changes nothing else.
func (b *Backend) Release(ctx context.Context, t *backend.Target) error {
	return b.write(ctx, t, func(d *draft) { d.unmark = true })
}

func (d *draft) deleteDropped() {
	for _, volume := range d.record.Drop {
		delete(d.config, unusedKey(d.config, volume))
	}
	d.record.Drop = nil
}

// markLine identifies a VM's mark, whatever notes stand beside it.
func markLine(m *backend.Machine) string {
	if m.Mark == nil {
		return ""
	}
	return m.Mark.Describe("")
}

// reread refreshes a Machine, and fails with ErrRaced unless it still has the mark that we knew,
// or one of those that we sent. It reports whether a mark that we sent has landed.
func (b *Backend) reread(ctx context.Context, m *backend.Machine, sent ...string) (landed bool, err error) {
	vm, config, err := b.follow(ctx, locate(m))
	if err != nil {
		return false, failed("read", vm, err)
	}
	now := *m
	now.Data = new(*stateOf(m))
	describe(&now, vm, config)
	changed := markLine(&now) != markLine(m)
	if changed && !slices.Contains(sent, markLine(&now)) || config.Bool("template") {
		return false, failed("change", vm, fmt.Errorf("its mark is no longer the one that was planned with: %w", backend.ErrRaced))
	}
	describe(m, vm, config)
	return changed, nil
}

// write edits a VM's configuration and mark in one call. The digest makes that call fail if anyone
// wrote in between, so it is safe to send again, and two runs cannot both win.
func (b *Backend) write(ctx context.Context, t *backend.Target, e edit) error {
	m := t.Machine
	var sent []string
	var d *draft
	var failure error
	for try, prepared := 0, false; try < maxWrites; try++ {
		landed, err := b.reread(ctx, m, sent...)
		if err != nil {
			return err
		}
		if landed && d.isWhole(stateOf(m).config) {
			return runJobs(ctx, locate(m), d.after)
		}
		d = newDraft(locate(m), stateOf(m).config, recordFor(t, stateOf(m)), t.Mark.Stage)
		d.retry = failure != nil
		if e(d); d.err != nil {
			return failed("configure", d.vm, d.err)
		}
		if len(d.before) > 0 && !prepared {
			// These change the configuration, so the draft is made again.
			if err, prepared = runJobs(ctx, d.vm, d.before), true; err != nil {
				return err
			}
			continue
		}
		sent = append(sent, d.seal(t.Mark))
		switch failure = b.send(ctx, d); {
		case failure == nil:
			describe(m, d.vm, d.config)
			return runJobs(ctx, d.vm, d.after)
		case !api.MayHaveRun(failure) && !api.IsDigestChanged(failure) && !api.IsLocked(failure) && !api.IsVMMissing(failure),
			errors.Is(failure, api.ErrTaskDeadline),
			api.Sleep(ctx, b.api.FirstRetry*time.Duration(1+try*try)) != nil:
			return failed("configure", d.vm, failure)
		}
	}
	return failed("configure", locate(m), failure)
}

// seal puts the mark into the draft's notes, and returns its line.
func (d *draft) seal(m mark.Node) string {
	if d.unmark {
		if d.config["description"] = d.notes; d.notes == "" {
			delete(d.config, "description")
		}
		return ""
	}
	m.Stage, m.Platform = d.stage, d.record.encode()
	d.config["description"] = m.Describe(d.notes)
	return m.Describe("")
}

func (b *Backend) send(ctx context.Context, d *draft) error {
	params := d.changes()
	if len(params) == 0 {
		return nil
	}
	params["digest"] = d.base["digest"]
	if d.removesOnlyCloudInit() {
		// Without force, Proxmox passes over a failure to free that drive, and the volume blocks the next VM of this id.
		params["force"] = true
	}
	// Work on volumes may outlast a synchronous call, and takes the storage's lock.
	storages := slices.Sorted(maps.Keys(d.allocates))
	for _, key := range d.removed() {
		if _, unused := numbered(key, "unused"); unused || busSlots[busOf(key)] > 0 {
			storages = append(storages, storageOf(d.base, key))
		}
	}
	if len(storages) == 0 {
		return b.api.Put(ctx, d.vm.Path("config"), params, nil)
	}
	_, err := b.api.Task(ctx, http.MethodPost, d.vm.Path("config"), params, b.onStorage(d.vm.Host, storages[0]))
	return err
}

func runJobs(ctx context.Context, vm api.VM, jobs []job) error {
	for _, j := range jobs {
		if err := j.run(ctx, vm); err != nil {
			return err
		}
	}
	return nil
}
