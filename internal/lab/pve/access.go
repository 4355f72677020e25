package pve

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// account is a user or a token.
type account struct {
	id     string
	secret string
	acl    map[string][]string // privileges by path

	// A token without a user stands for a separated one whose user may do everything.
	user      *account
	separated bool
}

func (a *account) userID() string {
	user, _, _ := strings.Cut(a.id, "!")
	return user
}

func (a *account) root() bool { return a.id == "root@pam" }

// Privileges lists every privilege of a version of Proxmox.
func Privileges(version int) []string {
	agent := "VM.Monitor"
	if version > 8 {
		agent = "VM.Replicate VM.GuestAgent.Audit VM.GuestAgent.FileRead VM.GuestAgent.FileWrite " +
			"VM.GuestAgent.FileSystemMgmt VM.GuestAgent.Unrestricted"
	}
	return append(strings.Fields(agent+` VM.Allocate VM.Audit VM.Backup VM.Clone VM.Console VM.Migrate VM.PowerMgmt
		VM.Snapshot VM.Snapshot.Rollback Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit
		Sys.AccessNetwork Sys.Audit Sys.Console Sys.Incoming Sys.Modify Sys.PowerMgmt Sys.Syslog SDN.Allocate SDN.Audit SDN.Use
		Pool.Allocate Pool.Audit Mapping.Audit Mapping.Modify Mapping.Use Group.Allocate Permissions.Modify
		Realm.Allocate Realm.AllocateUser User.Modify`), configPrivileges...)
}

func (k *call) authenticate(r *http.Request) error {
	problem := "No ticket"
	if header := r.Header.Get("Authorization"); strings.HasPrefix(header, "PVEAPIToken") {
		id, secret, _ := strings.Cut(strings.TrimLeft(header[len("PVEAPIToken"):], "= "), "=")
		if a := k.accounts[id]; a != nil && a.secret == secret && strings.Contains(id, "!") {
			k.who = a
			return nil
		}
		problem = "Authentication failed!"
	} else if cookie, err := r.Cookie("PVEAuthCookie"); err == nil {
		ticket, _ := url.PathUnescape(cookie.Value)
		k.who = k.tickets[ticket]
		switch {
		case k.who == nil:
			problem = "Authentication failed!"
		case r.Method != http.MethodGet && r.Header.Get("CSRFPreventionToken") != csrfToken(k.who):
			problem = "Permission denied - invalid csrf token"
		default:
			return nil
		}
	}
	k.pause(refusalDelay)
	return bare(http.StatusUnauthorized, problem)
}

func csrfToken(a *account) string {
	return fmt.Sprintf("00000000:%.16x", sha256.Sum256([]byte(a.secret)))
}

// login takes a password or, to renew it, a ticket.
func (k *call) login() (any, error) {
	id := k.p["username"]
	if k.has("realm") && !strings.Contains(id, "@") {
		id += "@" + k.p["realm"]
	}
	a := k.accounts[id]
	isUser := a != nil && !strings.Contains(id, "!")
	proven := isUser && (a.secret == k.p["password"] || k.tickets[k.p["password"]] == a)
	if !proven {
		k.pause(refusalDelay)
		return nil, &Error{Status: http.StatusUnauthorized, Message: "authentication failure"}
	}
	ticket := "PVE:" + id + ":00000000::" + rand.Text()
	k.tickets[ticket] = a
	capabilities := object{}
	for _, area := range []string{"vms", "dc", "nodes", "access", "storage", "mapping", "sdn"} {
		capabilities[area] = object{}
	}
	return object{"username": id, "ticket": ticket, "CSRFPreventionToken": csrfToken(a), "cap": capabilities}, nil
}

// privileges are those that the caller holds on a path.
func (k *call) privileges(at string) []string {
	switch {
	case k.who.user == nil:
		return k.granted(k.who, at)
	case !k.who.separated: // its own grants are ignored
		return k.granted(k.who.user, at)
	}
	users := k.granted(k.who.user, at)
	return slices.DeleteFunc(slices.Clone(k.granted(k.who, at)), func(privilege string) bool { return !slices.Contains(users, privilege) })
}

// granted is the deepest entry above a path, plus that of the VM's pool.
func (c *Cluster) granted(a *account, at string) []string {
	nearest := path.Clean("/" + at)
	for nearest != "/" && !a.hasEntry(nearest) {
		nearest = path.Dir(nearest)
	}
	if id, ok := strings.CutPrefix(at, "/vms/"); ok {
		if v := c.vms[number(id, 0)]; v != nil && v.pool != "" {
			return slices.Concat(a.acl[nearest], c.granted(a, "/pool/"+v.pool))
		}
	}
	return a.acl[nearest]
}

func (a *account) hasEntry(path string) bool {
	_, found := a.acl[path]
	return found
}

func (k *call) may(path string, anyOf ...string) bool {
	return slices.ContainsFunc(k.privileges(path), func(held string) bool { return slices.Contains(anyOf, held) })
}

func (k *call) need(path string, anyOf ...string) error {
	if k.may(path, anyOf...) {
		return nil
	}
	return forbidden(path + ", " + strings.Join(anyOf, "|"))
}

func (k *call) checkRoute() error {
	path, anyOf := k.route.aclPath, k.route.anyOf
	if path == "" {
		return nil
	}
	if prefix, name, ok := strings.Cut(path, "{"); ok {
		path = prefix + k.p[strings.TrimSuffix(name, "}")]
	}
	if k.cfg.Version == 8 && slices.Contains(anyOf, "VM.GuestAgent.Unrestricted") {
		anyOf = []string{"VM.Monitor"}
	}
	return k.need(path, anyOf...)
}

func (k *call) permissions() (any, error) {
	// Anyone may ask about themselves. A token that asks about its user needs Sys.Audit.
	if id := cmp.Or(k.p["userid"], k.who.id); id != k.who.id {
		if err := k.need("/access", "Sys.Audit"); err != nil {
			return nil, err
		}
		k.who = cmp.Or(k.accounts[id], &account{id: id})
	}
	paths := []string{k.p["path"]}
	if !k.has("path") {
		paths = append(sortedKeys(k.who.acl), "/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms")
		if k.who.user != nil {
			paths = append(paths, sortedKeys(k.who.user.acl)...)
		}
		for _, v := range k.vms {
			if v.pool != "" {
				paths = append(paths, vmPath(v.id))
			}
		}
	}
	reply := object{}
	for _, path := range paths {
		held := object{}
		for _, privilege := range k.privileges(path) {
			held[privilege] = 1
		}
		if len(held) > 0 || k.has("path") {
			reply[path] = held
		}
	}
	return reply, nil
}

func vmPath(id int) string { return "/vms/" + strconv.Itoa(id) }

// needOnVM also accepts the privilege on the pool that a new VM is to join.
func (k *call) needOnVM(id int, anyOf ...string) error {
	if k.has("pool") && k.may("/pool/"+k.p["pool"], anyOf...) {
		return nil
	}
	return k.need(vmPath(id), anyOf...)
}

var optionPrivileges = func() map[string][]string {
	byOption := map[string][]string{}
	for privileges, options := range map[string]string{
		"VM.Config.CPU":     "cores cpu cpulimit cpuunits numa smp sockets vcpus",
		"VM.Config.Memory":  "memory balloon shares allow-ksm",
		"VM.Config.HWType":  "acpi hotplug kvm machine scsihw smbios tablet vga watchdog audio rng serial usb hostpci virtiofs",
		"VM.Config.Disk":    "boot bootdisk vmstatestorage unused",
		"VM.Config.Network": "net",
		"VM.PowerMgmt":      "freeze",
		"VM.Config.Options": "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot " +
			"ostype protection reboot startdate startup tdf template tags",
		"VM.Config.Cloudinit VM.Config.Network": cloudInitOptions,
	} {
		for option := range strings.FieldsSeq(options) {
			byOption[option] = strings.Fields(privileges)
		}
	}
	return byOption
}()

// listGrants shows the entries on the paths where the caller could change them.
func (k *call) listGrants() (any, error) {
	substitutes := map[string]string{"/storage": "Datastore.Allocate", "/vms": "VM.Allocate", "/pool": "Pool.Allocate"}
	list := []object{}
	for _, id := range sortedKeys(k.accounts) {
		kind := "user"
		if strings.Contains(id, "!") {
			kind = "token"
		}
		for _, at := range sortedKeys(k.accounts[id].acl) {
			visible := k.may("/access", "Sys.Audit") || k.may(at, "Permissions.Modify", substitutes[path.Dir(at)])
			if visible && id != "root@pam" { // root needs no entry
				list = append(list, object{"path": at, "type": kind, "ugid": id, "roleid": "Lab", "propagate": 1})
			}
		}
	}
	return list, nil
}
