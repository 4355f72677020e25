// Package proxmox runs node sets on Proxmox VE, through its API alone.
package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Backend is one deployment's view of a cluster.
type Backend struct {
	api *api.Client
	d   *spec.Deployment
	// cluster is what Observe last read. Writes do not change it.
	cluster *cluster
	rivals  rivals
	ssh     sshPool
	// lostIDs are VM ids that turned out to be taken, maybe by VMs that we cannot see.
	lostIDs sync.Map
	// plannedIDs are those that this run means to use.
	plannedIDs sync.Map
}

var (
	_ backend.Execer     = (*Backend)(nil)
	_ backend.Surrounder = (*Backend)(nil)
)

// Open connects to the deployment's cluster.
func Open(ctx context.Context, d *spec.Deployment) (backend.Backend, error) {
	client, err := api.Open(ctx, *cmp.Or(d.Proxmox, &spec.Proxmox{}))
	if err != nil {
		return nil, err
	}
	return New(client, d), nil
}

// New runs a deployment on a client that is already open.
func New(client *api.Client, d *spec.Deployment) *Backend {
	return &Backend{api: client, d: d}
}

// Close ends the connections.
func (b *Backend) Close() {
	b.ssh.close()
	b.api.Close()
}

func locate(m *backend.Machine) api.VM {
	id, _ := strconv.Atoi(m.ID)
	return api.VM{Host: m.Host, ID: id}
}

// failed names the operation, the VM and the host in front of Proxmox's own words.
func failed(operation string, vm api.VM, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", operation, vm, err)
}

// task runs a task that may safely run twice, so that it can be sent again without looking.
func (b *Backend) task(ctx context.Context, method, path string, params api.Params, opts ...api.TaskOption) error {
	return b.taskOnce(ctx, method, path, params, func() (bool, error) { return false, nil }, opts...)
}

// taskOnce runs a task. When it is not known whether it ran, done says.
func (b *Backend) taskOnce(ctx context.Context, method, path string, params api.Params, done func() (bool, error), opts ...api.TaskOption) error {
	return b.api.Ensure(ctx, func() error {
		_, err := b.api.Task(ctx, method, path, params, opts...)
		return err
	}, done)
}

func (b *Backend) onStorage(host, storage string) api.TaskOption {
	return api.OnStorage(host, storage, bool(b.cluster.storage(host, storage).Shared))
}
