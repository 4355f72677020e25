//go:build e2e

package vsphere_test

import (
	"encoding/json"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vspheretest"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// guestRoot is a Debian tree with real cloud-init, and stand-ins for the two programs that ask the hypervisor.
type guestRoot struct {
	t   *testing.T
	dir string
}

// reading is what testdata/datasource.py prints.
type reading struct {
	Datasource, ID, Hostname, User, Vendor string
	NICs                                   []struct{ MAC, Subnets string }
}

func newGuestRoot(t *testing.T) guestRoot {
	t.Helper()
	if err := exec.Command("unshare", "-rmnpf", "true").Run(); err != nil {
		labtest.Missing(t, "user namespaces")
	}
	g := guestRoot{t, t.TempDir()}
	g.run("tar", "-xf", filepath.Join(labtest.Images(t), "root.tar"), "-C", g.dir, "--no-same-owner", "--exclude=./dev/*", "--exclude=./boot", "--exclude=./usr/lib/modules")
	script, err := os.ReadFile("testdata/datasource.py")
	if err != nil {
		t.Fatal(err)
	}
	g.write("datasource.py", string(script))
	g.write("dev/null", "")
	g.write("sys/class/dmi/id/product_name", "VMware Virtual Platform\n")
	g.write("sys/class/net/.keep", "")
	g.write("run/systemd/.keep", "") // or ds-identify asks nothing of systemd-detect-virt
	g.write("usr/bin/systemd-detect-virt", "#!/bin/sh\ncase $* in *--container*) exit 1 ;; esac\necho vmware\n")
	g.write("usr/bin/vmware-rpctool", "#!/bin/sh\ncat \"/vmx/${1#info-get }\" 2>/dev/null || { printf 'No value found' >&2; exit 1; }\n")
	// OVF is put first, as in some images, so that a vApp environment left on a node would win.
	g.write("etc/cloud/cloud.cfg.d/99_test.cfg", "datasource_list: [ OVF, VMware, None ]\n")
	return g
}

func (g guestRoot) run(name string, args ...string) []byte {
	g.t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		g.t.Fatalf("%s: %v\n%s%s", name, err, out, &stderr)
	}
	return out
}

func (g guestRoot) write(name, text string) {
	g.t.Helper()
	path := filepath.Join(g.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		g.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		g.t.Fatal(err)
	}
}

// read shows the guest what ESXi would of the VM, and runs ds-identify and then the datasource that it names.
func (g guestRoot) read(vm vcenter.VM) (r reading) {
	g.t.Helper()
	g.run("rm", "-rf", g.dir+"/vmx", g.dir+"/run/cloud-init", g.dir+"/var/lib/cloud")
	for _, option := range vm.Config.ExtraConfig {
		if key := option.GetOptionValue().Key; strings.HasPrefix(key, "guestinfo.") {
			g.write("vmx/"+key, vm.Extra(key))
		}
	}
	if vApp := vm.Config.VAppConfig; vApp != nil && strings.Contains(fmt.Sprint(vApp.GetVmConfigInfo().OvfEnvironmentTransport), "com.vmware.guestInfo") {
		const namespace = "http://schemas.dmtf.org/ovf/environment/1"
		environment := fmt.Sprintf(`<?xml version="1.0" encoding="UTF-8"?><Environment xmlns=%q xmlns:oe=%[1]q><PropertySection>`, namespace)
		for key, value := range vspheretest.Properties(vm) {
			environment += fmt.Sprintf(`<Property oe:key="%s" oe:value="%s"/>`, key, html.EscapeString(value))
		}
		g.write("vmx/guestinfo.ovfEnv", environment+"</PropertySection></Environment>")
	}
	out := g.run("unshare", "-rmnpf", "sh", "-ec", `cd "$1"; mount --bind /dev/null dev/null; mount -t proc proc proc
		exec chroot . env -i PATH=/usr/bin:/usr/sbin sh -ec '/usr/lib/cloud-init/ds-identify --force; python3 /datasource.py'`, "sh", g.dir)
	if err := json.Unmarshal(out, &r); err != nil {
		g.t.Fatalf("%v in %s", err, out)
	}
	return r
}

func TestRealCloudInitReadsTheSeeds(t *testing.T) {
	t.Parallel()
	g, s := newGuestRoot(t), newSite(t, 1)
	s.AddTemplate("used", staleSeed)
	large := strings.Repeat("a line that packs well ", 5000)
	s.Apply(`{defaults: {template: used, cloud_init: {user: ops, commands: [echo héllo], dns: [192.0.2.53]}}}`, `
sets:
  all:
    nodes:
      plain: {cloud_init: {vendor_data: "#cloud-config\ntimezone: UTC\n"}}
      vapp: {vsphere: {seed: vapp}}
      large: {cloud_init: {files: [{path: /large, content: `+large+`}]}}
      large-vapp: {vsphere: {seed: vapp}, cloud_init: {files: [{path: /large, content: `+large+`}]}}
      own-network:
        cloud_init:
          network_config_template: |
            ---
            network:
              version: 2
              ethernets:
                eth0: {match: {macaddress: "${node.mac}"}, addresses: ["${node.cidr}"], gateway4: "${gw}", nameservers: {addresses: ["${dns}"]}}
`)
	for name, node := range s.Nodes() {
		r, want := g.read(s.VM(name)), "VMware"
		if strings.HasSuffix(name, "vapp") {
			want = "OVF"
		}
		same(t, name+"'s datasource", r.Datasource, want)
		same(t, name+"'s hostname", r.Hostname, name)
		has(t, r.ID, name+"-")
		has(t, r.User, "#cloud-config", "echo héllo", "name: ops")
		same(t, name+" has the large file", strings.Count(r.User, "packs") == 5000, strings.HasPrefix(name, "large"))
		same(t, name+" has vendor-data", r.Vendor != "", name == "plain")
		if len(r.NICs) != 1 {
			t.Fatalf("%s has the NICs %v", name, r.NICs)
		}
		same(t, name+"'s MAC", r.NICs[0].MAC, s.VM(name).NICs()[0].GetVirtualEthernetCard().MacAddress)
		has(t, r.NICs[0].Subnets, `"`+node.Addresses[0]+`"`, `"192.0.2.1"`, `"192.0.2.53"`)
	}
}
