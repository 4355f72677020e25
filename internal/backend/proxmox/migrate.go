package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/wait"
)

// Mobility looks at what Proxmox's own check of a migration leaves out, as it fails only inside the task.
func (b *Backend) Mobility(t *backend.Target) backend.Mobility {
	m := t.Machine
	config := stateOf(t.Machine).config
	mobility := backend.Mobility{Live: len(mappedDevices(config)) == 0}
	blocked := func(format string, args ...any) backend.Mobility {
		return backend.Mobility{Obstacle: fmt.Sprintf(format, args...)}
	}
	for _, key := range slices.Concat(volumeKeys(config), config.Keys("unused")) {
		volume := config.Volume(key)
		if volume == "" || volume == "none" {
			continue
		}
		storage := b.cluster.storage(m.Host, api.StorageOf(volume))
		carriesSnapshots := storage.Type == "zfspool" || storage.Type == "btrfs" || (storage.HoldsFiles() && strings.HasSuffix(volume, ".qcow2"))
		switch {
		case !strings.Contains(volume, ":"):
			return blocked("%s is a device of its host; take it out first", key)
		case !bool(b.cluster.storage(t.Host, storage.Name).Active):
			return blocked("%s has no storage %s, or the token may not see it", t.Host, api.StorageOf(volume))
		case bool(storage.Shared) || config.IsCloudInit(key):
		case config.IsCD(key):
			return blocked("%s is a CD on local storage; `seed: disk` needs none", key)
		case isLinked(volume):
			return blocked("%s is a linked clone on local storage; set `proxmox.clone: full` and replace the node with update.rebuild first", key)
		case m.Snapshots && !carriesSnapshots:
			return blocked("its snapshots cannot leave storage %s; delete them first", storage.Name)
		case m.Snapshots:
			mobility.Live = false
		}
	}
	for _, key := range slices.Concat(config.Keys("hostpci"), config.Keys("usb")) {
		if onlyRootMaySet(key, config[key]) {
			return blocked("%s is a device of its host; use a mapping", key)
		}
	}
	for _, link := range m.Hardware.Links {
		if link.Bridge != "" && !slices.Contains(b.cluster.host(t.Host).bridges, link.Bridge) {
			return blocked("%s has no bridge %s", t.Host, link.Bridge)
		}
	}
	return mobility
}

// Migrate moves a VM with its local disks.
func (b *Backend) Migrate(ctx context.Context, t *backend.Target) error {
	from := locate(t.Machine)
	params := api.Params{"target": t.Host}
	if t.Machine.Running {
		params["online"], params["with-local-disks"] = true, true
	}
	arrived := func(ctx context.Context) (bool, error) {
		now, err := b.readConfig(ctx, t.Machine)
		if err != nil {
			return false, err
		}
		t.Machine = now
		return now.Host == t.Host && now.Lock == "", nil
	}
	const migrationTime = 6 * time.Hour
	err := b.api.TaskOnce(ctx, http.MethodPost, from.Path("migrate"), params, func() (bool, error) { return arrived(ctx) }, api.Within(migrationTime))
	if err == nil {
		// For a VM under HA, the task only hands the request over.
		err = wait.Until(ctx, haPatience+cloneTime, "it to arrive on "+t.Host, arrived)
	}
	return failed("migrate", from, err)
}
