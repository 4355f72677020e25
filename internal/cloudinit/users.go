package cloudinit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/GehirnInc/crypt/sha512_crypt"
	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

var (
	cryptHash = regexp.MustCompile(`^\$(1|2[abxy]|5|6|7|y|gy)(\$[\w./=,+-]*)+\$[\w./]{22,}$`)
	// Under its `password` key, cloud-init takes any other hash for plain text.
	classicHash = regexp.MustCompile(`^\$(1|2[ay]|5|6)\$`)
	// cloud-init drops the doas rule of a user with any other name, such as one with a hyphen.
	doasName = regexp.MustCompile(`^\w+$`)
)

func isHash(p spec.Secret) bool { return cryptHash.MatchString(strings.TrimSpace(string(p))) }

// HashPassword gives the SHA-512 crypt hash of a password, the same for the same salt.
// A crypt hash passes through.
func HashPassword(p spec.Secret, salt string) string {
	if p == "" || isHash(p) {
		return strings.TrimSpace(string(p))
	}
	return sha512Crypt([2]string{string(p), salt})
}

var sha512Crypt = memo(func(in [2]string) string {
	salt := fmt.Sprintf("$6$%.8x", sha256.Sum256([]byte("password\x00"+in[1])))
	hash, _ := sha512_crypt.New().Generate([]byte(in[0]), []byte(salt)) // only a malformed salt fails
	return hash
})

func (r *rendering) hash(u spec.User) string {
	return HashPassword(u.Password, cmp.Or(r.Salt, r.m.Deployment.Name)+"\x00"+u.Name)
}

// users adds the accounts to ours. One that they list too is completed in place, as cloud-init
// would drop the keys of a second entry with the same name.
func (r *rendering) users(ours *yaml.Node, user, vendor *payload) {
	c := r.m.CloudInit
	login := spec.User{Name: c.User, SSHKeys: c.SSHKeys, Password: c.Password, Sudo: true}
	hasLogin := len(c.SSHKeys) > 0 || c.Password != ""
	if login.Name == "" && hasLogin && (r.Quirks.User == "root" || r.Quirks.User == "" && r.Quirks.Transactional) {
		login.Name = "root" // the image has no default user
	}
	accounts := c.Users
	if login.Name != "" {
		accounts = append([]spec.User{login}, accounts...)
	} else if hasLogin {
		r.defaultUser(ours, login)
	}

	theirs := cmp.Or(user.get("users"), vendor.get("users"))
	needsDefault := login.Name == "" && hasLogin && theirs != nil
	if len(accounts) == 0 && !needsDefault {
		return
	}
	entries := userList(theirs)
	// A list without "default" drops the image's user, which only a named login user may do.
	if theirs == nil {
		needsDefault = login.Name == "" || slices.ContainsFunc([]string{"ssh_authorized_keys", "password", "chpasswd"},
			func(key string) bool { return user.get(key) != nil || vendor.get(key) != nil })
	}
	if needsDefault && !slices.ContainsFunc(entries, func(e *yaml.Node) bool { return e.Value == "default" }) {
		entries = append([]*yaml.Node{node("default")}, entries...)
	}
	for _, u := range accounts {
		i := slices.IndexFunc(entries, func(e *yaml.Node) bool { return e.Value == u.Name || value(e, "name") == u.Name })
		if i < 0 {
			i, entries = len(entries), append(entries, node(u.Name))
		}
		if entries[i].Kind != yaml.MappingNode {
			entries[i] = mapping("name", u.Name)
		}
		r.account(entries[i], u)
		if r.Quirks.Doas && u.Sudo && !doasName.MatchString(u.Name) {
			merge(ours, mapping("write_files", list(mapping("path", "/etc/doas.conf", "append", true, "permissions", "0440", "content", "\npermit nopass "+u.Name+"\n"))))
		}
		if u.Name == "root" && len(u.SSHKeys) > 0 {
			set(ours, "disable_root", false)
		}
	}
	for _, part := range slices.Backward(user.parts) {
		if get(part.config, "users") != nil {
			set(part.config, "users", entries)
			part.edited = true
			return
		}
	}
	set(ours, "users", entries)
}

// defaultUser gives keys and a password to the image's own user.
func (r *rendering) defaultUser(ours *yaml.Node, login spec.User) {
	set(ours, "ssh_authorized_keys", login.SSHKeys)
	switch hash := r.hash(login); {
	case hash == "":
	case classicHash.MatchString(hash):
		merge(ours, mapping("password", hash, "chpasswd", mapping("expire", false)))
	default:
		r.fault("cloud_init.password", "cloud-init takes this kind of hash only for a named user", "set cloud_init.user, or give a $6$ hash")
	}
}

// account completes one entry of `users`.
func (r *rendering) account(entry *yaml.Node, u spec.User) {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return get(entry, key) != nil })
	}
	ours := mapping("ssh_authorized_keys", u.SSHKeys, "shell", u.Shell)
	if len(u.Groups) > 0 {
		set(entry, "groups", slices.Concat(words(get(entry, "groups")), items(node(u.Groups))))
	}
	if u.Name != "root" {
		set(ours, "shell", cmp.Or(u.Shell, r.Quirks.Shell))
		switch {
		case !u.Sudo:
		case r.Quirks.Doas:
			if doasName.MatchString(u.Name) {
				set(ours, "doas", list("permit nopass "+u.Name))
			}
		case !has("sudo"):
			set(ours, "sudo", "ALL=(ALL) NOPASSWD:ALL")
		}
	}
	hash := r.hash(u)
	if hash == "" && r.Quirks.Unlock {
		hash = "*"
	}
	if hash != "" && (!has("passwd", "hashed_passwd", "plain_text_passwd") || value(entry, "hashed_passwd") == "*") {
		set(entry, "hashed_passwd", hash)
		set(ours, "lock_passwd", false)
	}
	merge(entry, ours)
}

// userList reads `users` in each of its three shapes: a list, "a, b" or a mapping by name.
func userList(users *yaml.Node) []*yaml.Node {
	if users == nil || users.Kind != yaml.MappingNode {
		return slices.Clone(words(users))
	}
	var entries []*yaml.Node
	for pair := range slices.Chunk(users.Content, 2) {
		if pair[1].Kind == yaml.MappingNode {
			set(pair[1], "name", pair[0])
			entries = append(entries, pair[1])
		} else if isTrue(pair[1].Value) {
			entries = append(entries, pair[0])
		}
	}
	return entries
}

// words is items for the keys where cloud-init also takes "a, b".
func words(n *yaml.Node) []*yaml.Node {
	if n != nil && n.Kind == yaml.ScalarNode {
		n = node(strings.Fields(strings.ReplaceAll(n.Value, ",", " ")))
	}
	return items(n)
}
