// Package factory builds templates on Proxmox, for the Packer builder.
package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Factory is a backend.Factory on one cluster.
type Factory struct {
	api *api.Client

	// Accept sets these.
	order   backend.Order
	home    string                 // the host that builds
	disks   map[string]api.Storage // the templates' storage, by host
	imports map[string]api.Storage // the storage for uploads, by host
	source  api.VM                 // the template to start from, if any

	ids   sync.Mutex
	tried int // the highest VM id handed out
}

// Open connects to a cluster.
func Open(ctx context.Context, connection spec.Proxmox) (backend.Factory, error) {
	client, err := api.Open(ctx, connection)
	if err != nil {
		return nil, err
	}
	return &Factory{api: client}, nil
}

// Close ends the connection.
func (f *Factory) Close() { f.api.Close() }

// Stock lists the builds and their users.
func (f *Factory) Stock(ctx context.Context) (*backend.Stock, error) {
	configs, blind, err := f.survey(ctx)
	if err != nil {
		return nil, err
	}
	return stockOf(configs, blind), nil
}

// survey reads every VM's config: marks are in the descriptions, which no list carries.
func (f *Factory) survey(ctx context.Context) (configs map[api.VM]api.Config, blind []string, err error) {
	nodes, err := f.api.Nodes(ctx)
	if err != nil {
		return nil, nil, err
	}
	resources, err := f.api.Resources(ctx)
	if err != nil {
		return nil, nil, err
	}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(16)
	configs = map[api.VM]api.Config{}
	for _, r := range resources {
		online := slices.ContainsFunc(nodes, func(n api.Node) bool { return n.Name == r.Host && n.Online() })
		if r.Type != "qemu" {
			continue
		}
		reads.Go(func() error {
			config, err := api.Config(nil), fmt.Errorf("the host %s is offline", r.Host)
			if online {
				config, err = f.api.Config(ctx, r.VM())
			}
			// A VM that left its host since the list was read has been deleted, or has migrated.
			if online && f.gone(ctx, r.VM(), err) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				blind = append(blind, err.Error())
			} else {
				configs[r.VM()] = config
			}
			return nil
		})
	}
	err = errors.Join(reads.Wait(), ctx.Err())
	slices.Sort(blind)
	return configs, slices.Compact(blind), err
}

// gone reports that a failed call was about a VM that no longer exists. A pool-scoped token is
// refused such a VM, so the id itself is asked after.
func (f *Factory) gone(ctx context.Context, vm api.VM, err error) bool {
	if !api.IsVMMissing(err) && !api.IsForbidden(err) {
		return false
	}
	free, err := f.api.IDFree(ctx, vm.ID)
	return err == nil && free
}

func stockOf(configs map[api.VM]api.Config, blind []string) *backend.Stock {
	builds, users := map[string]*backend.Build{}, map[string][]string{}
	for _, vm := range slices.SortedFunc(maps.Keys(configs), func(a, b api.VM) int { return a.ID - b.ID }) {
		config := configs[vm]
		node, nodeErr := mark.ReadNode(config["description"])
		m, err := mark.ReadTemplate(config["description"])
		switch {
		case nodeErr != nil || err != nil:
			blind = append(blind, fmt.Sprintf("%s: %v", vm, cmp.Or(nodeErr, err)))
		case node != nil:
			ref := node.Template + "@" + node.Build
			users[ref] = append(users[ref], node.Deployment+"/"+node.Name)
		case m == nil:
		case m.ID != strconv.Itoa(vm.ID): // cloned by hand, mark and all
			ref := m.Name + "@" + m.Build
			users[ref] = append(users[ref], fmt.Sprintf("VM %d", vm.ID))
		default:
			ref := m.Name + "@" + m.Build
			if builds[ref] == nil {
				builds[ref] = &backend.Build{Template: *m}
			} else if m.Ready && !builds[ref].Ready {
				builds[ref].Template = *m
			}
			builds[ref].Copies = append(builds[ref].Copies, instance(vm, config, *m))
		}
	}
	for ref, b := range builds {
		b.Users = append([]string{}, users[ref]...)
		slices.SortFunc(b.Users, spec.NaturalOrder)
	}
	return &backend.Stock{Blind: blind, Builds: slices.SortedFunc(maps.Values(builds), func(a, b *backend.Build) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), b.Time.Compare(a.Time), cmp.Compare(b.Build, a.Build))
	})}
}

func instance(vm api.VM, config api.Config, m mark.Template) backend.Instance {
	in := backend.Instance{ID: strconv.Itoa(vm.ID), Host: vm.Host, Protected: config.Bool("protection"), Mark: m}
	for _, p := range config.Props("net0") {
		if macForm.MatchString(p.Value) {
			in.MAC = p.Value
		}
	}
	return in
}

func locate(in backend.Instance) api.VM {
	id, _ := strconv.Atoi(in.ID) // instance wrote it
	return api.VM{Host: in.Host, ID: id}
}
