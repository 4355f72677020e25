package harvester

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const (
	halted          = "Halted"
	defaultStrategy = "RerunOnFailure"
	running         = "Running"

	// schedulerGrace is how long a VM may be unschedulable before that counts. A host gets the
	// label of a new cluster network a little after that network is ready.
	schedulerGrace = 20 * time.Second
)

func isHalted(vm kube.Object) bool {
	return vm.Text("spec.runStrategy") == halted || vm.Get("spec.running") == false
}

// strategyOf is the run strategy that a VM has, or will have once it is started.
func strategyOf(vm kube.Object) string {
	if strategy := vm.Text("spec.runStrategy"); strategy != halted && strategy != "" {
		return strategy
	}
	return cmp.Or(vm.Annotation(strategyKey), defaultStrategy)
}

// setStrategy starts or stops a VM. When a VM leaves Halted, Harvester's webhook gives it the
// strategy in the annotation, whatever was asked for.
func setStrategy(vm kube.Object, strategy string) {
	if strategy == halted {
		vm.Annotate(strategyKey, strategyOf(vm))
	} else {
		vm.Annotate(strategyKey, strategy)
	}
	vm.Set("spec.running", nil)
	vm.Set("spec.runStrategy", strategy)
}

func halt(vm kube.Object) {
	if !isHalted(vm) {
		setStrategy(vm, halted)
	}
}

// start gives a VM its strategy back. Manual would wait for a request that only KubeVirt's own API can make.
func start(vm kube.Object) { setStrategy(vm, cmp.Or(strategyNamed(strategyOf(vm)), defaultStrategy)) }

// Power starts a VM or shuts it down. KubeVirt stops a guest that outstays its grace period.
func (b *Backend) Power(ctx context.Context, t *backend.Target, on bool) error {
	m := t.Machine
	instance, err := b.Get(ctx, kube.Instance, m.ID)
	if err != nil {
		return err
	}
	wasHalted, starting := isHalted(vmOf(m)), false
	err = b.change(ctx, t, func(vm kube.Object) {
		// A start that is under way is left to run. A guest that has shut itself down starts again only by way of Halted.
		if starting = on && !isHalted(vm) && (wasHalted || instance != nil && !ended(instance)); !starting {
			halt(vm)
		}
	})
	if err != nil {
		return err
	}
	if !starting {
		if err := b.awaitStop(ctx, m.ID); err != nil {
			return err
		}
		if m.Running, m.Host = false, ""; !on {
			return nil
		}
		if err := b.awaitClaims(ctx, vmOf(m)); err != nil {
			return err
		}
		if err := b.change(ctx, t, start); err != nil {
			return err
		}
	}
	if b.d.Wait != spec.WaitNone {
		if instance, err = b.awaitStart(ctx, m.ID); err != nil {
			return err
		}
		m.Host = instance.Text("status.nodeName")
	}
	m.Running = true
	return nil
}

func ended(instance kube.Object) bool {
	phase := instance.Text("status.phase")
	return phase == "Succeeded" || phase == "Failed"
}

func (c cluster) awaitStop(ctx context.Context, id string) error {
	return kube.Await(ctx, c.timeout, func(ctx context.Context) (string, error) {
		instance, err := c.Get(ctx, kube.Instance, id)
		if instance == nil {
			return "", err
		}
		return kube.VM.Title(id) + " to stop", nil
	})
}

// awaitClaims waits until Harvester has made a VM's volumes, and grown them.
func (c cluster) awaitClaims(ctx context.Context, vm kube.Object) error {
	return kube.Await(ctx, c.timeout, func(ctx context.Context) (string, error) {
		for _, order := range orders(vm) {
			id := kube.ID(vm.Namespace(), order.Name())
			switch claim, err := c.Get(ctx, kube.Volume, id); {
			case err != nil:
				return "", err
			case claim == nil:
				now, err := c.Get(ctx, kube.VM, vm.ID())
				if err == nil && !slices.ContainsFunc(orders(now), func(o kube.Object) bool { return o.Name() == order.Name() }) {
					err = fmt.Errorf("VM %s no longer asks for volume %s: %w", vm.ID(), id, backend.ErrRaced)
				}
				return "Harvester to create volume " + id, err
			case claim.Bytes(requestPath) < order.Bytes(requestPath) || claim.Is("Resizing"):
				return "Harvester to grow volume " + id, nil
			}
		}
		return "", nil
	})
}

func (c cluster) awaitStart(ctx context.Context, id string) (instance kube.Object, err error) {
	err = kube.Await(ctx, c.timeout, func(ctx context.Context) (waiting string, err error) {
		instance, waiting, err = c.look(ctx, id)
		return waiting, err
	})
	return instance, err
}

// look reads a VM's instance and, unless that runs, says why not in the cluster's own words.
// What no wait would cure is an error.
func (c cluster) look(ctx context.Context, id string) (instance kube.Object, waiting string, err error) {
	if instance, err = c.Get(ctx, kube.Instance, id); err != nil || instance.Text("status.phase") == running {
		return instance, "", err
	}
	scheduled := instance.Condition("PodScheduled")
	why := scheduled.Text("message")
	if scheduled.Text("reason") == "Unschedulable" && !strings.Contains(why, "unbound immediate PersistentVolumeClaims") &&
		time.Since(scheduled.Time("lastTransitionTime")) > schedulerGrace {
		return nil, "", errors.New("the VM cannot be scheduled: " + why)
	}
	vm, err := c.Get(ctx, kube.VM, id)
	switch {
	case err != nil:
		return nil, "", err
	case vm == nil:
		return nil, "", errors.New("the VM has been deleted")
	case isHalted(vm):
		return nil, "", errors.New("the VM has been stopped" + detail(vm.Annotation(quotaKey)))
	}
	why = cmp.Or(why, vm.Condition("Failure").Text("message"), instance.Condition("Synchronized").Text("message"))
	return instance, "the VM to run" + detail(cmp.Or(vm.Text("status.printableStatus"), instance.Text("status.phase"))) + detail(why), nil
}

func detail(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

// Probe waits for addresses. KubeVirt offers no way to read a file in a guest.
func (b *Backend) Probe(ctx context.Context, m *backend.Machine) (backend.Guest, error) {
	instance, waiting, err := b.look(ctx, m.ID)
	if err != nil || waiting != "" {
		return backend.Guest{Waiting: waiting}, err
	}
	guest, known := backend.Guest{Unsure: true, Addresses: allAddresses(instance)}, "runs"
	for _, nic := range noted(vmOf(m), leasesKey) {
		if instance.Find("spec.domain.devices.interfaces", "name", nic) == nil {
			continue
		}
		if known = "runs and has an address"; len(addressesOf(instance, nic)) == 0 {
			guest.Waiting = fmt.Sprintf("an address on %s (does the template run qemu-guest-agent? if not, set harvester.wait_for_lease to false)", nic)
			return guest, nil
		}
	}
	guest.Warnings = []string{"Harvester cannot tell how cloud-init went, so all that is known is that the VM " + known}
	return guest, nil
}
