package proxmox

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// upload is a seed file of this deployment on a storage.
type upload struct{ host, volume, node string }

// uploadName holds the deployment, the node and a nonce. Only the deployment's name may have a '_'.
func uploadName(m mark.Node, extension string) string {
	return fmt.Sprintf("drover_%s_%s_%s.%s", m.Deployment, m.Name, m.Salt, extension)
}

var uploadForm = regexp.MustCompile(`^[^:]+:(?:import|iso|snippets)/drover_(.+)_([A-Za-z0-9-]+)_[A-Za-z0-9]+\.[a-z.]+$`)

// uploadOf is the node that a volume is a seed file of, or "" if it is not one of this deployment's.
func (b *Backend) uploadOf(volume string) string {
	if m := uploadForm.FindStringSubmatch(volume); m != nil && m[1] == b.d.Name {
		return m[2]
	}
	return ""
}

// seedFiles lists the deployment's files that a VM refers to.
func (b *Backend) seedFiles(config api.Config) []string {
	var volumes []string
	for _, slot := range config.Drives() {
		volumes = append(volumes, config.Volume(slot))
	}
	for _, p := range config.Props("cicustom") {
		volumes = append(volumes, p.Value)
	}
	return slices.DeleteFunc(volumes, func(volume string) bool { return b.uploadOf(volume) == "" })
}

// unattached narrows seed files down to those that a VM does not refer to.
func (b *Backend) unattached(m *backend.Machine, files []string) []string {
	inUse := b.seedFiles(stateOf(m).config)
	return slices.DeleteFunc(files, func(file string) bool { return slices.Contains(inUse, file) })
}

func (b *Backend) deleteFiles(ctx context.Context, host string, volumes []string) error {
	for _, volume := range volumes {
		if err := b.api.DeleteVolume(ctx, host, volume); err != nil {
			return fmt.Errorf("delete the seed file %s on %s: %w", volume, host, err)
		}
	}
	return nil
}

// awaitUploads waits for an upload whose reply was lost, which could otherwise overwrite the file
// while it is read, or bring it back once it is deleted.
func (b *Backend) awaitUploads(ctx context.Context, host string) error {
	return b.awaitTasks(ctx, host, "imgcopy", time.Minute)
}

// awaitTasks waits for the tasks of a type that run now. A host lists the caller's own without any privilege.
func (b *Backend) awaitTasks(ctx context.Context, host, taskType string, patience time.Duration) error {
	var tasks []struct{ UPID string }
	err := b.api.Get(ctx, api.Path("nodes", host, "tasks"), api.Params{"source": "active", "typefilter": taskType, "limit": 1000}, &tasks)
	for _, task := range tasks {
		if _, failure := b.api.Await(ctx, task.UPID, patience); api.MayHaveRun(failure) {
			return failure // any other task has ended, for better or worse
		}
	}
	return err
}

// storages reads a host's storages, and the deployment's files on them.
func (r *reading) storages(ctx context.Context, h *host) (err error) {
	if h.storages, err = r.api.Storages(ctx, h.Name); err != nil {
		return fmt.Errorf("list the storages of %s: %w", h.Name, err)
	}
	g, ctx := errgroup.WithContext(ctx)
	for _, s := range h.storages {
		contents := slices.DeleteFunc([]string{"import", "iso", "snippets"}, func(content string) bool { return !s.Accepts(content) })
		if len(contents) > 1 && !s.Accepts("images") && !s.Accepts("backup") {
			contents = []string{""} // one call lists it all, where that is not slow
		}
		r.mu.Lock()
		skip := r.listed[s.Name] || !r.c.permissions.Has("/storage/"+s.Name, "Datastore.Allocate")
		r.listed[s.Name] = bool(s.Shared && s.Active) || r.listed[s.Name]
		r.mu.Unlock()
		for i := 0; i < len(contents) && !skip; i++ {
			g.Go(func() error { return r.uploads(ctx, h.Name, s.Name, contents[i]) })
		}
	}
	return g.Wait()
}

func (r *reading) uploads(ctx context.Context, host, storage, content string) error {
	volumes, err := r.api.Volumes(ctx, host, storage, content)
	if err != nil {
		return fmt.Errorf("list storage %s on %s: %w", storage, host, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range volumes {
		if node := r.uploadOf(v.ID); node != "" {
			r.c.uploads = append(r.c.uploads, upload{host, v.ID, node})
		}
	}
	return nil
}

// strayUploads are chores that delete the seed files which no VM refers to.
func (b *Backend) strayUploads() []backend.Chore {
	if len(b.cluster.blind) > 0 {
		return nil // a VM that we cannot read may need them
	}
	used := map[string]bool{}
	for _, m := range b.cluster.machines {
		for _, volume := range b.seedFiles(stateOf(m).config) {
			used[volume] = true
		}
	}
	var chores []backend.Chore
	for _, u := range b.cluster.uploads {
		if !used[u.volume] {
			chores = append(chores, backend.Chore{
				Name: u.node, Action: "clean", Reason: "the seed file " + u.volume + " is not in use",
				Do: func(ctx context.Context) error { return b.deleteStray(ctx, u) },
			})
		}
	}
	slices.SortFunc(chores, func(a, b backend.Chore) int { return strings.Compare(a.Reason, b.Reason) })
	return chores
}

// deleteStray looks at the node again first, as another run may be about to attach the file.
func (b *Backend) deleteStray(ctx context.Context, u upload) error {
	others, err := b.newcomers(ctx)
	if err != nil {
		return err
	}
	for _, m := range slices.Concat(b.cluster.machines, others) {
		if m.Mark == nil || m.Mark.Deployment != b.d.Name || m.Mark.Name != u.node {
			continue
		}
		_, config, err := b.follow(ctx, locate(m))
		if errors.Is(err, errGone) {
			continue
		} else if err != nil {
			return err
		}
		now, _ := mark.ReadNode(config["description"])
		if slices.Contains(b.seedFiles(config), u.volume) || now != nil && (now.Stage == mark.Cloned || now.Stage == mark.Swapping) {
			return nil
		}
	}
	return b.deleteFiles(ctx, u.host, []string{u.volume})
}
