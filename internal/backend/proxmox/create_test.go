package proxmox_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const oneNode = `sets: {web: {count: 1}}`

const everyOption = `
sets:
  web:
    count: 2
    sockets: 2
    cores: 3
    cpu_type: host
    memory: 2GiB
    balloon: 1024
    disk: 12
    boot_disk: {iothread: true, discard: true, ssd: true}
    disks: [{name: data, size: 5, bus: virtio, storage: shared, iothread: true}, {name: logs, size: 1536MiB}]
    networks:
      - {model: e1000, vlan: 20, firewall: true}
      - {bridge: vmbr0, mtu: 1400, subnet: "2001:db8::/64", offset: 16}
    secure_boot: true
    tpm: true
    machine: q35
    tags: [Web, prod]
    notes: Serves the shop.
    on_boot: true
    proxmox: {pool: shop, ha: true, anti_affinity: true, scsi_controller: virtio-scsi-single, vmid_start: 210, options: {cpuunits: 200, tablet: no}}
`

func TestOneRunConvergesEveryOption(t *testing.T) {
	t.Parallel()
	for _, created := range []string{"with them", "without them"} {
		t.Run(created, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, lab.Options{Hosts: 2})
			s.lab.Do("POST", "/pools", labtest.Params{"poolid": "shop"})
			if created == "without them" {
				s.Apply(`sets: {web: {count: 2, proxmox: {vmid_start: 210}}}`)
			}
			nodes := contract.ByName(s.Apply(everyOption, `defaults: {update: {restart: true}}`))
			s.has("web-0", map[string]string{
				"sockets": "2", "cores": "3", "cpu": "host", "memory": "2048", "balloon": "1024", "bios": "ovmf", "machine": "q35",
				"scsi0": ".*discard=on.*iothread=1.*size=12G.*ssd=1.*", "virtio0": "shared:.*iothread=1.*serial=data.*size=5G.*", "scsi1": ".*serial=logs.*size=1536M.*",
				"net0": "e1000=.*firewall=1.*tag=20.*", "net1": "virtio=.*mtu=1400.*", "efidisk0": ".*pre-enrolled-keys=1.*", "tpmstate0": ".*v2.0.*",
				"tags": "prod;web", "description": "Serves the shop.\n\n<!-- drover-node .*", "onboot": "1", "cpuunits": "200", "tablet": "0",
			})
			if vm := s.lab.VM("web-0"); vm.ID != 210 || vm.Pool != "shop" || !vm.Running || vm.Host == s.lab.VM("web-1").Host {
				t.Errorf("got %+v", vm)
			}
			if rules := fmt.Sprint(s.lab.Do("GET", "/cluster/ha/rules", nil)); !strings.Contains(rules, "vm:210,vm:211") || !strings.Contains(rules, "negative") {
				t.Errorf("the HA rules are %s", rules)
			}
			if got := nodes["web-1"].Addresses; created == "with them" && !slices.Equal(got, []string{"192.0.2.11", "2001:db8::11"}) {
				t.Errorf("web-1 has %v", got)
			}
			s.noOrphans()
			s.Apply(absent)
			if left := fmt.Sprint(s.lab.Do("GET", "/cluster/ha/rules", nil), s.lab.Do("GET", "/cluster/ha/resources", nil)); left != "[] []" {
				t.Errorf("HA still has %s", left)
			}
		})
	}
}

func TestRerunOnlyReads(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	s.Apply(oneNode, `defaults: {cores: 2, memory: 1024, cpu_type: host, tags: [b, a], cloud_init: {user: ops, password: plain text}}`)
	// Proxmox keeps these spellings as they were sent.
	mac := strings.ToLower(s.Nodes()["web-0"].MACs[0])
	s.byHand("web-0", "POST", "/status/stop", nil)
	s.byHand("web-0", "PUT", "/config", labtest.Params{"memory": "current=1024", "cpu": "cputype=host", "net0": "bridge=vmbr0,model=virtio,macaddr=" + mac})
	s.byHand("web-0", "POST", "/status/start", nil)
	s.forget()
	s.Expect("", oneNode, `defaults: {cores: "2", memory: 1GB, cpu_type: host, tags: "A,B", cloud_init: {user: ops, password: plain text}}`)
	if writes := s.lab.Writes(); len(writes) > 0 {
		t.Errorf("a rerun sent %v", writes)
	}
}

func TestCloneKeepsUndeclaredDevicesAndGetsASerialPort(t *testing.T) {
	t.Parallel()
	s := bareSite(t, lab.Options{})
	s.lab.AddTemplate(labtest.Template{Name: "base", Config: labtest.Params{
		"serial0": nil, "vga": nil, "scsi1": "local-lvm:2", "net1": "e1000,bridge=vmbr0,tag=7", "rng0": "source=/dev/urandom", "cores": 4, "tags": "base", "protection": 1,
	}})
	s.Apply(oneNode)
	s.has("web-0", map[string]string{"scsi1": ".*size=2G", "net1": "e1000=.*tag=7", "rng0": ".*urandom", "cores": "4", "tags": "base", "serial0": "socket", "scsi0": ".*size=1G"})
	s.Expect("remove web-0", absent)
}

func TestEachSeedModeReachesTheGuestAndGoesWithIt(t *testing.T) {
	t.Parallel()
	for _, mode := range seedModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, lab.Options{})
			before, seed := s.inventory(), s.useSeed(mode)
			s.Apply(oneNode, seed, `defaults: {cloud_init: {user: ops}}`)
			if data := s.guestFile("web-0", "/var/lib/cloud/instance/user-data.txt"); !strings.Contains(data, "ops") || s.guestFile("web-0", "/etc/hostname") != "web-0\n" {
				t.Errorf("the guest got %q", data)
			}
			// cloud-init would read the template's own drive first.
			if drive := s.lab.VM("web-0").Config["ide2"]; (drive == "") != (mode == spec.SeedDisk || mode == spec.SeedISO) {
				t.Errorf("ide2 is %q", drive)
			}
			s.noOrphans()
			s.Expect("replace web-0", oneNode, seed, allowAll, `defaults: {cloud_init: {user: other}}`)
			s.noOrphans()
			if s.Apply(seed, absent); !slices.Equal(before, s.inventory()) {
				t.Errorf("left %v", s.inventory())
			}
		})
	}
}

func TestSeedIsACDWhereNoStorageImports(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	s.lab.SetContent("local", "iso")
	s.lab.SetContent("shared", "images")
	contract.Warns(t, s.Apply(oneNode), "blocks migration")
	s.has("web-0", map[string]string{"scsi13": "local:iso/drover_contract_web-0_.*media=cdrom.*", "boot": "order=scsi0.*"})
	s.refuses([]string{"proxmox.seed", "import", "pvesm"}, `sets: {web: {count: 2, proxmox: {seed: disk}}}`)
	s.refuses([]string{"cloud_init.packages", "native"}, `sets: {db: {count: 1, proxmox: {seed: native}, cloud_init: {packages: [htop]}}}`)
}

func TestNodesSpreadOverHostsWithLocalStorage(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{Hosts: 3, HostMemory: 8 << 30})
	perHost := map[string]int{}
	for _, n := range s.Apply(`sets: {web: {count: 6, memory: 2GiB}}`).Nodes {
		perHost[n.Host]++
	}
	if fmt.Sprint(perHost) != "map[pve1:2 pve2:2 pve3:2]" {
		t.Errorf("got %v", perHost)
	}
	s.refuses([]string{"sets.db.memory", "needs 6GiB", "on pve2"}, `sets: {db: {count: 1, memory: 6GiB}}`)
	s.Expect("create db-0", `{overcommit: 200, sets: {db: {count: 1, memory: 6GiB}}}`)
}

func TestSharedTemplateServesEveryHost(t *testing.T) {
	t.Parallel()
	s := bareSite(t, lab.Options{Hosts: 2})
	s.lab.AddTemplate(labtest.Template{Name: "base", Storage: "shared"})
	const sets = `sets: {web: {count: 2}, db: {count: 2, storage: local-lvm}}`
	s.Apply(sets)
	s.has("web-1", map[string]string{"scsi0": "shared:9000/base-.*"})
	s.has("db-1", map[string]string{"scsi0": "local-lvm:vm-.*"})
	s.Expect("replace db-0, replace db-1, replace web-0, replace web-1", sets, newSeed, allowAll)
	if s.noOrphans(); len(s.lab.VMs()) != 5 || s.lab.VM("web-0").Host == s.lab.VM("web-1").Host {
		t.Errorf("got %v", s.lab.VMs())
	}
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	const awkward = "a,b=c \"d\" 'e' $(reboot) `id` %41 & <b> --> ü\n#two: lines; \\n"
	input := fmt.Sprintf(`defaults: {notes: %q, cloud_init: {files: [{path: "/etc/a, b=c", content: %[1]q}]}}`, awkward)
	s.Apply(oneNode, input)
	if notes := mark.Notes(s.lab.VM("web-0").Config["description"]); notes != awkward {
		t.Errorf("the notes are %q", notes)
	}
	if got := s.guestFile("web-0", "/etc/a, b=c"); got != strings.ReplaceAll(awkward, "ü", "Ã¼") { // the API reads bytes as Latin-1
		t.Errorf("the file has %q", got)
	}
	for field, input := range map[string]string{
		"tags[0]":                  `{tags: ["a;b"]}`,
		"vm_name":                  `{vm_name: "a,name=b"}`,
		"storage":                  `{storage: "local-lvm:1,import-from=x"}`,
		"cpu_type":                 `{cpu_type: "host,flags=+aes"}`,
		"networks[0].bridge":       `{networks: [{bridge: "vmbr0,tag=5"}]}`,
		"disks[0].name":            `{disks: [{name: "a,cache=unsafe", size: 1}]}`,
		"proxmox.pool":             `{proxmox: {pool: "a?b=$c"}}`,
		"proxmox.options.cpuunits": `{proxmox: {options: {cpuunits: "1\nargs: x"}}}`,
		"cloud_init.user":          `{cloud_init: {user: "a\nb"}}`,
		"cloud_init.ssh_keys[0]":   `{cloud_init: {ssh_keys: ["ssh-ed25519 $(id)"]}}`,
		"notes":                    `{notes: "<!-- drover-node {} -->"}`,
	} {
		s.refuses([]string{"defaults." + field}, oneNode, "defaults: "+input)
	}
	s.refuses([]string{"sets.web.nodes.a;b"}, `sets: {web: {nodes: {"a;b": {}}}}`)
}

func TestSecretsReachNoResultOrMark(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	const input = `defaults: {cloud_init: {password: hunter-%d, user_data: "#cloud-config\nruncmd: [echo hunter-%[1]d]\n"}}`
	seen := fmt.Sprintf("%+v", *s.Apply(oneNode, fmt.Sprintf(input, 1)))
	seen += fmt.Sprintf("%+v", *s.Expect("pending replace web-0", oneNode, fmt.Sprintf(input, 2)))
	seen += fmt.Sprint(s.lab.VMs(), s.lab.Requests())
	if _, secret, _ := strings.Cut(s.lab.Token, "="); strings.Contains(seen, "hunter-") || strings.Contains(seen, secret) {
		t.Errorf("a secret is in: %s", seen)
	}
}
