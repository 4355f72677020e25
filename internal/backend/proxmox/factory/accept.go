package factory

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Accept checks hosts, storages, the bridge, the source and the privileges, and reports all faults together.
func (f *Factory) Accept(ctx context.Context, order backend.Order) ([]string, error) {
	f.order = order
	var faults spec.Faults
	storages, err := f.storagesByHost(ctx, &faults)
	if err != nil {
		return nil, err
	}
	hosts := f.chooseHosts(storages, &faults)
	if len(hosts) == 0 {
		return nil, faults.Err()
	}
	if order.Template == "" {
		f.order.Bridge = cmp.Or(order.Bridge, "vmbr0")
	} else if err := f.findSource(ctx, hosts, &faults); err != nil {
		return nil, err
	}
	if i := slices.Index(hosts, f.source.Host); i > 0 {
		hosts[0], hosts[i] = hosts[i], hosts[0]
	}
	if f.home = hosts[0]; f.disks[f.home].Shared {
		hosts = hosts[:1]
	}
	f.chooseImports(storages, &faults)
	for _, check := range []func(context.Context, []string, *spec.Faults) error{f.checkBridge, f.checkVolume, f.checkPrivileges} {
		if err := check(ctx, hosts, &faults); err != nil {
			return nil, err
		}
	}
	return hosts, faults.Err()
}

// storagesByHost reads the storages of the hosts that are online.
func (f *Factory) storagesByHost(ctx context.Context, faults *spec.Faults) (map[string][]api.Storage, error) {
	nodes, err := f.api.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	storages := map[string][]api.Storage{}
	var names []string
	for _, n := range nodes {
		if names = append(names, n.Name); n.Online() {
			if storages[n.Name], err = f.api.Storages(ctx, n.Name); err != nil {
				return nil, err
			}
		}
	}
	for i, host := range f.order.Hosts {
		if _, online := storages[host]; !slices.Contains(names, host) {
			faults.Add(fmt.Sprintf("hosts[%d]", i), "there is no host "+host, spec.Suggest(host, names))
		} else if !online {
			faults.Add(fmt.Sprintf("hosts[%d]", i), host+" is offline", "start it, or leave it out")
		}
	}
	return storages, nil
}

func accepting(storages []api.Storage, content string) (names []string) {
	for _, s := range storages {
		if s.Accepts(content) {
			names = append(names, s.Name)
		}
	}
	return names
}

func named(storages []api.Storage, name, content string) (api.Storage, bool) {
	i := slices.IndexFunc(storages, func(s api.Storage) bool { return s.Name == name && s.Accepts(content) })
	if i < 0 {
		return api.Storage{}, false
	}
	return storages[i], true
}

func (f *Factory) chooseHosts(storages map[string][]api.Storage, faults *spec.Faults) (hosts []string) {
	var known []string
	for _, list := range storages {
		known = append(known, accepting(list, "images")...)
	}
	slices.Sort(known)
	if known = slices.Compact(known); f.order.Storage == "" && (len(known) == 1 || slices.Contains(known, "local-lvm")) {
		f.order.Storage = known[max(0, slices.Index(known, "local-lvm"))]
	}
	if !slices.Contains(known, f.order.Storage) {
		faults.Add("storage", fmt.Sprintf("no host has a storage %q for disk images that the token may use", f.order.Storage), spec.Suggest(f.order.Storage, known))
		return nil
	}
	f.disks = map[string]api.Storage{}
	for host, list := range storages {
		if s, ok := named(list, f.order.Storage, "images"); ok {
			f.disks[host], hosts = s, append(hosts, host)
		} else if slices.Contains(f.order.Hosts, host) {
			faults.Add("hosts", fmt.Sprintf("%s does not have the storage %s", host, f.order.Storage), "leave that host out, or choose another storage")
		}
	}
	if len(f.order.Hosts) == 0 {
		slices.Sort(hosts)
		return hosts
	}
	return slices.DeleteFunc(slices.Clone(f.order.Hosts), func(host string) bool { return !slices.Contains(hosts, host) })
}

func (f *Factory) chooseImports(storages map[string][]api.Storage, faults *spec.Faults) {
	f.imports = map[string]api.Storage{}
	if !f.order.Boots && f.order.Template+f.order.Volume != "" {
		return // nothing is uploaded
	}
	known := accepting(storages[f.home], "import")
	name := f.order.Proxmox.ImportStorage
	for _, choice := range append([]string{f.order.Storage, "local"}, known...) {
		if name == "" && slices.Contains(known, choice) {
			name = choice
		}
	}
	switch {
	case !f.api.Version().AtLeast(8, 4):
		faults.Add("proxmox.url", fmt.Sprintf("Proxmox %s cannot import a disk image through its API", f.api.Version()), "upgrade to 8.4 or later")
	case len(known) == 0:
		faults.Add("import_storage", "no storage on "+f.home+" accepts imports", "add Import to a directory storage's content, under Datacenter > Storage")
	case !slices.Contains(known, name):
		faults.Add("import_storage", fmt.Sprintf("%s has no storage %s that accepts imports", f.home, name), spec.Suggest(name, known))
	}
	for host, list := range storages {
		if s, ok := named(list, name, "import"); ok && (host == f.home || !bool(s.Shared)) {
			f.imports[host] = s
		}
	}
}

// findSource picks the copy to start from, on one of the chosen hosts if it can.
func (f *Factory) findSource(ctx context.Context, hosts []string, faults *spec.Faults) error {
	configs, _, err := f.survey(ctx)
	if err != nil {
		return err
	}
	ref := f.order.Template
	var found []api.VM
	name, version, _ := strings.Cut(ref, "@")
	stock := stockOf(configs, nil)
	if build := stock.Find(name, version); build != nil {
		for _, in := range build.Copies {
			found = append(found, locate(in))
		}
	} else {
		known := stock.Refs()
		for vm, config := range configs {
			// An unfinished build's template is no source, under any name.
			if m, _ := mark.ReadTemplate(config["description"]); !config.Bool("template") || m != nil && m.ID == strconv.Itoa(vm.ID) && stock.Find(m.Name, m.Build) == nil {
				continue
			}
			if known = append(known, config["name"]); config["name"] == ref || strconv.Itoa(vm.ID) == ref {
				found = append(found, vm)
			}
		}
		if len(found) == 0 {
			faults.Add("source_template", "there is no template "+ref, spec.Suggest(ref, known))
			return nil
		} else if len(found) > 1 {
			faults.Add("source_template", fmt.Sprintf("%d templates are named %s", len(found), ref), "give the id of one")
			return nil
		}
	}
	f.source = found[max(0, slices.IndexFunc(found, func(vm api.VM) bool { return slices.Contains(hosts, vm.Host) }))]
	if _, ok := f.disks[f.source.Host]; !ok {
		faults.Add("storage", fmt.Sprintf("%s, which holds the source template, does not have the storage %s", f.source.Host, f.order.Storage), "choose one that it has")
	}
	config := configs[f.source]
	if disk := config.BootDisk(); disk == "" {
		faults.Add("source_template", ref+" has no disk", "choose another template")
	} else if size, err := api.ParseSize(config.Props(disk).Get("size")); err == nil {
		faults.Join(f.shrinks(size)...)
	}
	if config["net0"] == "" {
		f.order.Bridge = cmp.Or(f.order.Bridge, "vmbr0")
	}
	return nil
}

// shrinks is the fault of asking for a disk that is smaller than its source.
func (f *Factory) shrinks(source int64) spec.Faults {
	if f.order.Disk == 0 || f.order.Disk >= source {
		return nil
	}
	return spec.Faults{{Path: "disk", Problem: fmt.Sprintf("%s is less than the source's %s", spec.Size(f.order.Disk), spec.Size(source)), Remedy: "raise it, or leave it out"}}
}

func (f *Factory) checkBridge(ctx context.Context, _ []string, faults *spec.Faults) error {
	if f.order.Bridge == "" {
		return nil
	}
	bridges, err := f.api.Bridges(ctx, f.home)
	if err == nil && !slices.Contains(bridges, f.order.Bridge) {
		faults.Add("bridge", fmt.Sprintf("%s has no bridge %s on which the token has SDN.Use", f.home, f.order.Bridge), spec.Suggest(f.order.Bridge, bridges))
	}
	return err
}

func (f *Factory) checkVolume(ctx context.Context, _ []string, faults *spec.Faults) error {
	if f.order.Volume == "" {
		return nil
	}
	volumes, err := f.api.Volumes(ctx, f.home, api.StorageOf(f.order.Volume), "import")
	if err != nil {
		faults.Add("image", err.Error(), "name a storage that accepts imports")
		return ctx.Err()
	}
	var ids []string
	for _, v := range volumes {
		ids = append(ids, v.ID)
	}
	if !slices.Contains(ids, f.order.Volume) {
		faults.Add("image", fmt.Sprintf("%s has no file %s", f.home, f.order.Volume), spec.Suggest(f.order.Volume, ids))
	}
	return nil
}

// checkPrivileges asks only for what this build will use.
func (f *Factory) checkPrivileges(ctx context.Context, hosts []string, faults *spec.Faults) error {
	granted, err := f.api.Permissions(ctx)
	if err != nil {
		return err
	}
	need := func(field, otherwise string, paths []string, privileges ...string) {
		privileges = slices.DeleteFunc(privileges, func(privilege string) bool {
			return slices.ContainsFunc(paths, func(path string) bool { return granted.Has(path, privilege) })
		})
		if len(privileges) > 0 {
			faults.Add(field, fmt.Sprintf("the login lacks %s on %s", strings.Join(privileges, ", "), strings.Join(paths, " or ")), "grant that"+otherwise)
		}
	}
	vms, orPool := []string{"/vms"}, ", or set pool to one on which it is granted"
	if pool := f.order.Proxmox.Pool; pool != "" {
		vms, orPool = append(vms, "/pool/"+pool), ""
	}
	need("proxmox.token", orPool, vms, "VM.Allocate", "VM.Audit", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options")
	need("proxmox.token", "", []string{"/storage/" + f.order.Storage}, "Datastore.AllocateSpace")
	if s, uploads := f.imports[f.home]; uploads {
		need("proxmox.token", "", []string{"/storage/" + s.Name}, "Datastore.AllocateTemplate", "Datastore.Allocate")
	}
	if f.order.Boots {
		need("proxmox.token", orPool, vms, "VM.PowerMgmt", "VM.Clone", f.api.Version().AgentPrivilege("Audit"))
	}
	if len(hosts) > 1 || f.source.Host != "" && f.source.Host != f.home {
		need("hosts", ", or name a single host, or use shared storage", vms, "VM.Clone", "VM.Migrate")
	}
	// Before Sys.AccessNetwork existed, Sys.Modify on / allowed downloads, and it still does.
	if f.order.Downloads && !granted.Has("/", "Sys.Modify") {
		need("download", `, or set download = "packer"`, []string{"/nodes/" + f.home}, "Sys.AccessNetwork")
	}
	return nil
}
