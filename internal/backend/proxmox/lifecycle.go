package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const (
	defaultShutdown = 2 * time.Minute
	// haPatience is how long the HA manager may take to act on a request.
	haPatience = 3 * time.Minute
)

// Power starts a VM, or shuts it down and stops it if it will not go.
func (b *Backend) Power(ctx context.Context, t *backend.Target, on bool) error {
	m := t.Machine
	verb, params, patience := "start", api.Params{}, haPatience
	if !on {
		if _, err := b.reread(ctx, m); errors.Is(err, errGone) && t.Node == nil {
			return nil
		} else if err != nil {
			return err
		}
		grace := b.shutdownTimeout(t)
		verb, params, patience = "shutdown", api.Params{"timeout": max(1, int(grace.Seconds())), "forceStop": true}, haPatience+grace
	}
	reached := func() (bool, error) {
		status, err := b.api.Status(ctx, locate(m))
		if api.IsVMMissing(err) { // the HA manager may start it elsewhere
			var vm api.VM
			vm, _, err = b.follow(ctx, locate(m))
			m.Host = vm.Host
			return false, err
		}
		return (status.Status == "running") == on, err
	}
	err := b.taskOnce(ctx, http.MethodPost, locate(m).Path("status", verb), params, reached)
	if err != nil {
		// The task may fail although the VM did as it was told, or somebody else was first.
		if ok, lookErr := reached(); errors.Is(lookErr, errGone) && t.Node == nil {
			return nil
		} else if !ok || lookErr != nil {
			return failed(verb, locate(m), err)
		}
	}
	// For a VM under HA, the task only hands the request over.
	for began, ok := time.Now(), !stateOf(m).ha; !ok; {
		if ok, err = reached(); err == nil && !ok {
			if err = api.Sleep(ctx, min(b.api.FirstRetry+time.Since(began)/4, 2*time.Second)); time.Since(began) > patience {
				err = fmt.Errorf("waited %s for the HA manager", patience)
			}
		}
		if err != nil {
			return failed(verb, locate(m), err)
		}
	}
	m.Running = on
	return nil
}

// shutdownTimeout also serves a node that is on its way out, and so has no settings of its own.
func (b *Backend) shutdownTimeout(t *backend.Target) time.Duration {
	if t.Node != nil {
		return t.Node.Proxmox.ShutdownTimeout.Or(defaultShutdown)
	}
	return b.d.Sets[t.Mark.Set].Proxmox.ShutdownTimeout.Or(b.d.Defaults.Proxmox.ShutdownTimeout.Or(defaultShutdown))
}

// Remove deletes a VM with its seed, or leaves it as the holder of its kept disks.
func (b *Backend) Remove(ctx context.Context, t *backend.Target) error {
	m := t.Machine
	if _, err := b.reread(ctx, m); errors.Is(err, errGone) {
		return b.deleteFiles(ctx, m.Host, b.seedFiles(stateOf(m).config))
	} else if err != nil {
		return err
	}
	err := losable(t)
	if err == nil && len(m.Keeps) == 0 && len(m.Strays) > 0 && !t.Force {
		err = fmt.Errorf("it has disks that its set does not list (%s)", spec.Names(m.Strays))
	}
	if err != nil {
		return failed("remove", locate(m), err)
	}
	files := b.seedFiles(stateOf(m).config)
	if len(m.Keeps) > 0 {
		err = b.hold(ctx, t)
	} else {
		err = b.destroy(ctx, t)
	}
	if err != nil {
		return err
	}
	return b.deleteFiles(ctx, m.Host, files)
}

func (b *Backend) destroy(ctx context.Context, t *backend.Target) error {
	m := t.Machine
	vm, config := locate(m), stateOf(m).config
	if m.Protected { // only on a clone that never booted, which has the flag from its template
		if err := b.write(ctx, t, func(d *draft) { d.config["protection"], d.stage = "0", mark.Cloned }); err != nil {
			return err
		}
	}
	var result api.TaskResult
	gone := func() (bool, error) {
		_, err := b.reread(ctx, m)
		if errors.Is(err, errGone) {
			return true, nil
		}
		return false, err
	}
	err := b.api.Ensure(ctx, func() (err error) {
		result, err = b.api.Task(ctx, http.MethodDelete, vm.Path(), api.Params{"purge": true}, b.onStorage(vm.Host, storageOf(config, config.BootDisk())))
		return err
	}, gone)
	if err != nil {
		if ok, _ := gone(); !ok {
			return failed("delete", vm, err)
		}
	}
	// A disk that could not be freed only gives a warning. Others are not touched: their names may be in use again.
	for _, warning := range result.Warnings {
		keys := slices.Concat(volumeKeys(config), unusedKeys(config))
		i := slices.IndexFunc(keys, func(key string) bool {
			return config[key] != "" && strings.Contains(warning, "'"+config.Volume(key)+"'")
		})
		if i < 0 || b.api.DeleteVolume(ctx, vm.Host, config.Volume(keys[i])) != nil {
			t.Warnings = append(t.Warnings, fmt.Sprintf("delete %s: %s", vm, warning))
		}
	}
	return nil
}

// hold strips a VM down to its kept disks. Disks that were added by hand stay too.
func (b *Backend) hold(ctx context.Context, t *backend.Target) error {
	if stateOf(t.Machine).ha {
		if err := b.setHA(ctx, t.Machine, false); err != nil {
			return err
		}
	}
	err := b.write(ctx, t, func(d *draft) {
		d.config["onboot"], d.stage = "0", mark.Swapping
		d.removeSeed()
		for _, slot := range d.record.unkept() {
			d.dropVolume(slot)
			d.detach(slot)
		}
	})
	if err != nil {
		return err
	}
	t.Mark.Stage = mark.Holder
	return b.write(ctx, t, func(d *draft) {
		d.deleteDropped()
		maps.DeleteFunc(d.record.Disks, func(_ string, disk diskRecord) bool { return !disk.Keep && disk.Slot != "" })
		d.record.Seed, d.record.SeedSlot = "", ""
	})
}

// unkept lists the slots of the disks that go with the node.
func (r record) unkept() []string {
	slots := []string{r.Boot}
	for _, disk := range r.Disks {
		if !disk.Keep && disk.Slot != "" {
			slots = append(slots, disk.Slot)
		}
	}
	slices.Sort(slots)
	return slots
}
