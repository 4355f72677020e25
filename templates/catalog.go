package templates

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// CatalogEntry says where the images of some releases are. Its texts may hold {release},
// {codename}, {arch} and {firmware}.
type CatalogEntry struct {
	// Releases, Arch and Firmware limit what the entry is for.
	Releases []string `yaml:"releases"`
	Arch     string   `yaml:"arch"`
	Firmware string   `yaml:"firmware"`

	// Folder is below the site.
	Folder string `yaml:"folder"`
	// File is the image's name. Where that changes, Pattern is a regular expression for it: of the
	// names in the folder's listing, the one whose groups hold the highest numbers is taken.
	File    string `yaml:"file"`
	Pattern string `yaml:"pattern"`
	// Checksum is ALGORITHM:NAME, a file in the folder. The name may hold {file}.
	Checksum string `yaml:"checksum"`
}

func (e CatalogEntry) check() error {
	if (e.File == "") == (e.Pattern == "") {
		return errors.New("give either file or pattern")
	}
	algorithm, name, _ := strings.Cut(e.Checksum, ":")
	if hashes[algorithm] == nil || name == "" {
		return errors.New("write checksum as ALGORITHM:FILE, such as sha256:SHA256SUMS")
	}
	_, err := regexp.Compile(e.Pattern)
	return err
}

// Flavour picks one of a recipe's images.
type Flavour struct{ Release, Arch, Firmware string }

// Release returns the recipe's own spelling of a release, or its default for "". It takes a
// codename, and "16" for "16.0", which is what an unquoted 16.0 becomes.
func (r *Recipe) Release(given string) (string, error) {
	wanted := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(given)), "v")
	for _, known := range r.Releases {
		if slices.Contains([]string{"", strings.ToLower(known), strings.TrimSuffix(known, ".0"), strings.ToLower(r.Codenames[known])}, wanted) {
			return known, nil
		}
	}
	if len(r.Releases) == 0 {
		return "", fmt.Errorf("the recipe %s lists no releases; give an image", r.Name)
	}
	return "", fmt.Errorf("%s has no release %q; the known ones are %s", r.Name, given, strings.Join(r.Releases, ", "))
}

// Entry finds the catalog's entry for a flavour.
func (r *Recipe) Entry(f Flavour) (CatalogEntry, error) {
	for _, entry := range r.Images {
		if entry.fits(f) {
			return entry, nil
		}
	}
	return CatalogEntry{}, fmt.Errorf("the recipe %s has no image of release %s for %s with %s", r.Name, f.Release, f.Arch, f.Firmware)
}

func (e CatalogEntry) fits(f Flavour) bool {
	fitsRelease := e.Releases == nil || slices.Contains(e.Releases, f.Release)
	fitsArch := e.Arch == "" || e.Arch == f.Arch
	fitsFirmware := e.Firmware == "" || e.Firmware == f.Firmware
	return fitsRelease && fitsArch && fitsFirmware
}

// fill puts a flavour's words in place of the placeholders.
func (r *Recipe) fill(text string, f Flavour, quote func(string) string) string {
	return strings.NewReplacer("{release}", quote(f.Release), "{codename}", quote(r.Codenames[f.Release]),
		"{arch}", quote(cmp.Or(r.ArchNames[f.Arch], f.Arch)), "{firmware}", quote(f.Firmware)).Replace(text)
}

// fileName fills in the name of a file that stands beside an image.
func (r *Recipe) fileName(name string, f Flavour, imageFile string) string {
	return strings.ReplaceAll(r.fill(name, f, url.PathEscape), "{file}", imageFile)
}

func (r *Recipe) site(mirror string) string { return strings.TrimRight(cmp.Or(mirror, r.Site), "/") }

// Resolve asks the vendor's site, or a mirror of it, for a flavour's current image and its checksum.
func (r *Recipe) Resolve(ctx context.Context, f Flavour, mirror string) (image string, sum Checksum, err error) {
	entry, err := r.Entry(f)
	if err != nil {
		return "", sum, err
	}
	folder := strings.TrimRight(r.site(mirror)+"/"+r.fill(entry.Folder, f, url.PathEscape), "/") + "/"
	file := r.fill(entry.File, f, url.PathEscape)
	if entry.Pattern != "" {
		file, err = newest(ctx, folder, r.fill(entry.Pattern, f, regexp.QuoteMeta))
		if err != nil {
			return "", sum, err
		}
	}
	algorithm, sums, _ := strings.Cut(r.fileName(entry.Checksum, f, file), ":")
	sum, err = ReadChecksum(ctx, folder+sums, file)
	if err == nil && sum.Algorithm != algorithm {
		err = fmt.Errorf("%s holds a %s checksum, where the recipe expects %s", sums, sum.Algorithm, algorithm)
	}
	return folder + file, sum, err
}

func newest(ctx context.Context, folder, pattern string) (string, error) {
	name, err := regexp.Compile(`["'/>](` + pattern + `)["'<]`)
	if err != nil {
		return "", err
	}
	listing, err := Fetch(ctx, folder)
	if err != nil {
		return "", err
	}
	found := name.FindAllStringSubmatch(string(listing), -1)
	if found == nil {
		return "", fmt.Errorf("%s lists no file like %s", Redacted(folder), pattern)
	}
	return slices.MaxFunc(found, func(a, b []string) int {
		return cmp.Or(slices.CompareFunc(a[2:], b[2:], spec.NaturalOrder), cmp.Compare(b[1], a[1]))
	})[1], nil
}
