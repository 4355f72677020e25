package factory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// A file's name says whose it is. No two builds write one name, as an upload overwrites in place.
var fileForm = regexp.MustCompile(`:import/drover\.build\.(.+)\.([\w-]+)\.(?:image|seed\d+)\.(?:qcow2|raw|vmdk)$`)

func fileName(m mark.Template, what, format string) string {
	return strings.Join([]string{"drover.build", m.Name, m.Build, what, format}, ".")
}

// Files lists the builds' files on the import storage of each host.
func (f *Factory) Files(ctx context.Context) (files []backend.File, err error) {
	for _, host := range slices.Sorted(maps.Keys(f.imports)) {
		volumes, err := f.api.Volumes(ctx, host, f.imports[host].Name, "import")
		if err != nil {
			return nil, err
		}
		for _, v := range volumes {
			if m := fileForm.FindStringSubmatch(v.ID); m != nil {
				files = append(files, backend.File{ID: v.ID, Host: host, Name: m[1], Build: m[2], AtHand: host == f.home})
			}
		}
	}
	return files, nil
}

// Unstage deletes a file.
func (f *Factory) Unstage(ctx context.Context, file backend.File) error {
	return f.api.DeleteVolume(ctx, file.Host, file.ID)
}

// Stage uploads an image, or has Proxmox download it.
func (f *Factory) Stage(ctx context.Context, m mark.Template, image backend.Image) (string, error) {
	faults := f.shrinks(image.DiskSize)
	for field, s := range map[string]api.Storage{"import_storage": f.imports[f.home], "storage": f.disks[f.home]} {
		need := image.Size
		if field == "storage" && image.Format == "raw" {
			need = 0 // its holes take no room on thin storage
		}
		if s.Total > 0 && int64(s.Avail) < need {
			faults.Add(field, fmt.Sprintf("%s on %s is full: it has %s free, and the image needs %s", s.Name, f.home, spec.Size(s.Avail), spec.Size(need)), "free some space, or choose another storage")
		}
	}
	if len(faults) > 0 {
		return "", faults
	}
	u := api.Upload{Host: f.home, Storage: f.imports[f.home].Name, Content: "import", Name: fileName(m, "image", image.Format),
		Data: image.Data, Size: image.Size, SHA256: image.SHA256, Progress: image.Progress}
	if image.Data == nil {
		return u.Volume(), f.download(ctx, u, image)
	}
	return u.Volume(), f.upload(ctx, u)
}

// upload can be cancelled only until its last byte is out. After that the file will appear, and
// must have done so before anyone looks for leftovers.
func (f *Factory) upload(ctx context.Context, u api.Upload) error {
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	var allSent atomic.Bool
	defer context.AfterFunc(ctx, func() {
		if !allSent.Load() {
			stop()
		}
	})()
	progress := u.Progress
	u.Progress = func(sent int64) {
		if allSent.Store(sent == u.Size); progress != nil {
			progress(sent)
		}
	}
	// A second upload replaces the first, so there is nothing to look for in between.
	return f.api.Ensure(ctx, func() error { return f.api.Upload(sending, u) }, never)
}

func never() (bool, error) { return false, nil }

func (f *Factory) download(ctx context.Context, u api.Upload, image backend.Image) error {
	params := api.Params{"content": u.Content, "filename": u.Name, "url": image.URL}
	if algorithm, sum, ok := strings.Cut(image.Checksum, ":"); ok {
		params["checksum-algorithm"], params["checksum"] = algorithm, sum
	}
	return f.api.Ensure(ctx, func() error {
		var upid string
		calm := context.WithoutCancel(ctx)
		if err := f.api.Post(calm, api.Path("nodes", u.Host, "storage", u.Storage, "download-url"), params, &upid); err != nil {
			return err
		}
		_, err := f.api.Await(ctx, upid, 2*time.Hour)
		if ctx.Err() != nil || errors.Is(err, api.ErrTaskDeadline) {
			// Stop the task, or it would leave its file behind later. Either call fails if it has just ended.
			_ = f.api.Delete(calm, api.Path("nodes", u.Host, "tasks", upid), nil, nil)
			_, _ = f.api.Await(calm, upid, time.Minute)
		}
		return err
	}, func() (bool, error) {
		files, err := f.Files(ctx)
		return slices.ContainsFunc(files, func(file backend.File) bool { return file.AtHand && file.ID == u.Volume() }), err
	})
}

// write sends a task and sees it through, whatever happens to ctx meanwhile. done tells whether
// an attempt with an unknown outcome took effect.
func (f *Factory) write(ctx context.Context, method, path string, params api.Params, done func() (bool, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	calm := context.WithoutCancel(ctx)
	return f.api.Ensure(calm, func() error {
		_, err := f.api.Task(calm, method, path, params)
		return err
	}, done)
}

// configure sets options that are safe to set twice.
func (f *Factory) configure(ctx context.Context, vm api.VM, params api.Params) error {
	return f.write(ctx, http.MethodPut, vm.Path("config"), params, never)
}
