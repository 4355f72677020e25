package builder

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hcldec"
	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/template/config"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// LXD is the builder `drover-lxd`.
type LXD struct {
	Open func(context.Context, spec.LXD) (backend.Factory, error)

	config   LXDConfig
	settings *settings
}

// lxdImages are the public images with cloud-init, by recipe.
var lxdImages = map[string]string{
	"alpine": "images:alpine/{release}/cloud", "debian": "images:debian/{release}/cloud", "ubuntu": "ubuntu:{release}",
	"leap": "images:opensuse/{release}/cloud", "tumbleweed": "images:opensuse/tumbleweed/cloud",
}

var imageFileForm = regexp.MustCompile(`^(file://|\.{0,2}/)|\.(tar|tgz|gz|xz|zst|bz2)$`)

// ConfigSpec describes the options to Packer.
func (b *LXD) ConfigSpec() hcldec.ObjectSpec { return b.config.FlatMapstructure().HCL2Spec() }

// Prepare checks the options, without a server.
func (b *LXD) Prepare(raws ...any) (generated, warnings []string, err error) {
	c := &b.config
	if err := config.Decode(c, &config.DecodeOpts{PluginType: BuilderID, Interpolate: true}, raws...); err != nil {
		return nil, nil, err
	}
	hide(c.LXD.ClientKey)
	faults := c.unhonoured()
	c.Comm.SSHUsername = "root"
	s := c.settings()
	s.faults.Join(faults...)
	if c.InstanceType != "" {
		s.choice("instance_type", &c.InstanceType, spec.LXDContainer, spec.LXDMachine)
	}
	s.match("compression", c.Compression, nameForm)
	if len(s.order.Hosts) > 1 {
		s.faults.Add("hosts", "a cluster shares its images, so one member builds for all", "name that one")
	}
	for _, key := range slices.Sorted(maps.Keys(c.Options)) {
		if spec.ManagedOnLXD(key) || strings.HasPrefix(key, "security.protection.") {
			s.faults.Add("options."+key, "the builder manages this option", "remove it")
		}
	}
	s.order.LXD = backend.LXDOrder{Type: c.InstanceType, Compression: c.Compression, Profiles: c.Profiles, Options: c.Options}
	b.settings = s
	return slices.Sorted(maps.Keys(generatedData(backend.Build{}, ""))), nil, s.faults.Err()
}

// unhonoured refuses the shared options that mean nothing here, and clears them so that each is refused once.
func (c *LXDConfig) unhonoured() (faults spec.Faults) {
	refuse := func(field string, value *string, why string) {
		if *value != "" {
			faults.Add(field, why, "remove it")
		}
		*value = ""
	}
	refuse("firmware", &c.Firmware, "an LXD image records no firmware")
	refuse("cpu_type", &c.CPUType, "an LXD image records no CPU type")
	refuse("arch", &c.Arch, "the server picks the image of its own architecture")
	refuse("mirror", &c.Mirror, "LXD's images come from remotes, which `image` can name")
	refuse("download", &c.Download, "the server downloads from remotes, and Packer from URLs")
	if !strings.EqualFold(c.Comm.Type, "none") {
		refuse("communicator", &c.Comm.Type, `provisioners run through LXD's API, and the only other choice is "none"`)
	}
	for field, value := range reflect.ValueOf(&c.Comm.SSH).Elem().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("mapstructure"), ","); name != "" && !value.IsZero() {
			faults.Add(name, "this builder uses no SSH", "remove it")
			value.SetZero()
		}
	}
	return faults
}

// settings settles the source. Unless `image` is a file or a URL, it is an image that the server has or can fetch.
func (c *LXDConfig) settings() *settings {
	info, err := os.Stat(c.Image)
	if c.SourceTemplate != "" || templates.IsURL(c.Image) || imageFileForm.MatchString(c.Image) || err == nil && info.Mode().IsRegular() {
		return newSettings(&c.Config)
	}
	// The shared checks know files and templates, and this is most like a template.
	image, checksum := c.Image, c.ImageChecksum
	c.SourceTemplate, c.Image, c.ImageChecksum = "-", "", ""
	s := newSettings(&c.Config)
	c.SourceTemplate, s.order.Template, s.order.Volume = "", "", image
	if checksum != "" && !strings.EqualFold(checksum, "none") {
		s.faults.Add("image_checksum", "has no effect on an image that is not a file", "remove it, and pin the image by its fingerprint")
	}
	switch {
	case c.Distro == "" && c.Recipe == "" && (s.boots() || image == ""):
		s.faults.Add("distro", "is missing", "use one of "+strings.Join(templates.Names(), ", ")+", or give a recipe")
	case image != "" || s.recipe == nil:
	case lxdImages[s.recipe.Name] == "":
		s.faults.Add("image", "no public LXD image of "+s.recipe.Name+" is known", "name an image that has cloud-init")
	default:
		c.Release, err = s.recipe.Release(c.Release)
		s.note("release", err)
		s.order.Volume = strings.ReplaceAll(lxdImages[s.recipe.Name], "{release}", c.Release)
	}
	return s
}

// openArchive opens an image as it is, since its digest is its name on the server.
func openArchive(_ context.Context, name string, _ packersdk.Ui) (*disk, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	d := &disk{file: file}
	head, err := d.head()
	if err == nil && bytes.HasPrefix(head, []byte("QFI\xfb")) {
		err = errors.New("it is a bare disk; give a unified LXD image, or import it with `lxc image import` and name its alias")
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// Run builds the image.
func (b *LXD) Run(ctx context.Context, ui packersdk.Ui, hook packersdk.Hook) (packersdk.Artifact, error) {
	c := b.config.LXD
	connection := spec.LXD{
		Remote: c.Remote, Socket: c.Socket, URL: c.URL, Project: c.Project, ConfigDir: c.ConfigDir,
		ClientCertFile: c.ClientCertFile, ClientCert: c.ClientCert, ClientKeyFile: c.ClientKeyFile, ClientKey: spec.Secret(c.ClientKey),
		CAFile: c.CAFile, CACert: c.CACert, Fingerprint: c.Fingerprint, Insecure: c.Insecure,
	}
	return build(ctx, b.settings, platform{
		open:        func(ctx context.Context) (backend.Factory, error) { return b.Open(ctx, connection) },
		logIn:       func(g *guest, now context.Context) (packersdk.Communicator, error) { return g.enter(now, ctx) },
		datasources: []string{"NoCloud", "LXD", "None"},
		diskless:    true,
	}, ui, hook)
}
