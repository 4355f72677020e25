package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Create clones the template, and writes hardware and seed in one call. That call can fail half-way,
// so the stage that vouches for it is written by the next.
func (b *Backend) Create(ctx context.Context, t *backend.Target) error {
	if t.Machine == nil {
		m, err := b.clone(ctx, originOf(t).template, t.Host, t.Mark, b.cloneParams(t))
		if err != nil {
			return err
		}
		t.Machine = m
		if err := b.yieldToRival(ctx, t); err != nil {
			return err
		}
		// The slot is known from the template, which saves a read.
		if boot := stateOf(m).config.BootDisk(); int64(t.Node.Disk) > sizeOf(stateOf(m).config, boot) {
			if err := b.resize(boot, int64(t.Node.Disk)).run(ctx, locate(m)); err != nil {
				return err
			}
		}
	}
	if t.Machine.Protected {
		// The flag is the template's, copied by the clone. It would keep us from finishing the VM.
		if err := b.write(ctx, t, func(d *draft) { d.config["protection"], d.stage = "0", mark.Cloned }); err != nil {
			return err
		}
	}
	earlier := b.seedFiles(stateOf(t.Machine).config) // of an attempt that was cut off
	err := b.withSeed(ctx, t, func(seed edit) error {
		return b.write(ctx, t, func(d *draft) {
			b.furnish(t, d, seed)
			d.stage = mark.Cloned
			delete(d.config, "protection")
		})
	})
	if err == nil {
		err = b.deleteFiles(ctx, t.Host, b.unattached(t.Machine, earlier))
	}
	if err != nil {
		return err
	}
	// On a VM that never booted, every unused disk is left from an attempt of ours.
	return b.write(ctx, t, func(d *draft) {
		for _, key := range unusedKeys(d.config) {
			delete(d.config, key)
		}
		if d.record.Drop = nil; spec.On(t.Node.Protection) {
			d.config["protection"] = "1"
		}
	})
}

// furnish turns a clone's configuration into the node's.
func (b *Backend) furnish(t *backend.Target, d *draft, seed edit) {
	s := state{config: d.config, pool: t.Node.Proxmox.Pool}
	if t.Machine != nil {
		s.pool, s.ha = stateOf(t.Machine).pool, stateOf(t.Machine).ha
	}
	// Some cloud images panic without a serial port, and some cannot see the default SCSI controller.
	d.config["serial0"] = cmp.Or(d.config["serial0"], "socket")
	usesSCSI := slices.ContainsFunc(dataDisks(d.config), func(slot string) bool { return busOf(slot) == "scsi" })
	if d.config["scsihw"] == "" && !usesSCSI {
		d.config["scsihw"] = "virtio-scsi-single"
	}
	if t.Node.Agent == nil && !hasAgent(d.config) {
		d.setLeading("agent", "enabled", "1")
	}
	d.bootFrom(d.record.Boot)
	applyAll(d, b.compare(t, &s, d.record))
	seed(d)
}

// firstRecord describes a clone of a template.
func firstRecord(template api.Config) record {
	boot := template.BootDisk()
	return record{Boot: boot, Inherited: slices.DeleteFunc(dataDisks(template), func(slot string) bool { return slot == boot })}
}

// cloneParams chooses between a linked and a full clone.
func (b *Backend) cloneParams(t *backend.Target) api.Params {
	n, from := t.Node, originOf(t).template
	own := storageOf(from.config, from.config.BootDisk())
	storage := b.cluster.storage(t.Host, cmp.Or(n.Storage, own))
	if from.Host != t.Host && !storage.Shared {
		// Another host can clone only to shared storage. The disk is moved afterwards.
		storage = b.cluster.storage(t.Host, own)
	}
	params := api.Params{"name": n.VMName}
	if n.Proxmox.Pool != "" {
		params["pool"] = n.Proxmox.Pool
	}
	if n.Proxmox.Clone == "full" || storage.Name != own || !b.cluster.linkable(from) {
		if params["full"], params["storage"] = true, storage.Name; storage.DiskFormat() != "" {
			params["format"] = storage.DiskFormat()
		}
	}
	return params
}

// clone makes a VM that is marked as ours by the same call, and so can never be orphaned.
func (b *Backend) clone(ctx context.Context, from *template, host string, m mark.Node, params api.Params) (*backend.Machine, error) {
	id, _ := strconv.Atoi(m.ID)
	vm := api.VM{Host: host, ID: id}
	m.Stage, m.Platform = mark.Cloned, firstRecord(from.config).encode()
	params["newid"], params["description"] = id, m.Describe("")
	if host != from.Host {
		params["target"] = host
	}
	storage, _ := params["storage"].(string)
	err := b.taskOnce(ctx, http.MethodPost, from.Path("clone"), params,
		func() (bool, error) { return b.cloned(ctx, vm, m) },
		b.onStorage(host, cmp.Or(storage, storageOf(from.config, from.config.BootDisk()))))
	if err != nil && !api.IsIDTaken(err) && !api.MayHaveRun(err) {
		// The loser of a race for an id is told so in more than one way.
		if free, lookErr := b.api.IDFree(ctx, id); free || lookErr != nil {
			return nil, failed(fmt.Sprintf("clone template %d to", from.ID), vm, err)
		}
	}
	if err != nil && !api.MayHaveRun(err) {
		b.lostIDs.Store(id, true)
		err = fmt.Errorf("%w: %w", backend.ErrRaced, err)
	}
	if err != nil {
		return nil, failed(fmt.Sprintf("clone template %d to", from.ID), vm, err)
	}
	b.rivals.settled.Store(id, true)
	pool, _ := params["pool"].(string)
	machine, config := &backend.Machine{Data: &state{pool: pool}}, newDraft(vm, from.config, record{}, "").config
	config["description"] = m.Describe("")
	delete(config, "template")
	describe(machine, vm, config)
	return machine, nil
}

// cloned reports whether a clone whose reply was lost has made the VM. The salt tells it from another run's.
func (b *Backend) cloned(ctx context.Context, vm api.VM, m mark.Node) (bool, error) {
	const patience = 30 * time.Minute
	for began := time.Now(); time.Since(began) < patience; {
		_, config, err := b.follow(ctx, vm)
		if errors.Is(err, errGone) {
			return false, nil
		}
		if err != nil || config["lock"] != "clone" {
			return strings.Contains(config["description"], m.Describe("")), err
		}
		if err := api.Sleep(ctx, min(b.api.FirstRetry+time.Since(began)/4, 2*time.Second)); err != nil {
			return false, err
		}
	}
	return false, fmt.Errorf("waited %s for the clone lock to go", patience)
}
