package cloudinit

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Digest stands for what the user declared for this node's seed. A node whose mark holds another
// digest is out of date, so its form can never change: a new input must be left out while unset.
func Digest(m spec.Member, salt string) string {
	return fmt.Sprintf("%.8x", sum(inputsOf(m), salt))
}

// FieldDigests has a digest for each declared field of cloud_init, such as "cloud_init.ssh_keys",
// and for "distro", "reboot_window" and "disks.mount". With the same networks and FQDN, Digest
// changes exactly when one of them does.
func FieldDigests(m spec.Member, salt string) map[string]string {
	byField := map[string]map[string]any{}
	for key, input := range inputsOf(m) {
		field := fieldOf(key)
		if field == "" {
			continue
		}
		if byField[field] == nil {
			byField[field] = map[string]any{}
		}
		byField[field][key] = input
	}
	digests := map[string]string{}
	for field, inputs := range byField {
		digests[field] = fmt.Sprintf("%.5x", sum(inputs, salt))
	}
	return digests
}

// fieldOf is the field that a key of inputsOf comes from. It is "" for the networks and the FQDN.
func fieldOf(key string) string {
	first, rest, _ := strings.Cut(strings.TrimPrefix(key, "cloud_init."), ".")
	first, _, _ = strings.Cut(first, "[")
	switch first {
	case "networks", "fqdn":
		return ""
	case "distro":
		return "distro"
	case "reboot_window", "reboot_duration":
		return "reboot_window"
	case "disks":
		return "disks.mount"
	case "login":
		if rest == "name" {
			return "cloud_init.user"
		}
		return "cloud_init." + rest
	}
	return "cloud_init." + first
}

func sum(inputs map[string]any, salt string) []byte {
	text, _ := json.Marshal(inputs) // sorted by key; strings, flags and trees of them cannot fail
	mac := hmac.New(sha256.New, []byte(salt))
	mac.Write(text)
	return mac.Sum(nil)
}

// inputsOf lists the declared inputs of a node's seed. The keys are part of every stored digest.
func inputsOf(m spec.Member) map[string]any {
	values := m.CloudInit
	d := digest{deployment: m.Deployment.Name, inputs: map[string]any{}}
	d.put("fqdn", m.FQDN)
	d.put("distro", strings.ToLower(m.Distro))
	d.user("login.", spec.User{Name: values.User, SSHKeys: values.SSHKeys, Password: values.Password})
	for i, user := range values.Users {
		d.user(fmt.Sprintf("users.%d.", i), user)
	}
	d.put("packages", values.Packages)
	d.put("upgrade", spec.On(values.Upgrade))
	d.put("timezone", values.Timezone)
	d.put("ntp", values.NTP)
	d.put("dns", texts(values.DNS))
	d.put("search", values.Search)
	d.put("user_data_format", values.Raw())
	for i, command := range values.Commands {
		d.text(fmt.Sprintf("commands.%d", i), command)
	}
	for i, file := range values.Files {
		at := fmt.Sprintf("files.%d.", i)
		d.put(at+"path", file.Path)
		d.put(at+"permissions", strings.TrimPrefix(string(file.Permissions), "0644"))
		d.put(at+"owner", file.Owner)
		d.put(at+"append", file.Append)
		d.put(at+"defer", file.Defer)
	}
	for _, s := range sourcesOf(m.Node).all() {
		text := s.text
		if !strings.Contains(s.field, "files[") {
			text = strings.TrimRight(text, "\r\n") // Ansible's file lookup drops the last newline, and HCL's file keeps it
		}
		d.text(s.field, text)
		if s.templated {
			d.uses(m, parseTemplate(s.text).uses)
		}
	}
	for _, disk := range m.Disks {
		d.put("disks."+disk.Name+".mount", disk.Mount)
		d.put("disks."+disk.Name+".filesystem", filesystemOf(disk))
	}
	for i, n := range m.Networks {
		d.nic(i, n)
	}
	return d.inputs
}

// digest collects the inputs.
type digest struct {
	deployment string
	inputs     map[string]any
}

// put adds a text, a flag or a list of texts, unless it is unset.
func (d digest) put(key string, input any) {
	if list, isList := input.([]string); isList {
		if len(list) > 0 {
			d.inputs[key] = list
		}
	} else if input != "" && input != false {
		d.inputs[key] = input
	}
}

// A mark can be read by anyone who may see the VM, so a password enters through a slow hash.
// That hash is salted by the deployment alone, to be paid once and not for each node.
var slowHash = memo(func(in salted) string {
	return fmt.Sprintf("%x", argon2.IDKey([]byte(in.text), []byte("drover\x00"+in.salt), 2, 19*1024, 1, 32))
})

var (
	setsPassword  = regexp.MustCompile(`(?i)plain_text_passwd|chpasswd|password\W?\s*[:=]`)
	namesPassword = regexp.MustCompile(`(?i)pass|pwd|secret|token`)
)

var textHash = memo(func(in salted) string {
	text := clean(in.text)
	if setsPassword.MatchString(text) {
		return slowHash(salted{text: text, salt: in.salt})
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
})

func (d digest) text(key, text string) {
	if clean(text) != "" {
		d.put(key, textHash(salted{text: text, salt: d.deployment}))
	}
}

func (d digest) user(at string, u spec.User) {
	d.put(at+"name", u.Name)
	d.put(at+"ssh_keys", u.SSHKeys)
	d.put(at+"groups", u.Groups)
	d.put(at+"shell", u.Shell)
	d.put(at+"sudo", u.Sudo)
	if isHash(u.Password) {
		d.put(at+"password", HashPassword(u.Password, ""))
	} else if u.Password != "" {
		d.put(at+"password", slowHash(salted{text: string(u.Password), salt: d.deployment}))
	}
}

// uses adds the variables that a template reads, and the reboot window if it reads that.
func (d digest) uses(m spec.Member, uses []use) {
	vars := m.CloudInit.Vars
	variable := func(name string) {
		v, given := vars[name]
		if !given || d.inputs["vars."+name] != nil {
			return
		}
		// Ansible sends numbers and flags as text, and none as "".
		text, _ := json.Marshal(mapTree(v, func(leaf any) any {
			if leaf == nil {
				return ""
			}
			return clean(fmt.Sprint(leaf))
		}))
		if namesPassword.MatchString(name) {
			d.put("vars."+name, slowHash(salted{text: string(text), salt: d.deployment}))
		} else {
			d.text("vars."+name, string(text))
		}
	}
	for _, u := range uses {
		switch _, given := vars[u.name]; {
		case given:
			variable(u.name)
		case u.name == "vars" && u.attr != "":
			variable(u.attr)
		case u.name == "vars":
			for name := range vars {
				variable(name)
			}
		case u.name == "node" && (u.attr == "" || strings.HasPrefix(u.attr, "reboot_")):
			d.put("reboot_window", m.Window)
			d.put("reboot_duration", rebootDuration(m.Node))
		}
	}
}

func (d digest) nic(i int, n spec.Network) {
	at := fmt.Sprintf("networks.%d.", i)
	// One NIC with DHCP is what a guest has when none is declared.
	d.put(at+"present", i > 0)
	d.put(at+"no_dhcp", !n.UsesDHCP())
	d.put(at+"mac", n.MAC)
	d.put(at+"ipv6", n.IPv6)
	d.put(at+"dns", texts(n.DNS))
	d.put(at+"search", n.Search)
	if n.Interface != fmt.Sprintf("eth%d", i) {
		d.put(at+"interface", n.Interface)
	}
	d.put(at+"metric", metricText(n.Metric))
	for j, route := range n.Routes {
		d.put(fmt.Sprintf("%sroutes.%d", at, j), []string{route.Prefix().String(), viaText(route), metricText(route.Metric)})
	}
	for _, p := range n.Pools() {
		family := fmt.Sprintf("%s%d.", at, p.Subnet.Addr().BitLen())
		d.put(family+"subnet", p.Subnet.String())
		if p.Fixed.IsValid() {
			d.put(family+"address", p.Fixed.String())
		}
		if p.Gateway.IsValid() {
			d.put(family+"gateway", p.Gateway.String())
		}
	}
}

func metricText(metric *int) string {
	if metric == nil {
		return ""
	}
	return strconv.Itoa(*metric)
}

func viaText(route spec.Route) string {
	if !route.Via.IsValid() {
		return ""
	}
	return route.Via.String()
}
