package builder

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/template/interpolate"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// maxDescribed bounds the notes and the package list, which share 8 KiB with the rest of the mark.
const maxDescribed = 6000

// form is the shape that a text must have.
type form struct {
	*regexp.Regexp
	remedy string
}

var (
	nameForm    = form{regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`), "use up to 63 letters, digits, '-', '_' and '.'"}
	pathForm    = form{regexp.MustCompile(`^[\w.][\w./-]*$`), "use letters, digits, '-', '_', '.' and '/'"}
	tagForm     = form{regexp.MustCompile(`^\w[\w+.-]*$`), "use letters, digits, '_', '+', '.' and '-'"}
	userForm    = form{regexp.MustCompile(`^[A-Za-z_][\w.-]{0,31}$`), "use up to 32 letters, digits, '_', '.' and '-'"}
	fileForm    = form{regexp.MustCompile(`^\w[\w@+.-]*$`), "give a plain file name"}
	hostForm    = form{regexp.MustCompile(`^[\w.:-]+$`), "give one host name or address"}
	packageForm = form{regexp.MustCompile(`^[\w/][!-~]*$`), "give one package an item, and no options"}
	// These reach sed commands and configuration files in the guest.
	siteForm = form{regexp.MustCompile(`^https?://[\w.~:/@%+=\[\]-]+$`), "write an http or https URL, and percent-encode any other character"}
	repoForm = form{regexp.MustCompile(`^(@\w+ )?[\w/][!-~]*$`), "write a URL without spaces"}

	volumeForm = regexp.MustCompile(`^[A-Za-z][\w.-]+:import/[^/]+$`)
)

// settings is a Config, checked and with its defaults. Making one needs no server.
type settings struct {
	*Config
	// recipe is nil until it is known, if it comes from the source template.
	recipe  *templates.Recipe
	order   backend.Order
	address netip.Prefix
	faults  spec.Faults
}

func (s *settings) match(field, value string, f form) {
	if value != "" && !f.MatchString(value) {
		s.faults.Add(field, fmt.Sprintf("%.80q will not do", templates.Redacted(value)), f.remedy)
	}
}

func (s *settings) matchAll(field string, values []string, f form) {
	for i, value := range values {
		s.match(fmt.Sprintf("%s[%d]", field, i), cmp.Or(value, " "), f)
	}
}

// choice checks an option with a few values, of which the first is the default.
func (s *settings) choice(field string, value *string, known ...string) {
	if *value = cmp.Or(strings.ToLower(strings.TrimSpace(*value)), known[0]); !slices.Contains(known, *value) {
		s.faults.Add(field, fmt.Sprintf("%q is unknown", *value), "use one of "+strings.Join(known, ", "))
	}
}

func (s *settings) within(field string, value, least, most int) {
	if value != 0 && (value < least || value > most) {
		s.faults.Add(field, fmt.Sprintf("%d is out of range", value), fmt.Sprintf("use %d to %d", least, most))
	}
}

func (s *settings) note(field string, err error) {
	if err != nil {
		s.faults.Add(field, err.Error(), "")
	}
}

// refuse faults each of the given options that is set, as it would have no effect.
func (s *settings) refuse(why string, set map[string]bool) {
	var fields []string
	for field, is := range set {
		if is {
			fields = append(fields, field)
		}
	}
	slices.Sort(fields)
	for _, field := range fields {
		s.faults.Add(field, "has no effect "+why, "remove one of the two")
	}
}

func (s *settings) boots() bool    { return s.Comm.Type != "none" }
func (s *settings) verifies() bool { return s.boots() && !spec.Off(s.Verify) }

func newSettings(c *Config) *settings {
	s := &settings{Config: c}
	if c.Name == "" {
		s.faults.Add("name", "is missing", "give the name that deployments will refer to")
	}
	s.match("name", c.Name, nameForm)
	s.within("keep", c.Keep, 1, 10000)
	c.BootTimeout, c.StepTimeout = cmp.Or(c.BootTimeout, 10*time.Minute), cmp.Or(c.StepTimeout, time.Hour)
	s.checkCommunicator()
	s.checkSource()
	s.checkPackages()
	s.checkHardware()
	s.checkNetwork()
	for _, location := range []string{c.Image, c.Mirror, c.PackageMirror, c.PackageProxy} {
		hideLogin(location)
	}
	return s
}

func hideLogin(location string) {
	if u, err := url.Parse(location); err == nil && strings.Contains(u.User.String(), ":") {
		hide(u.User.String())
	}
}

func (s *settings) checkCommunicator() {
	s.choice("communicator", &s.Comm.Type, "ssh", "none")
	if !s.boots() {
		s.refuse(`with communicator = "none", which boots nothing`, map[string]bool{
			"packages": len(s.Packages) > 0, "upgrade": s.Upgrade, "repository": len(s.Repositories) > 0, "verify": spec.On(s.Verify),
			"package_mirror": s.PackageMirror != "", "package_proxy": s.PackageProxy != "", "build_address": s.BuildAddress != "", "build_vlan": s.BuildVLAN != 0,
		})
		return
	}
	s.Comm.SSHUsername = cmp.Or(s.Comm.SSHUsername, "drover-build")
	s.Comm.SSHTimeout = cmp.Or(s.Comm.SSHTimeout, s.BootTimeout)
	// Alpine's sshd comes without scp.
	s.Comm.SSHFileTransferMethod = cmp.Or(s.Comm.SSHFileTransferMethod, "sftp")
	s.match("ssh_username", s.Comm.SSHUsername, userForm)
	for _, err := range s.Comm.Prepare(&interpolate.Context{}) {
		s.note("", err)
	}
}

func (s *settings) checkSource() {
	var err error
	switch {
	case s.Recipe != "":
		s.refuse("beside recipe, which can extend a distro", map[string]bool{"distro": s.Distro != ""})
		s.recipe, err = templates.Load(s.Recipe)
		s.note("recipe", err)
	case s.Distro != "":
		s.recipe, err = templates.Lookup(s.Distro)
		s.note("distro", err)
	case s.SourceTemplate == "" && (s.boots() || s.Image == ""):
		s.faults.Add("distro", "is missing", "use one of "+strings.Join(templates.Names(), ", ")+", or give a recipe")
	}
	if s.SourceTemplate != "" {
		s.refuse("beside source_template", map[string]bool{"image": s.Image != "", "image_checksum": s.ImageChecksum != "",
			"mirror": s.Mirror != "", "download": s.Download != "", "firmware": s.Firmware != "", "arch": s.Arch != ""})
		return
	}
	s.Arch = cmp.Or(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[strings.ToLower(s.Arch)], s.Arch)
	if s.choice("arch", &s.Arch, "x86_64", "aarch64"); s.Arch == "aarch64" {
		s.choice("firmware", &s.Firmware, "uefi")
	} else {
		s.choice("firmware", &s.Firmware, "bios", "uefi")
	}
	s.choice("download", &s.Download, "packer", "platform")
	s.match("mirror", s.Mirror, siteForm)
	s.ImageChecksum = strings.TrimSpace(s.ImageChecksum)
	if _, isFile := checksumFile(s.ImageChecksum); !isFile && !s.unchecked() && s.ImageChecksum != "" {
		_, err := templates.ParseChecksum(s.ImageChecksum)
		s.note("image_checksum", err)
	}
	if s.Image != "" {
		s.checkImage()
	} else if s.recipe != nil {
		if s.Release, err = s.recipe.Release(s.Release); err == nil {
			_, err = s.recipe.Entry(s.flavour())
		}
		s.note("release", err)
	}
}

func (s *settings) checkImage() {
	s.refuse("beside image", map[string]bool{"mirror": s.Mirror != "", "download": s.Download == "platform" && !templates.IsURL(s.Image)})
	switch {
	case templates.IsURL(s.Image):
		if s.ImageChecksum == "" {
			s.faults.Add("image_checksum", "is missing", `give sha256:HEX, file:URL or "none"`)
		}
	case volumeForm.MatchString(s.Image):
		s.order.Volume = s.Image
		s.refuse("on a file that is on the platform already", map[string]bool{"image_checksum": s.ImageChecksum != "" && !s.unchecked()})
	default:
		s.Image = strings.TrimPrefix(s.Image, "file://")
		if info, err := os.Stat(s.Image); err != nil || !info.Mode().IsRegular() {
			s.faults.Add("image", "there is no file "+templates.Redacted(s.Image), "give an http or https URL, or a path from where Packer runs")
		}
	}
}

func (s *settings) unchecked() bool { return strings.EqualFold(s.ImageChecksum, "none") }

func (s *settings) flavour() templates.Flavour {
	return templates.Flavour{Release: s.Release, Arch: s.Arch, Firmware: s.Firmware}
}

// checksumFile is the location in an image_checksum that names a file.
func checksumFile(value string) (location string, ok bool) {
	if strings.HasPrefix(value, "file://") || templates.IsURL(value) {
		return value, true
	}
	return strings.CutPrefix(value, "file:")
}

func (s *settings) checkPackages() {
	s.matchAll("packages", s.Packages, packageForm)
	s.match("package_mirror", s.PackageMirror, siteForm)
	s.match("package_proxy", s.PackageProxy, siteForm)
	s.matchAll("no_proxy", s.NoProxy, hostForm)
	for i, repo := range s.Repositories {
		at := fmt.Sprintf("repository[%d].", i)
		s.match(at+"name", cmp.Or(repo.Name, " "), nameForm)
		s.match(at+"url", cmp.Or(repo.URL, " "), repoForm)
		s.match(at+"key_name", repo.KeyName, fileForm)
		s.match(at+"suite", repo.Suite, pathForm)
		s.matchAll(at+"components", repo.Components, pathForm)
		if slices.ContainsFunc(s.Repositories[:i], func(r Repository) bool { return r.Name == repo.Name }) {
			s.faults.Add(at+"name", repo.Name+" is there twice", "give each repository its own name")
		}
		hideLogin(repo.URL)
	}
	if n := len(s.Notes) + len(strings.Join(s.Packages, `","`)); n > maxDescribed {
		s.faults.Add("packages", fmt.Sprintf("with notes it takes %d bytes, and a template can record %d", n, maxDescribed), "shorten the notes, or install some packages with a provisioner")
	}
}

func (s *settings) checkHardware() {
	var memory spec.MiB
	var disk spec.GiB
	if s.Memory != "" {
		s.note("memory", memory.UnmarshalText([]byte(s.Memory)))
	}
	if s.Disk != "" {
		s.note("disk", disk.UnmarshalText([]byte(s.Disk)))
	}
	s.within("cores", s.Cores, 1, 1024)
	s.match("storage", s.Storage, nameForm)
	s.match("bridge", s.Bridge, nameForm)
	s.match("cpu_type", s.CPUType, nameForm)
	s.matchAll("hosts", s.Hosts, nameForm)
	s.matchAll("tags", s.Tags, tagForm)
	o := &s.order
	for _, host := range s.Hosts {
		if !slices.Contains(o.Hosts, host) {
			o.Hosts = append(o.Hosts, host)
		}
	}
	o.Template, o.Boots, o.Downloads = s.SourceTemplate, s.boots(), s.Download == "platform"
	o.Storage, o.Cores, o.Memory, o.Disk = s.Storage, s.Cores, int64(memory), int64(disk)
	o.Firmware, o.CPU, o.Bridge, o.VLAN, o.Notes, o.Tags = s.Firmware, s.CPUType, s.Bridge, s.BuildVLAN, s.Notes, s.Tags
}

func (s *settings) checkNetwork() {
	s.within("build_vlan", s.BuildVLAN, 1, 4094)
	for i, server := range s.BuildDNS {
		if _, err := netip.ParseAddr(server); err != nil {
			s.faults.Add(fmt.Sprintf("build_dns[%d]", i), fmt.Sprintf("%q is not an address", server), "write one such as 192.0.2.1")
		}
	}
	var err error
	if s.address, err = netip.ParsePrefix(s.BuildAddress); err != nil && s.BuildAddress != "" {
		s.faults.Add("build_address", fmt.Sprintf("%q is not an address with its prefix length", s.BuildAddress), "write one such as 192.0.2.9/24")
	}
	if gateway, err := netip.ParseAddr(s.BuildGateway); s.BuildGateway != "" && (err != nil || !s.address.Contains(gateway) && !gateway.IsLinkLocalUnicast()) {
		s.faults.Add("build_gateway", fmt.Sprintf("%q is not an address in the subnet of build_address", s.BuildGateway), "correct one of the two")
	}
}

// hide keeps secrets out of Packer's output. It passes over empty ones.
var hide = packersdk.LogSecretFilter.Set
