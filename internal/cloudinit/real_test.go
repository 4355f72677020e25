//go:build e2e

package cloudinit

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// guestRoot is the tree of a Debian 13 guest. cloud-init runs inside it, as it needs Debian 13's Python.
type guestRoot string

func newGuestRoot(t *testing.T) guestRoot {
	t.Helper()
	root := t.TempDir()
	untar := exec.Command("tar", "-xf", filepath.Join(labtest.Images(t), "root.tar"), "-C", root, "--no-same-owner", "--no-same-permissions",
		"--exclude=./dev/*", "--exclude=./boot", "--exclude=./usr/lib/modules", "--exclude=./var/cache")
	if out, err := untar.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	guestRoot(root).write(t, "dev/null", nil)
	return guestRoot(root)
}

func (g guestRoot) write(t *testing.T, name string, text []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(string(g), name), text, 0o600); err != nil {
		t.Fatal(err)
	}
}

func (g guestRoot) run(args ...string) ([]byte, error) {
	args = append([]string{"/usr/sbin/chroot", string(g)}, args...)
	if os.Getuid() != 0 {
		args = append([]string{"unshare", "--map-root-user"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8"}
	return cmd.CombinedOutput()
}

func (g guestRoot) must(t *testing.T, args ...string) []byte {
	t.Helper()
	out, err := g.run(args...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", args, err, out)
	}
	return out
}

const everyValue = `fqdn: "{node}.example.com"
networks:
  - {subnet: 192.0.2.0/24, gateway: 192.0.2.1, subnet6: "2001:db8::/64", gateway6: "2001:db8::1", dns: [192.0.2.53], search: example.com}
  - {ipv6: slaac}
cloud_init:
  user: ops
  password: hunter2
  ssh_keys: [KEY]
  users: [{name: ci, groups: [adm], shell: /bin/sh, sudo: true, ssh_keys: [KEY]}, {name: root, ssh_keys: [KEY]}]
  packages: [htop, "no"]
  upgrade: true
  files: [{path: /a, content: "yes", permissions: "0600", owner: "ops:ops"}, {path: /b, template: "${ip}\n", append: true}]
  commands: ["a: b # c"]
  timezone: Europe/Berlin
  ntp: [192.0.2.123]
  hosts_file: true
`

func TestRealCloudInit(t *testing.T) {
	g := newGuestRoot(t)
	has(t, g.must(t, "cloud-init", "--version"), " 25.1")
	t.Run("accepts our files", g.acceptsOurFiles)
	t.Run("converts our network config", g.convertsNetworks)
	t.Run("reads both sides as they were meant", g.readsBothSides)
	t.Run("loses nothing in a merge", g.losesNothingInAMerge)
	t.Run("keeps each NIC option on each renderer", g.keepsEachOptionOnEachRenderer)
	t.Run("formats only blank disks", g.formatsOnlyBlankDisks)
}

func (g guestRoot) acceptsOurFiles(t *testing.T) {
	const theirs = "#cloud-config\nssh_pwauth: no\nruncmd: [[echo, a]]\nusers: [default]\n"
	seeds := map[string]spec.Seed{
		"bare":         render(t, Options{}, ""),
		"default-user": render(t, Options{}, "cloud_init: {password: hunter2, ssh_keys: [KEY], dns: [192.0.2.53]}"),
	}
	for _, distro := range []string{"debian", "alpine", "microos"} {
		recipe, err := templates.Lookup(distro)
		if err != nil {
			t.Fatal(err)
		}
		seeds[distro] = render(t, Options{Quirks: recipe.Quirks}, everyValue, "user_data", theirs)
	}
	for name, seed := range seeds {
		g.write(t, name, seed.UserData)
		has(t, g.must(t, "cloud-init", "schema", "-c", "/"+name), "Valid schema", "!eprecat")
	}
	const routed = "count: 1\nnetworks: [{address: 203.0.113.5/32, gateway: 198.51.100.1, metric: 5, model: e1000, mtu: 1400, routes: [{to: 10.0.0.0/8}]}, "
	alpine := Options{Quirks: spec.Quirks{ResolvConf: true}}
	for _, seed := range []spec.Seed{seeds["debian"], render(t, alpine, routed+"{dhcp: false}]"), render(t, Options{}, routed+"{ipv6: slaac, dns: [192.0.2.53]}]")} {
		g.write(t, "network", seed.NetworkConfig)
		has(t, g.must(t, "cloud-init", "schema", "-t", "network-config", "-c", "/network"), "Valid schema", "!eprecat")
	}

	g.write(t, "misspelt", []byte("#cloud-config\nruncmds: [a]\n"))
	if out, err := g.run("cloud-init", "schema", "-c", "/misspelt"); err == nil {
		t.Errorf("the schema check accepts anything: %s", out)
	}
}

func (g guestRoot) convertsNetworks(t *testing.T) {
	g.write(t, "network", render(t, Options{}, everyValue).NetworkConfig)
	for i, c := range []struct {
		renderer, distro string
		// Upstream writes no gateway for SUSE's sysconfig; SUSE's package adds that.
		gateways bool
	}{{"eni", "alpine", true}, {"netplan", "ubuntu", true}, {"sysconfig", "rhel", true}, {"sysconfig", "opensuse", false}, {"network-manager", "opensuse", true}} {
		out := fmt.Sprint("/out", i)
		g.must(t, "cloud-init", "devel", "net-convert", "-p", "/network", "-k", "yaml", "-d", out, "-D", c.distro, "-O", c.renderer)
		var written []byte
		files := os.DirFS(string(g) + out)
		err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				var text []byte
				text, err = fs.ReadFile(files, path)
				written = append(written, text...)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		wants := []string{"192.0.2.10", "2001:db8::a", "192.0.2.53", "example.com", "52:54:00:10:00:00", "eth1"}
		if c.gateways {
			wants = append(wants, "192.0.2.1\n", "2001:db8::1\n")
		}
		for _, want := range wants {
			if !strings.Contains(string(written), want) {
				t.Errorf("%s on %s lost %q:\n%s", c.renderer, c.distro, want, written)
			}
		}
	}
}

// mergeParts prints the cloud-config that cloud-init's own handlers make of /user-data.
const mergeParts = `
import json
import logging
from cloudinit import handlers, helpers, user_data
from cloudinit.handlers.cloud_config import CloudConfigPartHandler

logging.disable(logging.WARNING)
paths = helpers.Paths({})
handler = CloudConfigPartHandler(paths)
scripts: list[str] = []

def visit(_data: None, name: str, payload: str, headers: dict[str, str]) -> None:
    if headers["Content-Type"] == "text/cloud-config":
        handler.handle_part(None, headers["Content-Type"], name, payload, None, headers)
    elif headers["Content-Type"] == "text/x-shellscript":
        scripts.append(payload)

handlers.walk(user_data.UserDataProcessor(paths).process(open("/user-data").read()), visit, None)
print(json.dumps({**handler.cloud_buf, "scripts": scripts}))
`

func (g guestRoot) readsBothSides(t *testing.T) {
	const (
		config = "#cloud-config\nssh_pwauth: no\npackages: [theirs]\nwrite_files: [{path: /t, permissions: 0644, content: café}]\n"
		ours   = `cloud_init: {packages: ["no", "1.10"], files: [{path: /o, content: "yes"}]}`
		merged = `{"manage_etc_hosts":"localhost","packages":["theirs","no","1.10"],"scripts":[%s],"ssh_pwauth":false,"write_files":[{"content":"café","path":"/t","permissions":420},{"content":"yes","path":"/o"}]}`
	)
	multipart := "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/cloud-config\n\n" + config + "--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho é\n--b--\n"
	for theirs, scripts := range map[string]string{config: "", multipart: `"#!/bin/sh\necho é"`} {
		g.write(t, "user-data", render(t, Options{}, ours, "user_data", theirs).UserData)
		var tree any
		if out := g.must(t, "python3", "-c", mergeParts); json.Unmarshal(out, &tree) != nil {
			t.Fatalf("got %s", out)
		}
		if got, _ := json.Marshal(tree); string(got) != fmt.Sprintf(merged, scripts) {
			t.Errorf("got %s", got)
		}
	}
}
