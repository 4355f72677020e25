package factory

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// stagedProperty says, as "name@build", which build uploaded an image file.
const stagedProperty = api.MarkProperty + "-staged"

func (f *Factory) images(ctx context.Context) ([]*api.Image, error) {
	images, err := api.List[*api.Image](ctx, f.api, api.Path("images"))
	if err != nil {
		return nil, fmt.Errorf("listing the images: %w", err)
	}
	return images, nil
}

// published finds the image of a build. It is nil if there is none.
func (f *Factory) published(ctx context.Context, vm backend.Instance) (*api.Image, error) {
	images, err := f.images(ctx)
	for _, image := range images {
		if vm.Owns(image.Build()) {
			return image, nil
		}
	}
	return nil, err
}

// List reads the images, and the instances of each project that shares them.
func (f *Factory) List(ctx context.Context) (listing backend.Listing, err error) {
	instances, err := f.api.Instances(ctx)
	if err != nil {
		return listing, err
	}
	images, err := f.images(ctx)
	idOf := map[string]string{} // by fingerprint
	for _, image := range images {
		entry := backend.Entry{Name: fmt.Sprintf("image %.12s", image.Fingerprint), Host: f.api.Server.Environment.Name, Marks: image.Properties[api.MarkProperty]}
		if own := image.Build(); own != nil {
			entry.ID, idOf[image.Fingerprint] = own.ID, own.ID
		} else if _, err := mark.ReadTemplate(entry.Marks); err == nil {
			continue // it may have inherited a build's properties, but needs nothing of that build
		}
		listing.Entries = append(listing.Entries, entry)
	}
	for _, instance := range instances {
		listing.Entries = append(listing.Entries, backend.Entry{
			ID: instance.Name, Name: instance.Name, Host: f.api.Host(instance), Marks: instance.Config[api.MarkKey],
			Protected: instance.Protected(), Foreign: f.api.Foreign(instance), Bases: []string{idOf[instance.Config["volatile.base_image"]]},
		})
		if instance.Unreadable() {
			listing.Unreadable = append(listing.Unreadable, fmt.Sprintf("instance %s on %s cannot be read", instance.Name, instance.Location))
		}
	}
	return listing, err
}

// moveAlias makes a name the alias of the build that it stands for, for `lxc launch`, unless the user
// has an image of that name. Drover itself goes by marks, so a failure here undoes nothing.
func (f *Factory) moveAlias(ctx context.Context, name string) {
	images, err := f.images(ctx)
	newest := backend.SortTemplates(images, (*api.Image).Build).Copies(name)
	holder := slices.IndexFunc(images, func(image *api.Image) bool { return image.Called(name) })
	path := api.Path("images", "aliases", name)
	switch {
	case holder < 0 && len(newest) > 0:
		err = f.api.Do(ctx, http.MethodPost, api.Path("images", "aliases"), api.Alias{Name: name, Target: newest[0].Fingerprint})
	case holder < 0, images[holder].Build() == nil, images[holder].Build().Name != name:
	case len(newest) > 0:
		err = f.api.Do(ctx, http.MethodPut, path, api.Alias{Name: name, Target: newest[0].Fingerprint})
	default:
		err = f.api.Delete(ctx, path)
	}
	if err != nil {
		log.Printf("setting the alias %s: %v", name, err)
	}
}

// Files lists the image files that builds have uploaded.
func (f *Factory) Files(ctx context.Context) (files []backend.File, err error) {
	images, err := f.images(ctx)
	for _, image := range images {
		name, build, staged := strings.Cut(image.Properties[stagedProperty], "@")
		// The user may have given it an alias since, and so made it theirs.
		if staged && len(image.Aliases) == 0 {
			files = append(files, backend.File{ID: image.Fingerprint, Host: f.host, Name: name, Build: build, Usable: true})
		}
	}
	return files, err
}

// Stage imports a unified image, whose fingerprint is the file's digest. One that is there already is used as it is.
func (f *Factory) Stage(ctx context.Context, m mark.Template, image backend.Image) (string, error) {
	images, err := f.images(ctx)
	if err != nil || slices.ContainsFunc(images, func(held *api.Image) bool { return held.Fingerprint == image.SHA256 }) {
		return image.SHA256, err
	}
	if err := f.api.Import(ctx, image.Reader(), url.Values{stagedProperty: {m.Ref()}}); err != nil {
		return "", fmt.Errorf("importing the image, which must be one tarball with metadata.yaml and rootfs: %w", err)
	}
	return image.SHA256, nil
}

// DeleteFile deletes an uploaded image.
func (f *Factory) DeleteFile(ctx context.Context, file backend.File) error {
	return f.api.Delete(ctx, api.Path("images", file.ID))
}
