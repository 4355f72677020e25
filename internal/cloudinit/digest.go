package cloudinit

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/crypto/argon2"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Digest stands for what the user declared for this node's seed. A node whose mark holds another
// digest is out of date, so its form can never change: a new input must be left out while unset.
func Digest(m spec.Member, salt string) string {
	c := m.CloudInit
	d := digest{deployment: m.Deployment.Name, in: map[string]any{}}
	d.put("fqdn", m.FQDN)
	d.put("distro", strings.ToLower(m.Distro))
	d.user("login.", spec.User{Name: c.User, SSHKeys: c.SSHKeys, Password: c.Password})
	for i, u := range c.Users {
		d.user(fmt.Sprintf("users.%d.", i), u)
	}
	d.put("packages", c.Packages)
	d.put("upgrade", spec.On(c.Upgrade))
	d.put("timezone", c.Timezone)
	d.put("ntp", c.NTP)
	d.put("dns", texts(c.DNS))
	d.put("search", c.Search)
	for i, command := range c.Commands {
		d.text(fmt.Sprintf("commands.%d", i), command)
	}
	for i, f := range c.Files {
		at := fmt.Sprintf("files.%d.", i)
		d.put(at+"path", f.Path)
		d.put(at+"permissions", strings.TrimPrefix(string(f.Permissions), "0644"))
		d.put(at+"owner", f.Owner)
		d.put(at+"append", f.Append)
		d.put(at+"defer", f.Defer)
	}
	for _, s := range sourcesOf(m.Node).all() {
		text := s.text
		if !strings.Contains(s.field, "files[") {
			text = strings.TrimRight(text, "\r\n") // Ansible's file lookup drops the last newline, and HCL's file keeps it
		}
		if d.text(s.field, text); s.templated {
			d.uses(m, parseTemplate(s.text).uses)
		}
	}
	for i, n := range m.Networks {
		d.nic(i, n)
	}
	text, _ := json.Marshal(d.in) // sorted by key; strings, flags and trees of them cannot fail
	mac := hmac.New(sha256.New, []byte(salt))
	mac.Write(text)
	return fmt.Sprintf("%.8x", mac.Sum(nil))
}

type digest struct {
	deployment string
	in         map[string]any
}

func (d digest) put(key string, v any) {
	if list, ok := v.([]string); ok && len(list) > 0 || !ok && v != "" && v != false {
		d.in[key] = v
	}
}

// A mark can be read by anyone who may see the VM, so a password enters through a slow hash.
// That hash is salted by the deployment alone, to be paid once and not for each node.
var slowHash = memo(func(in [2]string) string {
	return fmt.Sprintf("%x", argon2.IDKey([]byte(in[1]), []byte("drover\x00"+in[0]), 2, 19*1024, 1, 32))
})

var (
	setsPassword  = regexp.MustCompile(`(?i)plain_text_passwd|chpasswd|password\W?\s*[:=]`)
	namesPassword = regexp.MustCompile(`(?i)pass|pwd|secret|token`)
)

var textHash = memo(func(in [2]string) string {
	text := clean(in[1])
	if setsPassword.MatchString(text) {
		return slowHash([2]string{in[0], text})
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
})

func (d digest) text(key, text string) {
	if clean(text) != "" {
		d.put(key, textHash([2]string{d.deployment, text}))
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
		d.put(at+"password", slowHash([2]string{d.deployment, string(u.Password)}))
	}
}

// uses adds the variables that a template reads, and the reboot window if it reads that.
func (d digest) uses(m spec.Member, uses []use) {
	vars := m.CloudInit.Vars
	variable := func(name string) {
		v, given := vars[name]
		if !given || d.in["vars."+name] != nil {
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
			d.put("vars."+name, slowHash([2]string{d.deployment, string(text)}))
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
