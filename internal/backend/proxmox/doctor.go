package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// diagnosis is one run of Diagnose.
type diagnosis struct {
	*Backend
	c        *cluster
	findings []backend.Finding
	// needs holds the privileges that the deployment's whole life takes, by path.
	needs map[string][]string
}

// Diagnose checks the cluster for all that the deployment will ever need, where a plan checks only one run.
func (b *Backend) Diagnose(ctx context.Context, faults spec.Faults) ([]backend.Finding, error) {
	c, err := b.read(ctx)
	if err != nil {
		return nil, err
	}
	d := &diagnosis{Backend: b, c: c, needs: map[string][]string{}}
	d.server()
	d.storage()
	d.bridges()
	d.templates()
	d.privileges(faults)
	return d.findings, nil
}

func (d *diagnosis) note(topic string, verdict backend.Verdict, text string, fix ...string) {
	if !slices.ContainsFunc(d.findings, func(f backend.Finding) bool { return f.Text == text }) {
		d.findings = append(d.findings, backend.Finding{Topic: topic, Verdict: verdict, Text: text, Fix: fix})
	}
}

func (d *diagnosis) need(path string, privileges ...string) {
	d.needs[path] = distinct(append(d.needs[path], privileges...))
}

func distinct(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (d *diagnosis) server() {
	if d.api.Verifies() {
		d.note("tls", backend.Fine, "the server's certificate is verified")
	} else {
		d.note("tls", backend.Limited, "the server's certificate is not verified; in place of insecure, set ca_file to a copy of /etc/pve/pve-root-ca.pem")
	}
	if version := d.api.Version(); version.AtLeast(8, 4) {
		d.note("version", backend.Fine, "Proxmox VE "+version.String())
	} else {
		d.note("version", backend.Limited, fmt.Sprintf("Proxmox VE %s cannot import through its API: builds and seed disks need 8.4", version))
	}
	var up, down []string
	for _, h := range d.c.hosts {
		if h.up {
			up = append(up, h.Name)
		} else {
			down = append(down, h.Name)
		}
	}
	if d.note("hosts", backend.Fine, "online: "+spec.Names(up)); len(down) > 0 {
		d.note("hosts", backend.Limited, "offline: "+spec.Names(down))
	}
}

// wanted are the deployment's nodes or, without any, one that declares nothing.
func (d *diagnosis) wanted() []*spec.Node {
	if nodes := d.d.Nodes(); len(nodes) > 0 {
		return nodes
	}
	return []*spec.Node{{}}
}

// findStorage is the storage of that name on the first host that has it.
func (d *diagnosis) findStorage(name string) api.Storage {
	for _, h := range d.c.hosts {
		if s := d.c.storage(h.Name, name); s.Name != "" {
			return s
		}
	}
	return api.Storage{}
}

// addContent keeps the storage's other content types, as `pvesm set` replaces the list.
func addContent(s api.Storage, content string) string {
	return shellescape.QuoteCommand([]string{"pvesm", "set", s.Name, "--content", strings.Trim(s.Content+","+content, ",")})
}

// accepts checks a storage that is named for a kind of content.
func (d *diagnosis) accepts(name, content string) {
	switch s := d.findStorage(name); {
	case slices.Contains(d.c.storagesFor(content), name):
		d.note("storage", backend.Fine, fmt.Sprintf("%s accepts %s", name, content))
	case s.Name == "":
		d.note("storage", backend.Broken, fmt.Sprintf("%s does not exist, or the login may not see it", name), "pvesm status")
	case !bool(s.Active):
		d.note("storage", backend.Broken, name+" is not active", shellescape.QuoteCommand([]string{"pvesm", "set", name, "--disable", "0"}))
	case content != "images" && s.DiskFormat() == "" && s.Type != "cephfs" && s.Type != "btrfs":
		d.note("storage", backend.Broken, fmt.Sprintf("%s is of type %s, which holds no files; give seed_storage a directory storage", name, s.Type))
	default:
		d.note("storage", backend.Broken, fmt.Sprintf("%s does not accept %s", name, content), addContent(s, content))
	}
}

func (d *diagnosis) storage() {
	for _, n := range d.wanted() {
		disks := []string{n.Storage}
		for _, disk := range n.Disks {
			disks = append(disks, disk.Storage)
		}
		if copies, _ := d.c.resolve(n.Template); n.Template != "" && len(copies) > 0 {
			disks = append(disks, copies[0].storages()...)
		}
		if disks = slices.DeleteFunc(disks, func(name string) bool { return name == "" }); len(disks) == 0 {
			// Before any template exists, this is where a build would put it.
			known := d.c.storagesFor("images")
			if disks = []string{"local-lvm"}; len(known) > 0 && !slices.Contains(known, "local-lvm") {
				disks = known[:1]
			}
		}
		for _, name := range disks {
			d.accepts(name, "images")
			d.need("/storage/"+name, "Datastore.AllocateSpace")
		}
		if n.Proxmox.Seed != spec.SeedNative {
			d.seedStorage(n)
		}
	}
}

func (d *diagnosis) seedStorage(n *spec.Node) {
	mode, name := cmp.Or(n.Proxmox.Seed, spec.SeedDisk), cmp.Or(n.Proxmox.SeedStorage, "local")
	for _, h := range d.c.hosts {
		if found, storage := d.c.seedRoute(n, h); found != "" {
			mode, name = found, storage
			break
		}
	}
	if mode == spec.SeedISO && n.Proxmox.Seed == "" {
		d.note("storage", backend.Limited, "no storage accepts imports, so no template can be built, and seeds are CDs, which are not backed up",
			addContent(d.findStorage(name), "import"))
	}
	d.accepts(name, seedContent[mode])
	if d.need("/storage/"+name, "Datastore.AllocateSpace", "Datastore.Allocate"); mode != spec.SeedSnippets {
		d.need("/storage/"+name, "Datastore.AllocateTemplate")
	}
}

func (d *diagnosis) bridges() {
	var names []string
	for _, n := range d.wanted() {
		var inherited api.Config
		if copies, _ := d.c.resolve(n.Template); n.Template != "" && len(copies) > 0 {
			inherited = copies[0].config
		}
		for i := range max(1, len(n.Networks)) {
			name := inherited.Props(netKey(i)).Get("bridge")
			if i < len(n.Networks) {
				name = cmp.Or(n.Networks[i].Bridge, name)
			}
			if name == "" && len(d.c.bridges()) > 0 {
				name = d.c.bridges()[0]
			}
			names = append(names, cmp.Or(name, "vmbr0"))
		}
	}
	for _, name := range distinct(names) {
		var lacking []string
		for _, h := range d.c.hosts {
			if h.up && !slices.Contains(h.bridges, name) {
				lacking = append(lacking, h.Name)
			}
		}
		switch {
		case !slices.Contains(d.c.bridges(), name):
			d.note("bridges", backend.Broken, name+" does not exist, or the login may not use it")
			d.need("/sdn/zones/localnetwork/"+name, "SDN.Use")
		case len(lacking) > 0:
			d.note("bridges", backend.Limited, fmt.Sprintf("%s is missing on %s, so its nodes go elsewhere", name, spec.Names(lacking)))
		default:
			d.note("bridges", backend.Fine, name+" is on every online host")
		}
	}
}

func (d *diagnosis) templates() {
	var refs []string
	for _, n := range d.d.Nodes() {
		refs = append(refs, n.Template)
	}
	if len(refs) == 0 {
		for _, t := range d.c.templates {
			name, _ := t.identity()
			refs = append(refs, name)
		}
	}
	if len(refs) == 0 {
		d.note("templates", backend.Limited, "there is none yet; make one with `packer build`")
	}
	for _, ref := range distinct(refs) {
		copies, fault := d.c.resolve(ref)
		if fault != nil {
			verdict := backend.Broken
			if len(d.d.Nodes()) == 0 {
				verdict = backend.Limited
			}
			d.note("templates", verdict, fault.Error())
			continue
		}
		var hosts []string
		for _, h := range d.c.hosts {
			if d.c.copyFor(copies, h.Name) != nil {
				hosts = append(hosts, h.Name)
			}
		}
		name, build := copies[0].identity()
		d.note("templates", backend.Fine, fmt.Sprintf("%s can be cloned on %s", strings.TrimSuffix(name+"@"+build, "@"), spec.Names(hosts)))
	}
}

// lacksPrivileges reads the fault that Check words.
var lacksPrivileges = regexp.MustCompile(`^it lacks (.+) on (/\S*)$`)

func (d *diagnosis) privileges(faults spec.Faults) {
	for _, n := range d.wanted() {
		path := "/vms"
		if pool := n.Proxmox.Pool; pool != "" && !d.c.permissions.Has(path, "VM.Allocate") {
			path = "/pool/" + pool
		}
		d.need(path, "VM.Allocate", "VM.Audit", "VM.Clone", "VM.PowerMgmt", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory",
			"VM.Config.Network", "VM.Config.Options", d.api.Version().AgentPrivilege("Audit"), d.api.Version().AgentPrivilege("FileRead"))
	}
	for _, f := range faults {
		if found := lacksPrivileges.FindStringSubmatch(f.Problem); found != nil {
			d.need(found[2], strings.Split(found[1], ", ")...)
		}
	}
	before := len(d.findings)
	for _, path := range slices.Sorted(maps.Keys(d.needs)) {
		lacking := slices.DeleteFunc(slices.Clone(d.needs[path]), func(privilege string) bool { return d.c.permissions.Has(path, privilege) })
		if len(lacking) > 0 {
			d.note("privileges", backend.Broken, fmt.Sprintf("%s lacks %s", path, strings.Join(lacking, ", ")), d.grant(path, lacking)...)
		}
	}
	if user, _, isToken := strings.Cut(d.api.Identity(), "!"); len(d.findings) == before {
		d.note("privileges", backend.Fine, d.api.Identity()+" has all that is needed")
	} else if isToken {
		d.note("privileges", backend.Limited, fmt.Sprintf("a token never has more than its user: if %s lacks these too, repeat each acl line with --users %[1]s in place of --tokens", user))
	}
	if slices.ContainsFunc(d.c.hosts, func(h *host) bool { return h.up && h.MaxMem == 0 }) {
		d.note("privileges", backend.Limited, "without Sys.Audit on /nodes, nodes are spread by count and not by free memory", d.grant("/nodes", []string{"Sys.Audit"})...)
	}
}

// grant gives the lines that add privileges on a path. A grant hides those that the path inherited,
// so the role repeats them.
func (d *diagnosis) grant(path string, privileges []string) []string {
	for _, held := range d.c.permissions {
		for privilege := range held {
			if d.c.permissions.Has(path, privilege) {
				privileges = append(privileges, privilege)
			}
		}
	}
	role, who := strings.TrimSuffix("Drover"+strings.ReplaceAll(path, "/", "-"), "-"), "--users"
	if strings.Contains(d.api.Identity(), "!") {
		who = "--tokens"
	}
	return []string{
		shellescape.QuoteCommand([]string{"pveum", "role", "add", role}),
		shellescape.QuoteCommand([]string{"pveum", "role", "modify", role, "--append", "1", "--privs", strings.Join(distinct(privileges), ",")}),
		shellescape.QuoteCommand([]string{"pveum", "acl", "modify", path, "--roles", role, who, d.api.Identity()}),
	}
}
