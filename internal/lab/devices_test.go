package lab_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestEachPCIDeviceServesOneRunningVM(t *testing.T) {
	l := labtest.Start(t, lab.Options{Hosts: 2})
	l.AddPCIMapping("gpu", "pve1", "pve1")
	template := bareTemplate(l)
	for id := 100; id < 103; id++ {
		l.Do("PUT", cloneOf(l, template, id, false)+"/config", params{"hostpci0": "mapping=gpu"})
	}
	l.Do("POST", "/nodes/pve1/qemu/100/status/start", nil)
	l.Do("POST", "/nodes/pve1/qemu/101/status/start", nil)
	refused(t, l, "could not find a free device for 'hostpci0'", "POST", "/nodes/pve1/qemu/102/status/start", nil)
	l.Do("POST", "/nodes/pve1/qemu/100/status/stop", nil)
	l.Do("POST", "/nodes/pve1/qemu/102/status/start", nil)
	refused(t, l, "migration aborted", "POST", "/nodes/pve1/qemu/100/migrate", params{"target": "pve2"})
	equal(t, "the log tells why", strings.Contains(lastLog(l), "missing mapped devices hostpci0"), true)
}

func TestWhatATokenMaySet(t *testing.T) {
	l := labtest.Start(t, lab.Options{})
	l.AddPCIMapping("gpu", "pve1")
	l.AddVNet("blue", "office")
	node := cloneOf(l, bareTemplate(l), 100, false)
	l.Token = l.GuideToken()
	l.Grant(labtest.GuideUser+"!main", "/", "Mapping.Use", "SDN.Use") // ignored, as the token is not separated
	set := func(option, value string) string {
		return send(t, l, l.Client(), "PUT", node+"/config?"+url.Values{option: {value}}.Encode())
	}
	equal(t, "affinity", set("affinity", "0-3"), "500 only root can set 'affinity' config")
	equal(t, "an address", set("hostpci0", "0000:03:00"), "500 only root can set 'hostpci0' config for non-mapped devices")
	equal(t, "a mapping", set("hostpci0", "mapping=gpu"), "403 Permission check failed (/mapping/pci/gpu, Mapping.Use)")
	equal(t, "a VNet", set("net1", "virtio,bridge=blue"), "403 Permission check failed (/sdn/zones/office/blue, SDN.Use)")
	l.Grant(labtest.GuideUser, "/mapping/pci/gpu", "Mapping.Use")
	equal(t, "a granted mapping", set("hostpci0", "mapping=gpu"), "200 OK")

	l.Token = l.SeparatedToken("ops@pve", labtest.Privileges{"/vms": {"VM.Audit"}}, labtest.Privileges{"/vms": {"VM.Audit", "VM.Config.CPU"}})
	equal(t, "more than its user", strings.HasPrefix(set("cores", "2"), "403"), true)
}

func TestMoreVCPUsThanCoresFailAtTheStart(t *testing.T) {
	l := labtest.Start(t, lab.Options{})
	node := cloneOf(l, bareTemplate(l), 100, false)
	l.Do("PUT", node+"/config", params{"vcpus": 4, "cores": 2})
	refused(t, l, "QEMU exited with code 1", "POST", node+"/status/start", nil)
}

func TestFirewallRulesAndSets(t *testing.T) {
	l := labtest.Start(t, lab.Options{})
	template := bareTemplate(l)
	const base = "/nodes/pve1/qemu/9000/firewall"
	for _, port := range []string{"1", "2", "3"} {
		l.Do("POST", base+"/rules", params{"type": "in", "action": "ACCEPT", "proto": "tcp", "dport": port, "pos": 9})
	}
	l.Do("POST", base+"/ipset", params{"name": "ipfilter-net0"})
	l.Do("POST", base+"/ipset/ipfilter-net0", params{"cidr": "192.0.2.0/24"})

	firewall := cloneOf(l, template, 100, false) + "/firewall"
	order := func() (ports string) {
		rows, _ := l.Do("GET", firewall+"/rules", nil).([]any)
		for _, row := range rows {
			rule, _ := row.(map[string]any)
			ports += fmt.Sprint(rule["dport"])
			equal(t, "enable", rule["enable"], any(0.0))
		}
		return ports
	}
	equal(t, "the newest is on top", order(), "321")
	l.Do("PUT", firewall+"/rules/0", params{"moveto": 2, "enable": 1})
	equal(t, "after a move", order(), "231")
	refused(t, l, "modified configuration", "DELETE", firewall+"/rules/0", params{"digest": "0"})
	refused(t, l, "no rule at position 3", "DELETE", firewall+"/rules/3", nil)
	refused(t, l, "'dport' requires this property", "POST", firewall+"/rules", params{"type": "in", "action": "DROP", "dport": "22"})
	refused(t, l, "is not empty", "DELETE", firewall+"/ipset/ipfilter-net0", nil)
	l.Do("DELETE", firewall+"/ipset/ipfilter-net0/192.0.2.0/24", nil)
	l.Do("DELETE", firewall+"/ipset/ipfilter-net0", nil)
	equal(t, "the template keeps its set", strings.Contains(fmt.Sprint(l.Do("GET", base+"/ipset/ipfilter-net0", nil)), "192.0.2.0/24"), true)
}

func TestInstantGuestsFollowTheirTemplateAndNetwork(t *testing.T) {
	l := labtest.Start(t, lab.Options{})
	template := l.AddTemplate(labtest.Template{Name: "base", Config: params{"ciuser": "ops", "ipconfig0": "ip=dhcp,ip6=auto"}})
	node := cloneOf(l, template, 100, true)
	l.Do("POST", node+"/status/start", nil)
	reports := func(path string, p params, text string) bool {
		return strings.Contains(fmt.Sprint(l.Do("GET", node+"/agent/"+path, p)), text)
	}
	equal(t, "Proxmox's own text is deprecated", reports("file-read", params{"file": "/run/cloud-init/status.json"}, "DEPRECATED"), true)
	equal(t, "a lease", reports("network-get-interfaces", nil, "198.18."), true)

	l.BehaveFrom(l.VM("base"), labtest.Behaviour{Fails: true, NoLease: true})
	equal(t, "a lease that is withheld", reports("network-get-interfaces", nil, "198.18."), false)
	equal(t, "SLAAC", reports("network-get-interfaces", nil, "2001:2::"), true)
	equal(t, "the result", reports("file-read", params{"file": "/run/cloud-init/result.json"}, "Runparts: 1 failures"), true)
	equal(t, "the log", reports("file-read", params{"file": "/var/log/cloud-init-output.log"}, "not found"), true)

	l.Do("PUT", node+"/sendkey", params{"key": "shift-semicolon"})
	refused(t, l, "invalid parameter: colon", "PUT", node+"/sendkey", params{"key": "colon"})
}
