package mark

import (
	"fmt"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Template is the mark of one copy of a build.
type Template struct {
	V int `json:"v"`
	// ID is the VM's own id. A VM whose mark names another is a copy made by hand.
	ID string `json:"id"`
	// Name is what deployments refer to, and Build tells its versions apart.
	Name  string    `json:"name"`
	Build string    `json:"build"`
	Time  time.Time `json:"time"`
	// Ready is written once every copy exists and the build is verified. On any one copy, it
	// promotes them all.
	Ready   bool        `json:"ready,omitempty"`
	Distro  string      `json:"distro,omitempty"`
	Release string      `json:"release,omitempty"`
	Quirks  spec.Quirks `json:"quirks,omitzero"`
	// Packages lists what the build installed.
	Packages []string `json:"packages,omitempty"`
	// Source is the image or template that the build started from, and SourceDigest its checksum.
	Source       string `json:"source,omitempty"`
	SourceDigest string `json:"source_digest,omitempty"`
	// Recipe is a digest of the recipe, and Inputs one of everything that skip_unchanged can see.
	Recipe string `json:"recipe,omitempty"`
	Inputs string `json:"inputs,omitempty"`
	// Image is the file on the platform that holds the source, for later builds to reuse.
	Image    string `json:"image,omitempty"`
	Verified bool   `json:"verified,omitempty"`
	// Alive is renewed while the build runs, so that others can tell it from one that was killed.
	Alive time.Time `json:"alive,omitzero"`
}

// Describe is notes with this mark in place of any that they held.
func (m Template) Describe(notes string) string {
	m.V = Version
	return describe(notes, line(templatePrefix, m))
}

// ReadTemplate finds the template mark in a description. With no mark it returns nil and no error.
func ReadTemplate(description string) (*Template, error) {
	body, found, err := find(description, templatePrefix)
	if !found || err != nil {
		return nil, err
	}
	m := &Template{}
	if err := decode(body, m); err != nil {
		return nil, err
	}
	if m.ID == "" || m.Name == "" || m.Build == "" {
		return nil, fmt.Errorf("%w: it lacks its id, name or build", ErrDamaged)
	}
	return m, nil
}
