package builder

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/packer-plugin-sdk/multistep"
	"github.com/hashicorp/packer-plugin-sdk/multistep/commonsteps"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// source is the image of a build.
type source struct {
	// url is where it is published, and file where it is on this machine. Either may be empty.
	url, file string
	sum       templates.Checksum
}

func (s source) name() string {
	if s.url == "" {
		return filepath.Base(s.file)
	}
	return path.Base(templates.Redacted(s.url))
}

// findImage learns which image is meant and its digest, and downloads it only if nothing else tells.
func (r *run) findImage(ctx context.Context) (err error) {
	s := &r.source
	if f, knows := r.factory.(interface{ SourceDigest() string }); knows && r.mark.SourceDigest == "" {
		r.mark.SourceDigest = f.SourceDigest()
	}
	switch {
	case r.SourceTemplate != "":
		return nil
	case r.order.Volume != "":
		r.mark.Source = r.order.Volume
		return nil
	case r.Image == "":
		if s.url, s.sum, err = r.recipe.Resolve(ctx, r.flavour(), r.Mirror); err != nil && (s.url == "" || r.ImageChecksum == "") {
			return spec.Fault{Path: "release", Problem: err.Error(), Remedy: "check the release and the mirror, or give an image"}
		}
	case templates.IsURL(r.Image):
		s.url = r.Image
	default:
		s.file = r.Image
	}
	if location, isFile := checksumFile(r.ImageChecksum); isFile {
		if s.sum, err = templates.ReadChecksum(ctx, location, s.name()); err != nil {
			return spec.Fault{Path: "image_checksum", Problem: err.Error(), Remedy: "name a file that lists the image"}
		}
	} else if r.ImageChecksum != "" {
		s.sum, _ = templates.ParseChecksum(r.ImageChecksum) // it is valid, or "none"
	}
	if r.mark.Source = templates.Redacted(s.url); s.url == "" {
		r.mark.Source = s.name()
	}
	if s.file != "" || s.sum.Hex == "" && !r.order.Downloads {
		err = r.fetch(ctx)
	}
	r.mark.SourceDigest = s.sum.String()
	return err
}

// fetch brings the image to this machine and checks it. Where there is no checksum, it takes one.
func (r *run) fetch(ctx context.Context) error {
	s := &r.source
	if s.url != "" {
		if err := r.download(ctx); err != nil || s.sum.Hex != "" {
			return err
		}
	}
	want := s.sum
	if want.Hex == "" {
		s.sum.Algorithm = "sha256"
	}
	file, err := os.Open(s.file)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := s.sum.Hash()
	if _, err := io.Copy(hash, cancellable{ctx, file}); err != nil {
		return err
	}
	if s.sum.Hex = hex.EncodeToString(hash.Sum(nil)); want.Hex != "" && s.sum != want {
		return mismatch(fmt.Sprintf("%s has %s, not %s", s.name(), s.sum, want))
	}
	return nil
}

func mismatch(detail string) error {
	return spec.Fault{Path: "image_checksum", Problem: "checksum mismatch: " + detail, Remedy: "correct the checksum, or get the image again"}
}

// download uses Packer's cache, and verifies the checksum if there is one.
func (r *run) download(ctx context.Context) error {
	s := &r.source
	location, err := url.Parse(s.url)
	if err != nil {
		return err
	}
	// Unpacking is left to openDisk, which goes by content, so that the cache holds what the checksum covers.
	location.RawQuery = strings.TrimPrefix(location.RawQuery+"&archive=false", "&")
	step := &commonsteps.StepDownload{Url: []string{location.String()}, Checksum: s.sum.String(), Description: s.name(), ResultKey: "image", Extension: "image"}
	if s.sum.Hex == "" { // nothing could tell whether a cached copy is still the published one
		if _, cached, err := step.UseSourceToFindCacheTarget(location.String()); err == nil {
			_ = os.Remove(cached)
		}
	}
	if err := r.sdk(ctx, step); err != nil {
		if strings.Contains(err.Error(), "Checksums did not match") {
			return mismatch(err.Error())
		}
		return err
	}
	s.file, _ = r.bag.Get("image").(string)
	return nil
}

// sdk runs one of the SDK's steps as part of one of ours.
func (r *run) sdk(ctx context.Context, step multistep.Step) error {
	if step.Run(ctx, r.bag) == multistep.ActionContinue {
		return nil
	}
	err, _ := r.bag.Get("error").(error)
	r.bag.Remove("error")
	return errors.Join(err, context.Cause(ctx))
}

// stageImage puts the image on the platform, unless an earlier build left it there.
func (r *run) stageImage(ctx context.Context) error {
	s := &r.source
	if s.url == "" && s.file == "" {
		return nil
	}
	files, err := r.factory.Files(ctx)
	if err != nil {
		return err
	}
	// Only a promoted build vouches for its file: any other may be half-written, or about to go.
	for _, b := range r.stock.Builds {
		if b.Ready && b.SourceDigest != "" && b.SourceDigest == r.mark.SourceDigest &&
			slices.ContainsFunc(files, func(f backend.File) bool { return f.AtHand && f.ID == b.Image }) {
			r.ui.Sayf("%s is already on the storage, as %s", s.name(), b.Image)
			r.mark.Image = b.Image
			return nil
		}
	}
	if r.order.Downloads {
		// Ubuntu's .img files are qcow2. The platform checks the content against the format.
		format := map[string]string{".qcow2": "qcow2", ".img": "qcow2", ".raw": "raw", ".vmdk": "vmdk"}[strings.ToLower(path.Ext(s.name()))]
		if format == "" {
			return spec.Fault{Path: "download", Problem: "the platform takes only uncompressed .qcow2, .img, .raw and .vmdk files", Remedy: `set it to "packer"`}
		}
		r.ui.Sayf("Having %s download %s", r.hosts[0], r.mark.Source)
		r.mark.Image, err = r.factory.Stage(ctx, r.mark, backend.Image{Format: format, URL: s.url, Checksum: s.sum.String()})
		return err
	}
	if s.file == "" {
		if err := r.fetch(ctx); err != nil {
			return err
		}
	}
	return r.upload(ctx)
}

func (r *run) upload(ctx context.Context) error {
	s := &r.source
	open := openDisk
	if r.diskless {
		open = openArchive
	}
	disk, err := open(ctx, s.file, r.ui)
	if err != nil {
		return spec.Fault{Path: "image", Problem: fmt.Sprintf("%s: %v", s.name(), err)}
	}
	defer disk.close()
	if disk.Format == "ova" && !r.takesOVA {
		return spec.Fault{Path: "image", Problem: s.name() + ": it is not a disk image, but a tar file or an OVA", Remedy: "give the qcow2, raw or vmdk file in it"}
	}
	if disk.SHA256 = s.sum.Hex; disk.unpacked || s.sum.Algorithm != "sha256" {
		hash := sha256.New()
		if _, err := io.Copy(hash, cancellable{ctx, io.NewSectionReader(disk.Data, 0, disk.Size)}); err != nil {
			return err
		}
		disk.SHA256 = hex.EncodeToString(hash.Sum(nil))
	}
	r.ui.Sayf("Uploading %s (%s) to %s", s.name(), spec.Size(disk.Size), r.hosts[0])
	// Packer's progress bar counts what is read through it, so it is given a stand-in to read.
	bar := r.ui.TrackProgress(s.name(), 0, disk.Size, io.NopCloser(endless{}))
	defer bar.Close()
	var shown int64
	chunk := make([]byte, 1<<20)
	disk.Progress = func(sent int64) {
		for sent-shown >= int64(len(chunk)) || sent == disk.Size && shown < sent {
			n, _ := bar.Read(chunk[:min(sent-shown, int64(len(chunk)))])
			shown += int64(max(n, 1))
		}
	}
	r.mark.Image, err = r.factory.Stage(ctx, r.mark, disk.Image)
	return err
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// cancellable ends a long copy when its context does.
type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}
