//go:build e2e

package templates

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// tree is a root file system that stages run in, as root of namespaces with no network. It has
// this machine's programs, read-only, and an /etc and a /var of its own.
type tree struct {
	t      *testing.T
	root   string
	recipe *Recipe
	job    Job
	// path is searched after /doubles.
	path string
}

const enter = `set -e
mount --bind "$0" "$0"
cd "$0"
mount --bind -o ro /usr usr
for device in null zero random urandom; do : >dev/$device; mount --bind /dev/$device dev/$device; done
mount -t proc proc proc
exec chroot . /usr/bin/env -i HOME=/root PATH="$1" /bin/sh -c '[ ! -f /boot.sh ] || . /boot.sh; exec sh -s'`

func need(t *testing.T, command ...string) {
	t.Helper()
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%s: %v: %s", command, err, out)
	} else if err != nil {
		t.Skipf("this test needs %s to work: %v: %s", command, err, out)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTree(t *testing.T, distro string) *tree {
	need(t, "unshare", "-rmnpf", "true")
	recipe, err := Lookup(distro)
	must(t, err)
	g := &tree{t: t, root: t.TempDir(), recipe: recipe, path: "/usr/bin:/usr/sbin",
		job: Job{User: "drover-build", Hostname: "drover-build", Agent: "qemu", Datasources: []string{"NoCloud", "None"}}}
	for _, folder := range strings.Fields("usr dev proc tmp run opt root etc/cloud/cloud.cfg.d etc/profile.d var/log var/tmp") {
		must(t, os.MkdirAll(g.at(folder), 0o755))
	}
	for _, folder := range []string{"bin", "sbin", "lib", "lib64"} {
		must(t, os.Symlink("usr/"+folder, g.at(folder)))
	}
	must(t, os.Symlink("/proc/self/fd", g.at("dev/fd")))
	g.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
	g.write("/etc/group", "root:x:0:\n")
	g.write("/etc/hosts", "127.0.0.1 localhost\n")
	// These would act on this machine, or need an init system.
	for _, program := range strings.Fields("systemctl journalctl rc-service rc-update cloud-init fstrim sync reboot") {
		g.double(program, "")
	}
	awk, err := filepath.EvalSymlinks("/usr/bin/awk")
	must(t, err)
	g.write("/doubles/awk", "#!/bin/sh\nexec "+awk+` "$@"`)
	return g
}

// busybox leaves the tree with BusyBox's shell and tools, as on Alpine.
func (g *tree) busybox() {
	need(g.t, "busybox", "true")
	g.run("rm /doubles/awk; mkdir /busybox; /usr/bin/busybox --install -s /busybox")
	g.path = "/busybox"
}

func (g *tree) at(name string) string { return filepath.Join(g.root, name) }

func (g *tree) write(name, text string) {
	g.t.Helper()
	must(g.t, os.MkdirAll(filepath.Dir(g.at(name)), 0o755))
	must(g.t, os.WriteFile(g.at(name), []byte(text), 0o755))
}

// read gives "" for a missing file.
func (g *tree) read(name string) string {
	g.t.Helper()
	text, err := os.ReadFile(g.at(name))
	if !errors.Is(err, fs.ErrNotExist) {
		must(g.t, err)
	}
	return string(text)
}

// double stands in for a program: it adds its command line to /calls, then runs body.
func (g *tree) double(program, body string) {
	g.write("/doubles/"+program, "#!/bin/sh\necho "+program+" \"$*\" >>/calls\n"+body)
}

func (g *tree) try(script string) (string, error) {
	cmd := exec.CommandContext(g.t.Context(), "unshare", "-rmnpf", "--kill-child", "sh", "-c", enter, g.root, "/doubles:"+g.path+":/opt/bin")
	cmd.Stdin = strings.NewReader(script)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (g *tree) run(script string) string {
	g.t.Helper()
	out, err := g.try(script)
	if err != nil {
		g.t.Fatalf("%v\n%s", err, out)
	}
	return out
}

func (g *tree) stage(s Stage) string {
	g.t.Helper()
	return g.run(g.recipe.Script(s, g.job))
}

// fails runs a stage that must fail with these words.
func (g *tree) fails(s Stage, words string) {
	g.t.Helper()
	if out, err := g.try(g.recipe.Script(s, g.job)); err == nil || !strings.Contains(out, words) {
		g.t.Errorf("the %s stage gave %v, want a failure with %q:\n%s", s, err, words, out)
	}
}

// holds checks that the texts are in a file, in this order.
func (g *tree) holds(name string, texts ...string) {
	g.t.Helper()
	rest, found := g.read(name), false
	for _, text := range texts {
		if _, rest, found = strings.Cut(rest, text); !found {
			g.t.Fatalf("%s lacks %q in its place:\n%s", name, text, g.read(name))
		}
	}
}
