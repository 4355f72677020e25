package factory

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// seedSlot is on the virtio bus, which a guest sees whatever SCSI controller its template has.
const seedSlot = "virtio15"

// Boot gives the VM its seed as a disk of its own, and starts it.
func (f *Factory) Boot(ctx context.Context, in backend.Instance, files spec.Seed) error {
	seed, err := cloudinit.Image(files)
	if err != nil {
		return err
	}
	vm := locate(in)
	config, err := f.api.Config(ctx, vm)
	if err != nil {
		return err
	}
	if config[seedSlot] != "" {
		return fmt.Errorf("%s has a disk at %s, where the build's seed goes", vm, seedSlot)
	}
	u := api.Upload{Host: vm.Host, Storage: f.imports[vm.Host].Name, Content: "import", Name: fileName(in.Mark, "seed"+in.ID, "raw"),
		Data: seed, Size: seed.Size()}
	params := api.Params{}
	if params[seedSlot], err = f.newDisk(0, api.Prop{Key: "import-from", Value: u.Volume()}); err != nil {
		return err
	}
	if f.order.VLAN > 0 {
		if params["net0"], err = config.Props("net0").With("tag", strconv.Itoa(f.order.VLAN)).Format(); err != nil {
			return err
		}
	}
	if err := f.upload(ctx, u); err != nil {
		return err
	}
	calm := context.WithoutCancel(ctx)
	err = f.write(ctx, http.MethodPost, vm.Path("config"), params, func() (bool, error) {
		// A config write queues behind the import, if that is still running.
		if err := f.Mark(calm, in); err != nil {
			return false, err
		}
		config, err := f.api.Config(calm, vm)
		return config[seedSlot] != "", err
	})
	if err := errors.Join(err, f.api.DeleteVolume(calm, vm.Host, u.Volume())); err != nil {
		return err
	}
	return f.power(ctx, vm, "start", nil, "running")
}

// power takes a VM to a state. The task can fail although the VM got there.
func (f *Factory) power(ctx context.Context, vm api.VM, action string, params api.Params, state string) error {
	there := func() (bool, error) {
		status, err := f.api.Status(context.WithoutCancel(ctx), vm)
		return status.Status == state, err
	}
	if ok, err := there(); ok || err != nil {
		return err
	}
	err := f.write(ctx, http.MethodPost, vm.Path("status", action), params, there)
	if err != nil {
		if ok, _ := there(); ok {
			return nil
		}
	}
	return err
}

// Addresses are those of the first NIC, IPv4 first.
func (f *Factory) Addresses(ctx context.Context, in backend.Instance) ([]netip.Addr, error) {
	interfaces, err := f.api.Interfaces(ctx, locate(in))
	if api.IsAgentDown(err) || api.IsUnreachable(err) {
		return nil, nil
	}
	var v4, v6 []netip.Addr
	for _, i := range interfaces {
		for _, address := range i.Addresses {
			if !strings.EqualFold(i.MAC, in.MAC) {
				break
			} else if address.Is4() {
				v4 = append(v4, address)
			} else {
				v6 = append(v6, address)
			}
		}
	}
	return append(v4, v6...), err
}

// Freeze shuts the guest down, deletes its seed disk and converts it.
func (f *Factory) Freeze(ctx context.Context, in backend.Instance) error {
	vm := locate(in)
	if err := f.power(ctx, vm, "shutdown", api.Params{"timeout": 300}, "stopped"); err != nil {
		return fmt.Errorf("shutting the guest down: %w", err)
	}
	config, err := f.api.Config(ctx, vm)
	if err != nil {
		return err
	}
	if seed := config.Volume(seedSlot); f.order.Boots && seed != "" {
		params := api.Params{"delete": seedSlot}
		if f.order.VLAN > 0 {
			if params["net0"], err = config.Props("net0").With("tag", "").Format(); err != nil {
				return err
			}
		}
		if err := f.configure(ctx, vm, params); err != nil {
			return err
		}
		// Detaching keeps the volume as unusedN; deleting that key frees it.
		if config, err = f.api.Config(ctx, vm); err != nil {
			return err
		}
		for key := range config {
			if strings.HasPrefix(key, "unused") && config.Volume(key) == seed {
				if err := f.configure(ctx, vm, api.Params{"delete": key}); err != nil {
					return err
				}
			}
		}
	}
	return f.convert(ctx, vm)
}

func (f *Factory) convert(ctx context.Context, vm api.VM) error {
	return f.write(ctx, http.MethodPost, vm.Path("template"), nil, func() (bool, error) {
		config, err := f.api.Config(context.WithoutCancel(ctx), vm)
		return config.Bool("template"), err
	})
}

// Mark rewrites the mark, if the VM is still this build's, and keeps the notes around it.
func (f *Factory) Mark(ctx context.Context, in backend.Instance) error {
	config, err := f.api.Config(ctx, locate(in))
	if err != nil {
		return err
	}
	if !carries(config, in.Mark) {
		return fmt.Errorf("%s no longer has this build's mark", locate(in))
	}
	return f.configure(ctx, locate(in), api.Params{"description": in.Mark.Describe(config["description"])})
}

// Remove deletes a VM whose mark is still the one that was read.
func (f *Factory) Remove(ctx context.Context, in backend.Instance) error {
	vm := locate(in)
	ours := func() (bool, error) {
		config, err := f.settled(ctx, vm)
		if f.gone(ctx, vm, err) {
			return false, nil
		}
		// Someone else's unfinished build must not be removed once it has been promoted.
		return carries(config, in.Mark) && promoted(config) == in.Mark.Ready, err
	}
	if still, err := ours(); !still {
		return err
	}
	if err := f.power(ctx, vm, "stop", nil, "stopped"); err != nil {
		return err
	}
	gone := func() (bool, error) {
		still, err := ours()
		return !still && err == nil, err
	}
	err := f.write(ctx, http.MethodDelete, vm.Path(), api.Params{"purge": true, "destroy-unreferenced-disks": true}, gone)
	if f.gone(ctx, vm, err) {
		return nil // a parallel build cleared it too
	}
	return err
}

func promoted(config api.Config) bool {
	m, err := mark.ReadTemplate(config["description"])
	return err == nil && m != nil && m.Ready
}
