package harvester

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Stock lists the builds in the factory's namespace. Their users may be in any.
func (f *Factory) Stock(ctx context.Context) (*backend.Stock, error) {
	inv, err := f.read(ctx, []string{f.Namespace}, kube.VM, kube.Image, kube.Volume)
	if err != nil {
		return nil, err
	}
	stock, builds, own := &backend.Stock{}, map[string]*backend.Build{}, map[string]bool{}
	holders := map[ref]kube.Object{}
	for _, vm := range inv.all(kube.VM) {
		for _, used := range inv.uses(kube.VM, vm) {
			holders[used] = vm
		}
	}
	// Images come first, so that a build's sample follows it and is removed before it.
	for _, o := range slices.Concat(inv.all(kube.Image), inv.all(kube.VM)) {
		m := buildOf(o)
		if m == nil || o.Namespace() != f.Namespace || own[o.ID()] {
			continue
		}
		b := builds[m.Name+"@"+m.Build]
		if b == nil {
			b = &backend.Build{Template: *m}
			builds[b.Ref()], stock.Builds = b, append(stock.Builds, b)
		}
		b.Copies, own[o.ID()] = append(b.Copies, instanceOf(o)), true
	}
	for _, volume := range inv.all(kube.Volume) {
		m := buildOf(inv.get(kube.Image, volume.Annotation(imageKey)))
		if m == nil || volume.Leaving() || !own[m.ID] {
			continue
		}
		b, user := builds[m.Name+"@"+m.Build], holders[ref{kube.Volume, volume.ID()}]
		if sample := buildOf(user); sample == nil || sample.Build != b.Build {
			b.Users = append(b.Users, cmp.Or(user.ID(), kube.Volume.Title(volume.ID())))
		}
	}
	slices.SortStableFunc(stock.Builds, func(a, b *backend.Build) int { return cmp.Or(strings.Compare(a.Name, b.Name), b.Time.Compare(a.Time)) })
	return stock, nil
}

func instanceOf(o kube.Object) backend.Instance {
	return backend.Instance{ID: o.ID(), Host: place, MAC: append(macsOf(o, nil), "")[0], Mark: *buildOf(o)}
}

// staged is the stagedKey of a source image. It ends in the image's id, so that a copy is not one.
func staged(m mark.Template, id string) string { return m.Name + " " + m.Build + " " + id }

// Files lists the source images that builds have imported.
func (f *Factory) Files(ctx context.Context) (files []backend.File, err error) {
	images, err := f.List(ctx, kube.Image, f.Namespace)
	for _, image := range images {
		if words := strings.Fields(image.Annotation(stagedKey)); len(words) == 3 && words[2] == image.ID() {
			files = append(files, backend.File{ID: image.ID(), Host: place, Name: words[0], Build: words[1], AtHand: image.Is(imported) && !image.Leaving()})
		}
	}
	return files, err
}

// Stage imports a source image, by upload or by Harvester's own download.
func (f *Factory) Stage(ctx context.Context, m mark.Template, source backend.Image) (string, error) {
	id := f.idOf(m, sourceSuffix)
	image := newImage(id, "upload", f.class)
	checksum, isSHA512 := strings.CutPrefix(source.Checksum, "sha512:")
	switch {
	case source.Format == "vmdk":
		return "", spec.Fault{Path: "image", Problem: "Harvester takes only qcow2 and raw images", Remedy: "convert it with `qemu-img convert -O qcow2`"}
	case source.URL != "" && checksum != "" && !isSHA512:
		return "", spec.Fault{Path: "download", Problem: "Harvester checks only SHA-512", Remedy: `give such an image_checksum, or set download to "packer"`}
	case f.order.Disk != 0 && f.order.Disk < source.DiskSize:
		return "", spec.Fault{Path: "disk", Problem: "it is smaller than the image's disk", Remedy: "give at least " + spec.Size(source.DiskSize)}
	case source.URL != "":
		image.Set("spec.sourceType", "download")
		image.Set("spec.url", source.URL)
		image.Set("spec.checksum", checksum)
	}
	image.Annotate(stagedKey, staged(m, id))
	image.Annotate(descriptionKey, fmt.Sprintf("The source of Drover's build %s@%s. Later builds reuse it.", m.Name, m.Build))
	if err := f.Unstage(ctx, backend.File{ID: id}); err != nil { // an earlier attempt at this step
		return "", err
	}
	if _, err := f.cluster.Create(context.WithoutCancel(ctx), kube.Image, image); err != nil {
		return "", err
	}
	if source.URL == "" {
		if err := f.upload(ctx, id, source); err != nil {
			return "", err
		}
	}
	_, err := f.awaitImage(ctx, id)
	return id, err
}

func (f *Factory) upload(ctx context.Context, id string, source backend.Image) error {
	if _, err := f.awaitImageAt(ctx, id, initialized); err != nil {
		return err
	}
	return kube.Await(ctx, f.timeout, func(ctx context.Context) (string, error) {
		data := io.TeeReader(io.NewSectionReader(source.Data, 0, source.Size), &counter{tell: source.Progress})
		err := f.Upload(ctx, id, data, source.Size)
		// Harvester gives Longhorn a minute to get ready for the data, which is not always enough.
		if err != nil && strings.Contains(err.Error(), "timeout waiting") {
			return "Longhorn to accept the upload" + detail(err.Error()), nil
		}
		return "", err
	})
}

type counter struct {
	sent int64
	tell func(int64)
}

func (c *counter) Write(p []byte) (int, error) {
	if c.sent += int64(len(p)); c.tell != nil {
		c.tell(c.sent)
	}
	return len(p), nil
}

// Unstage deletes a source image.
func (f *Factory) Unstage(ctx context.Context, file backend.File) error {
	_, name := kube.Split(file.ID)
	return f.deleteEach(ctx, kube.Image, f.Namespace, []string{name}, func(image kube.Object) bool {
		return strings.HasSuffix(image.Annotation(stagedKey), " "+file.ID)
	})
}
