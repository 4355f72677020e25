package factory

import (
	"context"
	"errors"
	"fmt"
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

// folder is one kind of content on one storage, as a host sees it.
type folder struct{ host, storage, content string }

// A file's name says whose it is. No two builds write one name, as an upload overwrites in place.
var fileForm = regexp.MustCompile(`:(?:import|iso)/drover\.build\.(.+)\.([\w-]+)\.(?:image|seed\d+|installer|answers)\.(?:qcow2|raw|vmdk|iso)$`)

// Files lists the builds' files on each host.
func (f *Factory) Files(ctx context.Context) (files []backend.File, err error) {
	for _, folder := range f.folders {
		volumes, err := f.api.Volumes(ctx, folder.host, folder.storage, folder.content)
		if err != nil {
			return nil, err
		}
		for _, volume := range volumes {
			if match := fileForm.FindStringSubmatch(volume.ID); match != nil {
				files = append(files, backend.File{ID: volume.ID, Host: folder.host, Name: match[1], Build: match[2], Usable: folder.host == f.home})
			}
		}
	}
	return files, nil
}

// DeleteFile deletes one of them.
func (f *Factory) DeleteFile(ctx context.Context, file backend.File) error {
	return f.api.DeleteVolume(ctx, file.Host, file.ID)
}

// Stage uploads a disk image, or has Proxmox download it.
func (f *Factory) Stage(ctx context.Context, m mark.Template, image backend.Image) (string, error) {
	if image.Format != "raw" { // the holes in a raw image take no room on thin storage
		if err := f.checkRoom("storage", f.disks[f.home], image.Size); err != nil {
			return "", err
		}
	}
	return f.send(ctx, "import", m, "image", image)
}

func (f *Factory) checkRoom(field string, storage api.Storage, need int64) error {
	if storage.Total == 0 || int64(storage.Avail) >= need {
		return nil
	}
	problem := fmt.Sprintf("%s on %s is full: it has %s free, and the image needs %s", storage.Name, f.home, spec.Size(storage.Avail), spec.Size(need))
	return spec.Fault{Path: field, Problem: problem, Remedy: "free some space, or choose another storage"}
}

// send puts a file on the storage for its content, under the build's name, and returns its volume id.
func (f *Factory) send(ctx context.Context, content string, m mark.Template, role string, image backend.Image) (string, error) {
	if err := f.checkRoom(content+"_storage", f.uploads[content], image.Size); err != nil {
		return "", err
	}
	file := api.Upload{
		Host: f.home, Storage: f.uploads[content].Name, Content: content,
		Name: strings.Join([]string{"drover.build", m.Name, m.Build, role, image.Format}, "."),
		Data: image.Data, Size: image.Size, SHA256: image.SHA256, Progress: image.Progress,
	}
	if image.Data == nil {
		return file.Volume(), f.download(ctx, file, image)
	}
	return file.Volume(), f.upload(ctx, file)
}

// upload can be cancelled only until its last byte is out. After that the file will appear, and
// must have done so before anyone looks for leftovers.
func (f *Factory) upload(ctx context.Context, file api.Upload) error {
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	var allSent atomic.Bool
	unwatch := context.AfterFunc(ctx, func() {
		if !allSent.Load() {
			stop()
		}
	})
	defer unwatch()
	progress := file.Progress
	file.Progress = func(sent int64) {
		allSent.Store(sent == file.Size)
		if progress != nil {
			progress(sent)
		}
	}
	// A second upload replaces the first, so there is nothing to look for in between.
	return f.api.Ensure(ctx, func() error { return f.api.Upload(sending, file) }, api.Repeatable)
}

func (f *Factory) download(ctx context.Context, file api.Upload, image backend.Image) error {
	params := api.Params{"content": file.Content, "filename": file.Name, "url": image.URL}
	if algorithm, sum, ok := strings.Cut(image.Checksum, ":"); ok {
		params["checksum-algorithm"], params["checksum"] = algorithm, sum
	}
	uncancelled := context.WithoutCancel(ctx)
	fetch := func() error {
		var upid string
		if err := f.api.Post(uncancelled, api.Path("nodes", file.Host, "storage", file.Storage, "download-url"), params, &upid); err != nil {
			return err
		}
		_, err := f.api.Await(ctx, upid, 2*time.Hour)
		if ctx.Err() != nil || errors.Is(err, api.ErrTaskDeadline) {
			// Stop the task, or it would leave its file behind later. Either call fails if it has just ended.
			_ = f.api.Delete(uncancelled, api.Path("nodes", file.Host, "tasks", upid), nil, nil)
			_, _ = f.api.Await(uncancelled, upid, time.Minute)
		}
		return err
	}
	return f.api.Ensure(ctx, fetch, func() (bool, error) {
		files, err := f.Files(ctx)
		return slices.ContainsFunc(files, func(found backend.File) bool { return found.Usable && found.ID == file.Volume() }), err
	})
}
