package cloudinit

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// cloudConfig is our part of user-data. It edits theirs where the two cannot simply be joined.
func (r *rendering) cloudConfig(user, vendor *payload) *yaml.Node {
	c, ours := r.m.CloudInit, mapping()
	add := func(pairs ...any) { merge(ours, mapping(pairs...)) }
	if r.m.FQDN != "" {
		add("hostname", r.m.Name, "fqdn", r.m.FQDN, "prefer_fqdn_over_hostname", false)
	}
	r.users(ours, user, vendor)
	add("timezone", c.Timezone)
	if len(c.NTP) > 0 {
		add("ntp", mapping("enabled", true, "servers", c.NTP))
	}
	if len(r.Quirks.Grow) > 0 {
		add("growpart", mapping("devices", r.Quirks.Grow))
		if !slices.Contains(r.Quirks.Grow, "/") {
			add("resize_rootfs", false)
		}
	}
	if r.Quirks.Transactional {
		add("write_files", list(r.transaction(user, vendor)))
	} else if add("packages", c.Packages); spec.On(c.Upgrade) {
		add("package_update", true, "package_upgrade", true)
	}
	merge(ours, r.resolver(user))
	merge(ours, r.etcHosts(user))
	for i, s := range sourcesOf(r.m.Node).files {
		r.read(s, func(text string) error {
			f := c.Files[i]
			entry := mapping("path", f.Path, "permissions", string(f.Permissions), "owner", f.Owner, "content", text)
			if f.Append {
				set(entry, "append", true)
			}
			// Files are written before users exist, and one that cannot be given away stops the rest.
			if f.Defer || !slices.Contains([]string{"", "root", "root:root"}, f.Owner) {
				set(entry, "defer", true)
			}
			add("write_files", list(entry))
			return nil
		})
	}
	for _, command := range c.Commands {
		add("runcmd", list(clean(command)))
	}
	// The node's own name must resolve, or each sudo asks the name servers. User-data that stands alone stays as it is.
	if len(ours.Content) > 0 && !spec.On(c.HostsFile) && vendor.get("manage_etc_hosts") == nil {
		add("manage_etc_hosts", "localhost")
	}
	keepVendorLists(ours, user, vendor)
	return ours
}

// keepVendorLists repeats the vendor-data's entries in each list that only we bring to user-data,
// as cloud-init lets a list in user-data hide the one in vendor-data.
func keepVendorLists(ours *yaml.Node, user, vendor *payload) {
	for pair := range slices.Chunk(ours.Content, 2) {
		if key := pair[0].Value; pair[1].Kind == yaml.SequenceNode && user.get(key) == nil && key != "users" {
			pair[1].Content = slices.Concat(items(vendor.get(key)), pair[1].Content)
		}
	}
}

var packagesKey = regexp.MustCompile(`(?m)^\s*packages\s*:`)

// transaction takes the packages out of every cloud-config, as a transactional distro ignores
// them, and gives the script that installs them. cloud-init runs it before runcmd.
func (r *rendering) transaction(user, vendor *payload) *yaml.Node {
	names, upgrade := slices.Clone(r.m.CloudInit.Packages), spec.On(r.m.CloudInit.Upgrade)
	in := sourcesOf(r.m.Node)
	for i, p := range []*payload{user, vendor} {
		refuse := func() {
			r.fault([]source{in.user, in.vendor}[i].field, "this distro ignores `packages`, and Drover cannot read these to install them",
				"list them by name in cloud_init.packages, or bake them into the template")
		}
		for _, part := range p.parts {
			if part.config == nil && formatOf(part.body) != "text/x-shellscript" && packagesKey.MatchString(part.body) {
				refuse()
			}
			for _, entry := range items(get(part.config, "packages")) {
				var words []string // a name, or a name and a version
				for _, word := range items(entry) {
					words = append(words, word.Value)
				}
				if len(words) == 0 || words[0] == "" {
					refuse()
				}
				names = append(names, strings.TrimSuffix(strings.Join(words, "="), "="))
			}
			upgrade = upgrade || isTrue(value(part.config, "package_upgrade"))
			for _, key := range []string{"packages", "package_upgrade"} {
				if get(part.config, key) != nil {
					set(part.config, key, "")
					part.edited = true
				}
			}
		}
	}
	var words []string
	for _, name := range names {
		if !slices.Contains(r.Baked, name) {
			words = append(words, quote(name))
		}
	}
	if len(words) == 0 && !upgrade {
		return nil
	}
	// Without --continue, each transaction would start again from the running snapshot.
	const run = "transactional-update --non-interactive --continue "
	script := "#!/bin/sh\nset -e\n"
	packages := strings.Join(words, " ")
	if upgrade {
		script += run + "dup\n"
	} else {
		script += "if rpm -q --quiet " + packages + "; then exit 0; fi\n"
	}
	if packages != "" {
		script += run + "pkg install " + packages + "\n"
	}
	script += "transactional-update apply\n"
	return mapping("path", "/var/lib/cloud/scripts/per-instance/00-drover-packages", "permissions", "0755", "content", script)
}

// resolver sets the name servers where network-config does not get them to the resolver.
func (r *rendering) resolver(user *payload) *yaml.Node {
	servers, search := allDNS(r.m.Node)
	var text string
	for _, server := range servers {
		text += "nameserver " + server + "\n"
	}
	if len(search) > 0 {
		text += "search " + strings.Join(search, " ") + "\n"
	}
	writesOwn := user.get("manage_resolv_conf") != nil ||
		slices.ContainsFunc(items(user.get("write_files")), func(f *yaml.Node) bool { return value(f, "path") == "/etc/resolv.conf" })
	switch {
	case text == "" || writesOwn:
	case r.Quirks.ResolvConf:
		return mapping("write_files", list(mapping("path", "/etc/resolv.conf", "content", text, "append", len(servers) == 0)))
	case len(r.m.Networks) == 0 || sourcesOf(r.m.Node).network.text != "":
		resolved := "[Resolve]\nDNS=" + strings.Join(servers, " ") + "\nDomains=" + strings.Join(search, " ") + "\n"
		return mapping("bootcmd", list(`if [ -L /etc/resolv.conf ] && [ -d /run/systemd/resolve ]; then
  mkdir -p /etc/systemd/resolved.conf.d
  printf %s `+quote(resolved)+` >/etc/systemd/resolved.conf.d/drover.conf
  systemctl --no-block try-restart systemd-resolved
else
  printf %s `+quote(text)+` >>/etc/resolv.conf
fi
`))
	}
	return mapping()
}

// etcHosts writes the peers between markers, so that Ansible's blockinfile can refresh them.
func (r *rendering) etcHosts(user *payload) *yaml.Node {
	if !spec.On(r.m.CloudInit.HostsFile) {
		return mapping()
	}
	if theirs := user.get("manage_etc_hosts"); theirs != nil && (isTrue(theirs.Value) || theirs.Value == "template") {
		r.fault("cloud_init.hosts_file", "manage_etc_hosts in your user-data would overwrite the peers at each boot", "drop one of them")
	}
	text := "# Written at the first boot.\n"
	if len(r.m.Addresses()) == 0 {
		text += hostsLine("127.0.1.1", r.m.Node)
	}
	text += "# BEGIN DROVER HOSTS\n" + r.hosts() + "# END DROVER HOSTS\n"
	return mapping("manage_etc_hosts", false, "write_files", list(mapping("path", "/etc/hosts", "append", true, "content", text)))
}

// HostsFile gives a line of /etc/hosts for each static address of each node.
func HostsFile(peers []spec.Member) string {
	var text strings.Builder
	for _, m := range peers {
		for _, addr := range m.Addresses() {
			text.WriteString(hostsLine(addr.String(), m.Node))
		}
	}
	return text.String()
}

func hostsLine(addr string, n *spec.Node) string {
	return strings.Join(slices.Compact([]string{addr, cmp.Or(n.FQDN, n.Name), n.Name}), " ") + "\n"
}

func isTrue(text string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(text))
}

// quote makes text one word of a shell command.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
