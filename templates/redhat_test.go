//go:build e2e

package templates

import (
	"strings"
	"testing"
)

// signPackages signs what rpmRepositories has built, as dnf checks packages and not the index.
const signPackages = `
for repository in /srv/mirror/oss /srv/extra; do
	rpmsign --quiet --define '_gpg_name repository@example.com' --define '__gpg /usr/bin/gpg' --addsign $repository/noarch/*.rpm >/dev/null
	createrepo_c --quiet $repository
done
`

// vendorRepositories are shaped as the vendors' own files are.
var vendorRepositories = map[string]string{
	"rocky":     "mirrorlist=https://mirrors.rockylinux.org/mirrorlist?repo=BaseOS\n#baseurl=http://dl.rockylinux.org/$contentdir/oss/\n",
	"almalinux": "mirrorlist=https://mirrors.almalinux.org/mirrorlist/baseos\n# baseurl=https://repo.almalinux.org/almalinux/oss/\n",
}

func TestTheRedHatFamilyInstallsUnderRealDNF(t *testing.T) {
	for _, program := range []string{"dnf", "rpmbuild", "rpmsign", "createrepo_c", "gpg"} {
		need(t, program, "--version")
	}
	for distro, source := range vendorRepositories {
		t.Run(distro, func(t *testing.T) {
			t.Parallel()
			g := newTree(t, distro)
			g.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
			g.write("/etc/dnf/dnf.conf", "[main]\ngpgcheck=1\nplugins=0\nmodule_platform_id=platform:el9\n")
			g.write("/etc/dnf/vars/releasever", "9")
			g.write("/etc/yum.repos.d/distro.repo", "[baseos]\nname=BaseOS\n"+source+"gpgkey=file:///distro.asc\n")
			g.run(rpmRepositories + signPackages + "cp /key.asc /distro.asc")
			g.job.Mirror, g.job.Packages = "file:///srv/mirror", []string{"hello"}

			g.job.Repositories = []Repository{{Name: "extra", URL: "file:///srv/extra"}}
			g.fails(Packages, "you do not have any GPG public keys installed")
			g.job.Repositories[0].Key = []byte(g.read("/key.asc"))
			g.job.Upgrade, g.job.Proxy = true, "http://127.0.0.1:3128"
			g.job.Packages = []string{"hello", "base >= 2", "hello-1", "hel*"}
			g.stage(Packages)
			if id := g.stage(Reboot); id != "" {
				t.Errorf("it reboots: %s", id)
			}
			g.stage(Configure)
			g.runs(allInstalled)
			g.holds("/etc/dnf/dnf.conf", "[main]\nproxy=http://127.0.0.1:3128\ngpgcheck=1")

			g.job.Packages, g.job.Upgrade = []string{"absent"}, false
			g.fails(Packages, "Unable to find a match: absent")
			g.fails(Configure, "the package absent is not there")
		})
	}
}

func TestTheRedHatFamilysAgentMayReadFilesAndNoMore(t *testing.T) {
	t.Parallel()
	const reads = "guest-file-close,guest-file-seek,guest-file-read,guest-file-open,"
	for before, after := range map[string]string{
		`FILTER_RPC_ARGS="--allow-rpcs=guest-sync,guest-ping"`:                                         `FILTER_RPC_ARGS="--allow-rpcs=` + reads + `guest-sync,guest-ping"`,
		`BLOCK_RPCS=guest-file-open,guest-file-close,guest-file-read,guest-file-write,guest-file-seek`: `BLOCK_RPCS=guest-file-write`,
		`# FILTER_RPC_ARGS="--block-rpcs=guest-file-open"`:                                             `# FILTER_RPC_ARGS="--block-rpcs=guest-file-open"`,
	} {
		g := newTree(t, "rocky")
		g.write("/etc/sysconfig/qemu-ga", before+"\n")
		g.stage(Configure)
		g.stage(Configure) // as a build on top of this one does
		if got := strings.TrimSpace(g.read("/etc/sysconfig/qemu-ga")); got != after {
			t.Errorf("got %s, want %s", got, after)
		}
		g.holds("/calls", "systemctl restart qemu-guest-agent")
	}
}
