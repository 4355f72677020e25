package templates

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"path"
	"regexp"
	"strings"
)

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
	return findChecksum(text, location, file)
}

func findChecksum(text []byte, location, file string) (Checksum, error) {
	var others []Checksum
	var other string
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		line = strings.TrimSpace(line)
		digest, name, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
		if m := bsdLine.FindStringSubmatch(line); m != nil {
			digest, name = m[2], m[1]
		}
		sum, err := ParseChecksum(digest)
		if err != nil {
			continue
		}
		if path.Base(strings.TrimLeft(name, " *")) == file {
			return sum, nil
		}
		others = append(others, sum)
		other = name
	}
	if len(others) == 1 && (other == "" || strings.HasPrefix(path.Base(location), file)) {
		return others[0], nil
	}
	return Checksum{}, fmt.Errorf("%s holds no checksum for %s", Redacted(location), file)
}
