package factory

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
)

// stagedProperty says, as "name@build", which build uploaded an image file.
const stagedProperty = api.MarkProperty + "-staged"

func (f *Factory) images(ctx context.Context) ([]api.Image, error) {
	images, err := api.List[api.Image](ctx, f.api, api.Path("images"))
	if err != nil {
		return nil, fmt.Errorf("listing the images: %w", err)
	}
	return images, nil
}

// published finds the image of a build. It is nil if there is none.
func (f *Factory) published(ctx context.Context, vm backend.Instance) (*api.Image, error) {
	images, err := f.images(ctx)
	for _, image := range images {
		if m := image.Build(); m != nil && m.ID == vm.ID && m.Build == vm.Mark.Build {
			return &image, nil
		}
	}
	return nil, err
}

// buildOf is the mark of an instance that a build made, and nil for any other or for a copy.
func buildOf(inst *api.Instance) *mark.Template {
	if m, _ := mark.ReadTemplate(inst.Config[api.MarkKey]); m != nil && m.ID == inst.Name {
		return m
	}
	return nil
}

// Stock lists the builds. Their users may be in any project that shares the images.
func (f *Factory) Stock(ctx context.Context) (*backend.Stock, error) {
	instances, err := f.api.Instances(ctx)
	if err != nil {
		return nil, err
	}
	images, err := f.images(ctx)
	if err != nil {
		return nil, err
	}
	stock := &backend.Stock{}
	add := func(m *mark.Template, vm backend.Instance) *backend.Build {
		i := slices.IndexFunc(stock.Builds, func(b *backend.Build) bool { return b.Name == m.Name && b.Build == m.Build })
		if i < 0 {
			i, stock.Builds = len(stock.Builds), append(stock.Builds, &backend.Build{Template: *m})
		}
		b := stock.Builds[i]
		if vm.ID, vm.Mark = m.ID, *m; !slices.ContainsFunc(b.Copies, func(c backend.Instance) bool { return c.ID == m.ID }) {
			b.Copies = append(b.Copies, vm)
		}
		return b
	}
	byFingerprint := map[string]*backend.Build{}
	for _, image := range images {
		if m := image.Build(); m != nil {
			byFingerprint[image.Fingerprint] = add(m, backend.Instance{Host: f.api.Server.Environment.Name})
		}
	}
	for _, inst := range instances {
		m := buildOf(inst)
		if m != nil && !f.api.Foreign(inst) {
			add(m, backend.Instance{Host: f.api.Host(inst), Protected: inst.Protected()})
		}
		if b := byFingerprint[inst.Config["volatile.base_image"]]; b != nil && (m == nil || m.Build != b.Build) {
			b.Users = append(b.Users, inst.Name)
		}
		if inst.Unreadable() {
			stock.Blind = append(stock.Blind, fmt.Sprintf("instance %s on %s cannot be read", inst.Name, inst.Location))
		}
	}
	slices.SortFunc(stock.Builds, func(a, b *backend.Build) int { return cmp.Or(cmp.Compare(a.Name, b.Name), b.Time.Compare(a.Time)) })
	return stock, nil
}

// Files lists the image files that builds have uploaded.
func (f *Factory) Files(ctx context.Context) (files []backend.File, err error) {
	images, err := f.images(ctx)
	for _, image := range images {
		// The user may have given it an alias since, and so made it theirs.
		if name, build, staged := strings.Cut(image.Properties[stagedProperty], "@"); staged && len(image.Aliases) == 0 {
			files = append(files, backend.File{ID: image.Fingerprint, Host: f.host, Name: name, Build: build, AtHand: true})
		}
	}
	return files, err
}

// Stage imports a unified image, whose fingerprint is the file's digest. One that is there already is used as it is.
func (f *Factory) Stage(ctx context.Context, m mark.Template, image backend.Image) (string, error) {
	images, err := f.images(ctx)
	if err != nil || slices.ContainsFunc(images, func(i api.Image) bool { return i.Fingerprint == image.SHA256 }) {
		return image.SHA256, err
	}
	file := &counted{Reader: io.NewSectionReader(image.Data, 0, image.Size), progress: image.Progress}
	if err := f.api.Import(ctx, file, url.Values{stagedProperty: {m.Name + "@" + m.Build}}); err != nil {
		return "", fmt.Errorf("importing the image, which must be one tarball with metadata.yaml and rootfs: %w", err)
	}
	return image.SHA256, nil
}

type counted struct {
	io.Reader
	sent     int64
	progress func(sent int64)
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if c.sent += int64(n); c.progress != nil {
		c.progress(c.sent)
	}
	return n, err
}

// Unstage deletes an uploaded image.
func (f *Factory) Unstage(ctx context.Context, file backend.File) error {
	return f.api.Delete(ctx, api.Path("images", file.ID))
}
