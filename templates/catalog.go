package templates

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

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
	if algorithm, name, _ := strings.Cut(e.Checksum, ":"); hashes[algorithm] == nil || name == "" {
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
	for _, e := range r.Images {
		if (e.Releases == nil || slices.Contains(e.Releases, f.Release)) && cmp.Or(e.Arch, f.Arch) == f.Arch && cmp.Or(e.Firmware, f.Firmware) == f.Firmware {
			return e, nil
		}
	}
	return CatalogEntry{}, fmt.Errorf("the recipe %s has no image of release %s for %s with %s", r.Name, f.Release, f.Arch, f.Firmware)
}

// Resolve asks the vendor's site, or a mirror of it, for a flavour's current image and its checksum.
func (r *Recipe) Resolve(ctx context.Context, f Flavour, mirror string) (image string, sum Checksum, err error) {
	e, err := r.Entry(f)
	if err != nil {
		return "", sum, err
	}
	fill := func(text string, quote func(string) string) string {
		return strings.NewReplacer("{release}", quote(f.Release), "{codename}", quote(r.Codenames[f.Release]),
			"{arch}", quote(cmp.Or(r.ArchNames[f.Arch], f.Arch)), "{firmware}", quote(f.Firmware)).Replace(text)
	}
	folder := strings.TrimRight(strings.TrimRight(cmp.Or(mirror, r.Site), "/")+"/"+fill(e.Folder, url.PathEscape), "/") + "/"
	file := fill(e.File, url.PathEscape)
	if e.Pattern != "" {
		if file, err = newest(ctx, folder, fill(e.Pattern, regexp.QuoteMeta)); err != nil {
			return "", sum, err
		}
	}
	algorithm, sums, _ := strings.Cut(strings.ReplaceAll(fill(e.Checksum, url.PathEscape), "{file}", file), ":")
	if sum, err = ReadChecksum(ctx, folder+sums, file); err == nil && sum.Algorithm != algorithm {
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

var hashes = map[string]func() hash.Hash{"md5": md5.New, "sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New}

// Checksum is a file's digest. The zero value means that there is none.
type Checksum struct{ Algorithm, Hex string }

func (c Checksum) String() string {
	if c.Hex == "" {
		return ""
	}
	return c.Algorithm + ":" + c.Hex
}

// Hash makes a hash of the checksum's kind.
func (c Checksum) Hash() hash.Hash { return hashes[c.Algorithm]() }

var checksumForm = regexp.MustCompile(`^(?:(\w+):)?([0-9a-f]+)$`)

// ParseChecksum reads a digest, with or without its algorithm in front.
func ParseChecksum(text string) (Checksum, error) {
	if m := checksumForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); m != nil {
		for algorithm, h := range hashes {
			if len(m[2]) == 2*h().Size() && cmp.Or(m[1], algorithm) == algorithm {
				return Checksum{algorithm, m[2]}, nil
			}
		}
	}
	return Checksum{}, fmt.Errorf("%.140q is not a whole sha256, sha512, sha1 or md5 checksum", text)
}

var bsdLine = regexp.MustCompile(`^\w+ ?\((.+)\) ?= (\w+)$`)

// ReadChecksum finds a file's digest in a checksum file: a bare digest, lines of digest and name,
// or lines in the BSD style. A file named after the image may call it by another name, as
// openSUSE's name the build behind an alias.
func ReadChecksum(ctx context.Context, location, file string) (Checksum, error) {
	text, err := Fetch(ctx, location)
	if err != nil {
		return Checksum{}, err
	}
	var others []Checksum
	var other string
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		digest, name, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
		if m := bsdLine.FindStringSubmatch(line); m != nil {
			digest, name = m[2], m[1]
		}
		if sum, err := ParseChecksum(digest); err == nil {
			if path.Base(strings.TrimLeft(name, " *")) == file {
				return sum, nil
			}
			others, other = append(others, sum), name
		}
	}
	if len(others) == 1 && (other == "" || strings.HasPrefix(path.Base(location), file)) {
		return others[0], nil
	}
	return Checksum{}, fmt.Errorf("%s holds no checksum for %s", Redacted(location), file)
}

// IsURL tells an http or https address from a path.
func IsURL(location string) bool {
	u, err := url.Parse(location)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}

// Redacted is an address without its login and query, which may be secret.
func Redacted(location string) string {
	u, err := url.Parse(location)
	if err != nil || u.Host == "" {
		return location
	}
	u.User, u.RawQuery = nil, ""
	return u.String()
}

// Fetch reads a small file, such as a listing, a checksum file or a key, from an address or a path.
func Fetch(ctx context.Context, location string) ([]byte, error) {
	const most = 16 << 20
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	body, err := open(ctx, location)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", Redacted(location), err)
	}
	defer func() { _ = body.Close() }()
	text, err := io.ReadAll(io.LimitReader(body, most+1))
	if len(text) > most {
		err = errors.New("it is larger than 16 MiB")
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", Redacted(location), err)
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}

func open(ctx context.Context, location string) (io.ReadCloser, error) {
	if !IsURL(location) {
		return os.Open(strings.TrimPrefix(location, "file://"))
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // the outer error repeats the address, query and all
	}
	if reply.StatusCode != http.StatusOK {
		_ = reply.Body.Close()
		return nil, errors.New(reply.Status)
	}
	return reply.Body, nil
}
