package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// firstID keeps templates apart from nodes, whose ids count up from 100.
const firstID = 9000

var (
	macForm = regexp.MustCompile(`^([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}$`)
	notDNS  = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// Create makes the build's VM.
func (f *Factory) Create(ctx context.Context, m mark.Template) (backend.Instance, error) {
	create := f.fromImage
	if f.order.Template != "" {
		create = f.fromTemplate
	}
	in, err := create(ctx, m)
	if err != nil {
		return in, err
	}
	vm := locate(in)
	// Tags come after the creation, which a pool-scoped token may not do with them.
	if len(f.order.Tags) > 0 {
		if err := f.configure(ctx, vm, api.Params{"tags": strings.Join(f.order.Tags, ";")}); err != nil {
			return in, err
		}
	}
	if f.order.Disk > 0 {
		if err := f.resize(ctx, vm, func(int64) int64 { return f.order.Disk }); err != nil {
			return in, err
		}
	}
	config, err := f.api.Config(ctx, vm)
	return instance(vm, config, in.Mark), err
}

// newDisk is the property string that allocates a disk of some GiB, or for 0 imports one.
func (f *Factory) newDisk(gib int, more ...api.Prop) (string, error) {
	return append(api.Props{{Value: fmt.Sprintf("%s:%d", f.order.Storage, gib)}, {Key: "format", Value: f.disks[f.home].DiskFormat()}}, more...).Format()
}

// hardware is the order's settings, over those of the source.
func (f *Factory) hardware(source api.Config) (api.Params, error) {
	o := f.order
	params := api.Params{}
	if agent := source.Props("agent"); !api.IsTrue(agent.Get("") + agent.Get("enabled")) {
		params["agent"] = "1"
	}
	// Some images panic without a serial port once their disk has been resized.
	if source["serial0"] == "" {
		params["serial0"] = "socket"
	}
	if o.Cores > 0 {
		params["cores"] = o.Cores
	}
	if o.Memory > 0 {
		params["memory"] = o.Memory >> 20
	}
	if o.CPU != "" {
		params["cpu"] = o.CPU
	}
	if o.Bridge != "" {
		nic, err := api.ParseProps(cmp.Or(source["net0"], "virtio")).With("bridge", o.Bridge).Format()
		if err != nil {
			return nil, err
		}
		params["net0"] = nic
	}
	for key, value := range o.Proxmox.Options {
		params[key] = value
	}
	return params, nil
}

func (f *Factory) fromImage(ctx context.Context, m mark.Template) (backend.Instance, error) {
	slot := cmp.Or(f.order.Proxmox.DiskBus, "scsi") + "0"
	disk, diskErr := f.newDisk(0, api.Prop{Key: "import-from", Value: cmp.Or(f.order.Volume, m.Image)}, api.Prop{Key: "discard", Value: "on"})
	efi, efiErr := f.newDisk(1, api.Prop{Key: "efitype", Value: "4m"}, api.Prop{Key: "pre-enrolled-keys", Value: "0"})
	chosen, err := f.hardware(nil)
	if err = errors.Join(err, diskErr, efiErr); err != nil {
		return backend.Instance{}, err
	}
	params := api.Params{slot: disk, "boot": "order=" + slot, "ostype": "l26", "scsihw": "virtio-scsi-single", "cores": 1, "memory": 1024}
	if f.order.Firmware == "uefi" {
		params["bios"], params["efidisk0"] = "ovmf", efi
	}
	maps.Copy(params, chosen)
	return f.claim(ctx, f.home, m, api.Path("nodes", f.home, "qemu"), "vmid", params)
}

func (f *Factory) fromTemplate(ctx context.Context, m mark.Template) (backend.Instance, error) {
	in, err := f.fullClone(ctx, f.source, m, f.home)
	if err != nil {
		return in, err
	}
	config, err := f.api.Config(ctx, locate(in))
	if err != nil {
		return in, err
	}
	params, err := f.hardware(config)
	if err != nil {
		return in, err
	}
	// cloud-init would read an inherited drive before our seed, and nodes would inherit its settings.
	var inherited []string
	for key := range config {
		_, set := params[key]
		if !set && (cloudInitKey.MatchString(key) || slices.Contains(config.Drives(), key) && strings.Contains(config.Volume(key), "cloudinit")) {
			inherited = append(inherited, key)
		}
	}
	if len(inherited) > 0 {
		slices.Sort(inherited)
		params["delete"] = strings.Join(inherited, ",")
	}
	if len(params) == 0 {
		return in, nil
	}
	return in, f.configure(ctx, locate(in), params)
}

var cloudInitKey = regexp.MustCompile(`^(ciuser|cipassword|cicustom|sshkeys|ipconfig\d+)$`)

// claim creates a VM under the first id that it can get. The call that creates it also marks it.
func (f *Factory) claim(ctx context.Context, host string, m mark.Template, path, idParam string, params api.Params) (backend.Instance, error) {
	params["name"] = notDNS.ReplaceAllString(fmt.Sprintf("%.40s-%s", m.Name, m.Build), "-")
	if pool := f.order.Proxmox.Pool; pool != "" {
		params["pool"] = pool
	}
	for collisions := 0; ; collisions++ {
		id, err := f.freeID(ctx)
		if err != nil {
			return backend.Instance{}, err
		}
		vm := api.VM{Host: host, ID: id}
		m.ID, m.Alive = strconv.Itoa(id), time.Now().UTC().Truncate(time.Second)
		params[idParam], params["description"] = id, m.Describe(f.order.Notes)
		err = f.write(ctx, http.MethodPost, path, params, func() (bool, error) {
			config, err := f.settled(context.WithoutCancel(ctx), vm)
			if api.IsVMMissing(err) || api.IsForbidden(err) {
				return false, nil
			}
			return carries(config, m), err
		})
		if err == nil {
			return instance(vm, nil, m), nil
		}
		if !api.IsIDTaken(err) || collisions == 100 {
			return backend.Instance{}, fmt.Errorf("creating %s: %w", vm, err)
		}
	}
}

func carries(config api.Config, m mark.Template) bool {
	found, err := mark.ReadTemplate(config["description"])
	return err == nil && found != nil && found.ID == m.ID && found.Name == m.Name && found.Build == m.Build
}

func (f *Factory) freeID(ctx context.Context) (int, error) {
	f.ids.Lock()
	defer f.ids.Unlock()
	resources, err := f.api.Resources(ctx)
	for free := false; !free && err == nil; {
		f.tried = max(f.tried+1, cmp.Or(f.order.Proxmox.VMIDStart, firstID))
		if !slices.ContainsFunc(resources, func(r api.Resource) bool { return int(r.ID) == f.tried }) {
			free, err = f.api.IDFree(ctx, f.tried) // the list hides other people's VMs
		}
	}
	return f.tried, err
}

// settled reads a VM's config once no task of a build holds its lock.
func (f *Factory) settled(ctx context.Context, vm api.VM) (api.Config, error) {
	const patience = 10 * time.Minute
	for began := time.Now(); ; {
		config, err := f.api.Config(ctx, vm)
		if err != nil || !slices.Contains([]string{"create", "clone", "migrate"}, config["lock"]) {
			return config, err
		}
		if time.Since(began) > patience {
			return nil, fmt.Errorf("waited %s for %s to lose its lock (%s); if no task is running, run `qm unlock %d`", patience, vm, config["lock"], vm.ID)
		}
		if err := api.Sleep(ctx, 500*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// fullClone copies a template to the order's storage on a host. Local disks cannot be cloned
// across hosts, so the clone is made beside its source and then migrated.
func (f *Factory) fullClone(ctx context.Context, source api.VM, m mark.Template, host string) (backend.Instance, error) {
	params := api.Params{"full": true, "storage": f.order.Storage}
	if format := f.disks[source.Host].DiskFormat(); format != "" {
		params["format"] = format
	}
	in, err := f.claim(ctx, source.Host, m, source.Path("clone"), "newid", params)
	if err != nil {
		return in, err
	}
	vm := locate(in)
	// The clone inherits protection, which would keep a failed build from clearing it away.
	if config, err := f.api.Config(ctx, vm); err != nil {
		return in, err
	} else if config.Bool("protection") {
		if err := f.configure(ctx, vm, api.Params{"protection": false}); err != nil {
			return in, err
		}
	}
	if host == source.Host {
		return in, nil
	}
	in.Host = host
	return in, f.write(ctx, http.MethodPost, vm.Path("migrate"), api.Params{"target": host}, func() (bool, error) {
		calm := context.WithoutCancel(ctx)
		if _, err := f.settled(calm, vm); !api.IsVMMissing(err) {
			return false, err
		}
		_, err := f.settled(calm, locate(in))
		return err == nil, err
	})
}

// Copy puts a full copy of a template on another host.
func (f *Factory) Copy(ctx context.Context, template backend.Instance, host string) (backend.Instance, error) {
	in, err := f.fullClone(ctx, locate(template), template.Mark, host)
	if err != nil {
		return in, err
	}
	return in, f.convert(ctx, locate(in))
}

// Sample clones a template, linked where its storage allows, and grows the clone's disk.
func (f *Factory) Sample(ctx context.Context, template backend.Instance, grow int64) (backend.Instance, error) {
	source := locate(template)
	in, err := f.claim(ctx, source.Host, template.Mark, source.Path("clone"), "newid", api.Params{})
	if api.Says(err, "Linked clone feature is not supported") {
		in, err = f.fullClone(ctx, source, template.Mark, source.Host)
	}
	if err == nil {
		err = f.resize(ctx, locate(in), func(size int64) int64 { return size + grow })
	}
	if err != nil {
		return in, err
	}
	config, err := f.api.Config(ctx, locate(in))
	return instance(locate(in), config, in.Mark), err
}

func (f *Factory) resize(ctx context.Context, vm api.VM, to func(size int64) int64) error {
	config, err := f.api.Config(ctx, vm)
	if err != nil {
		return err
	}
	disk := config.BootDisk()
	size, err := api.ParseSize(config.Props(disk).Get("size"))
	if err != nil || to(size) == size {
		return err
	}
	if to(size) < size {
		return f.shrinks(size).Err()
	}
	return f.write(ctx, http.MethodPut, vm.Path("resize"), api.Params{"disk": disk, "size": api.FormatSize(to(size))}, never)
}
