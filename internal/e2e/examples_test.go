//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// describeVM is all that can be seen of a VM: its place, its configuration and its seed.
func describeVM(l *labtest.Lab, name string) string {
	vm := l.VM(name)
	text := fmt.Sprintf("id: %d\nhost: %s\npool: %s\n", vm.ID, vm.Host, vm.Pool)
	for _, part := range []map[string]string{vm.Config, l.Seed(vm)} {
		for _, key := range slices.Sorted(maps.Keys(part)) {
			text += key + ": " + part[key] + "\n"
		}
	}
	return text
}

// seededFile is a file that a VM's user-data writes.
func seededFile(t *testing.T, l *labtest.Lab, name, path string) string {
	t.Helper()
	var config struct {
		Files []struct{ Path, Content string } `yaml:"write_files"`
	}
	must(t, yaml.Unmarshal([]byte(l.Seed(l.VM(name))["user-data"]), &config))
	for _, f := range config.Files {
		if f.Path == path {
			return f.Content
		}
	}
	t.Fatalf("the seed of %s does not write %s", name, path)
	return ""
}

func rerunsUnchanged(t *testing.T, u *User, l *labtest.Lab, args ...string) {
	t.Helper()
	l.ForgetRequests()
	Expect(t, u.Run("ansible-playbook", args...), "changed=0")
	if writes := l.Writes(); len(writes) > 0 {
		t.Fatalf("the rerun wrote: %v", writes)
	}
}

func TestAlpineExampleWithTheTokenAloneAndWithSnippets(t *testing.T) {
	t.Parallel()
	l := labtest.Start(t, lab.Options{Hosts: 2})
	l.AddStorage("local-zfs", "zfspool", false, "images")
	u := Installed(t).Use(l.Info)
	u.Env = append(u.Env, "PROXMOX_URL="+strings.TrimSuffix(l.URL, "/api2/json")+"/api2/json")
	u.CopyExample("alpine-snippets")
	key := u.NewKey("id")
	u.Run("packer", "build", "-var", "import_only=true", "-var", "image="+labtest.TinyImage(t), "template.pkr.hcl")

	token := []string{"deploy.yml", "-e", "ssh_key=" + u.Dir + "/id.pub"}
	out := u.Run("ansible-playbook", token...)
	if !regexp.MustCompile(fmt.Sprintf(`alpine-1 is VM %d at \d+\.`, l.VM("alpine-1").ID)).MatchString(out) {
		t.Errorf("the id and the address are not in:\n%s", out)
	}
	wanted := []string{
		"host: pve1", "cpu: host", "memory: 2048", "scsihw: virtio-scsi-pci", "virtio0: local-zfs:base-", "iothread=1", "size=10G",
		"bridge=vmbr0", "tag=10", key, "Deployed with Drover", "rc-service qemu-guest-agent start", "type: dhcp4",
	}
	Expect(t, describeVM(l, "alpine-0"), wanted...)
	rerunsUnchanged(t, u, l, token...)

	sshd := u.StartSSHD()
	vars, err := json.Marshal(map[string]any{"hostname": "snip", "seed": "snippets", "hypervisor_ssh": map[string]any{
		"user": sshd.User, "port": sshd.Port, "private_key_file": sshd.KeyFile, "known_hosts": sshd.KnownHosts,
		"addresses": map[string]string{"pve1": "127.0.0.1"},
	}})
	must(t, err)
	snippets := append(token, "-e", string(vars))
	u.Run("ansible-playbook", snippets...)
	Expect(t, describeVM(l, "snip-1"), append(wanted, "cicustom: ")...)
	if l.VM("snip-0").Config["cicustom"] == l.VM("snip-1").Config["cicustom"] {
		t.Error("two VMs share their snippets")
	}
	rerunsUnchanged(t, u, l, snippets...)
}

// clusterOf gives the example's variables with these control-plane nodes and a number of workers.
func clusterOf(u *User, workers int, controls ...string) string {
	nodes := func(names []string) (text string) {
		for _, name := range names {
			text += fmt.Sprintf("%s = \"%[1]s.rke2.internal\"\n", name)
		}
		return text
	}
	names := make([]string, workers)
	for i := range names {
		names[i] = fmt.Sprint("worker", i)
	}
	vms := fmt.Sprintf("vms = {\ncontrolplane = { nodes = {\n%s} }\nworker = { nodes = {\n%s} }\n}\n", nodes(controls), nodes(names))
	return regexp.MustCompile(`(?ms)^vms = \{.*?^\}\n`).ReplaceAllLiteralString(u.Read("example.tfvars"), vms)
}

func TestRKE2ExampleFromPackerTo105NodesAndOn(t *testing.T) {
	t.Parallel()
	l := labtest.Start(t, lab.Options{Hosts: 3})
	u := Installed(t).Use(l.Info)
	u.CopyExample("rke2-microos")
	// HAProxy is only unpacked here, so its user and group do not exist.
	const haproxyTemplate = "templates/haproxy.cfg.tftpl"
	u.Write(haproxyTemplate, strings.NewReplacer("user haproxy", "uid 65534", "group haproxy", "gid 65534").Replace(u.Read(haproxyTemplate)))
	u.Write("my.pkrvars.hcl", u.Read("example.tfvars"))
	u.Run("packer", "build", "-var-file=my.pkrvars.hcl", "-var", "import_only=true", "-var", "image="+labtest.TinyImage(t), "template.pkr.hcl")

	if out := u.Run("ansible-playbook", "deploy.yml"); strings.Contains(out, "reboot slots") {
		t.Errorf("seven nodes have slots enough:\n%s", out)
	}
	rerunsUnchanged(t, u, l, "deploy.yml")
	for name, start := range map[string]string{"lb0": "17:00", "lb1": "18:00", "control0": "17:00", "control2": "19:00"} {
		Expect(t, seededFile(t, l, name, "/etc/rebootmgr/rebootmgr.conf"), "window-start="+start)
	}
	haproxy := seededFile(t, l, "lb0", "/etc/haproxy/haproxy.cfg")
	Expect(t, haproxy, "server control0 192.0.2.2:6443", "server control2 192.0.2.4:9345")
	u.Run("haproxy", "-c", "-f", u.Write("haproxy.cfg", haproxy))
	for _, name := range []string{"lb0", "lb1"} {
		keepalived := seededFile(t, l, name, "/etc/keepalived/keepalived.conf")
		u.Run("keepalived", "--config-test", "-f", u.Write("keepalived.conf", keepalived))
		if _, err := u.Try("keepalived", "--config-test", "-f", u.Write("broken.conf", strings.Replace(keepalived, "priority", "prio", 1))); err == nil {
			t.Error("keepalived accepts anything")
		}
	}
	Expect(t, seededFile(t, l, "worker1", "/etc/rancher/rke2/config.yaml"), "server: https://192.0.2.19:9345", "node-ip: 192.0.2.11")

	large := []string{"deploy.yml", "-e", "tfvars=" + u.Write("large.tfvars", clusterOf(u, 100, "control0", "control1", "control2"))}
	Expect(t, strings.Join(strings.Fields(u.Run("ansible-playbook", large...)), " "), "set worker has too few reboot slots")
	rerunsUnchanged(t, u, l, large...)
	var status apply.Result
	must(t, json.Unmarshal([]byte(u.Run("drover", "status", "cluster.hcl", "--var-file", "large.tfvars", "--json")), &status))
	held := map[string]bool{"192.0.2.1": true, "192.0.2.19": true}
	for _, n := range status.Nodes {
		if held[n.Addresses[0]] {
			t.Errorf("%s has %s, which is taken", n.Name, n.Addresses[0])
		}
		held[n.Addresses[0]] = true
	}
	if len(status.Nodes) != 105 || len(status.Plan) != 0 {
		t.Fatalf("the command line sees %d nodes and the plan %v", len(status.Nodes), status.Plan)
	}

	// The balancers' play runs on this machine, against a file and a systemctl of the test's own.
	systemctl := filepath.Join(u.Home, ".local/bin/systemctl")
	must(t, os.WriteFile(systemctl, []byte("#!/bin/sh\necho \"$@\" >>\"$HOME/systemctl.log\"\nprintf 'LoadState=loaded\\nActiveState=active\\n'\n"), 0o755))
	before := l.VMs()
	u.Write("large.tfvars", clusterOf(u, 101, "control0", "control2"))
	u.Run("ansible-playbook", append(large, "-e", `{"allow": {"remove": true}}`, "-e", "ansible_connection=local", "-e", "haproxy_cfg="+u.Dir+"/haproxy.cfg")...)
	if now := u.Read("haproxy.cfg"); now != regexp.MustCompile(`.*control1.*\n`).ReplaceAllString(haproxy, "") {
		t.Errorf("the balancers got:\n%s", now)
	}
	Expect(t, u.Read(u.Home+"/systemctl.log"), "reload haproxy")
	for _, vm := range before {
		if vm.Template || vm.Name == "control1" {
			continue
		}
		if now := l.VM(vm.Name); !maps.Equal(now.Config, vm.Config) || !now.StartedAt.Equal(vm.StartedAt) {
			t.Errorf("%s was touched", vm.Name)
		}
	}
	if l.VM("worker100"); len(l.VMs()) != len(before) {
		t.Errorf("%d VMs became %d", len(before), len(l.VMs()))
	}
	u.Run("drover", "plan", "cluster.hcl", "--var-file", "large.tfvars", "--detailed-exitcode")
	if u.Run("ansible-playbook", append(large, "-e", "state=absent")...); len(l.VMs()) != 3 {
		t.Errorf("%d VMs are left beside the template's three copies", len(l.VMs())-3)
	}
}

func TestWhatTheCommandLineMadeIsUnchangedUnderAnsible(t *testing.T) {
	t.Parallel()
	l := labtest.Start(t, lab.Options{Hosts: 2})
	l.AddTemplate(labtest.Template{Name: "base", Storage: "shared"})
	u := Installed(t).Use(l.Info)
	must(t, os.CopyFS(u.Dir+"/site", os.DirFS(Path("internal", "cli", "testdata"))))
	u.Run("drover", "apply", "site/site.hcl", "--var-file", "site/site.tfvars", "--yes")
	l.ForgetRequests()

	sshd := u.StartSSHD()
	u.Write("hosts", fmt.Sprintf("far ansible_host=127.0.0.1 ansible_port=%d ansible_user=%s ansible_ssh_private_key_file=%s ansible_ssh_common_args='-o UserKnownHostsFile=%s'\n",
		sshd.Port, sshd.User, sshd.KeyFile, sshd.KnownHosts))
	u.Write("nodes.yml", u.Run("drover", "inventory", "site/site.yml"))
	out := u.Play(`
- hosts: localhost:far
  gather_facts: false
  vars:
    site: "{{ lookup('file', 'site/site.yml') | from_yaml }}"
    login: {url: "{{ lookup('env', 'PROXMOX_URL') }}", token: "{{ lookup('env', 'PROXMOX_TOKEN') }}", ca_file: "{{ lookup('env', 'PROXMOX_CA_FILE') }}"}
  tasks:
    - drover.infra.nodesets: {name: "{{ site.name }}", defaults: "{{ site.defaults }}", sets: "{{ site.sets }}", proxmox: "{{ login }}"}
      register: inline
    - drover.infra.nodesets: {src: site/site.hcl, var_files: [site/site.tfvars], variables: {web: {count: "{{ 1 + 2 }}"}}, proxmox: "{{ login }}"}
      register: from_hcl
    - assert:
        that:
          - inline.plan == [] and from_hcl.plan == []
          - from_hcl.outputs.web == groups.web | map('extract', hostvars, 'ansible_host') | list
`, "-i", "hosts", "-i", "nodes.yml")
	if writes := l.Writes(); len(writes) > 0 || strings.Count(out, "ok=3    changed=0") != 2 {
		t.Fatalf("wrote %v:\n%s", writes, out)
	}
}
