package pve

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

const storageSize int64 = 64 << 40

type storage struct {
	name, kind string
	shared     bool
	content    []string
	path       string // only where volumes are files
	full       bool
	volumes    map[volumeKey]*volume
}

// volumeKey names a disk. Local storage has a set of volumes on each host.
type volumeKey struct {
	host *host
	name string
}

// volume is a VM's disk.
type volume struct {
	storage *storage
	volumeKey
	owner  int
	format string
	size   int64
	base   *volume // of a linked clone, except on thin LVM, which keeps no tie
	file   string  // its name to the guest driver
	pinned bool    // a clone reads through to the file
	ctime  int64
}

func (s *storage) aclPath() string           { return "/storage/" + s.name }
func (s *storage) holds(content string) bool { return slices.Contains(s.content, content) }

func (s *storage) key(h *host, name string) volumeKey {
	if s.shared {
		h = nil
	}
	return volumeKey{h, name}
}

func (v *volume) id() string {
	if v.base != nil {
		return v.storage.name + ":" + v.base.name + "/" + v.name
	}
	return v.storage.name + ":" + v.name
}

func (v *volume) isBase() bool { return strings.Contains(v.name, "base-") }

func (v *volume) canSnapshot() bool {
	return v.format == "qcow2" || v.storage.path == "" && v.storage.kind != "lvm"
}

func (v *volume) hasClones() bool {
	for _, other := range v.storage.volumes {
		if other.base == v {
			return true
		}
	}
	return false
}

func (c *Cluster) findStorage(name string) (*storage, error) {
	for _, s := range c.storages {
		if s.name == name {
			return s, nil
		}
	}
	return nil, fail("storage '%s' does not exist", name)
}

// findVolume returns the disk with a volume id as a host sees it, or nil.
func (c *Cluster) findVolume(h *host, id string) *volume {
	storageName, name, _ := strings.Cut(id, ":")
	s, err := c.findStorage(storageName)
	if err != nil {
		return nil
	}
	parts := strings.Split(name, "/") // a linked clone's id starts with its base's
	own := 1 + flag(s.path != "")
	return s.volumes[s.key(h, strings.Join(parts[max(0, len(parts)-own):], "/"))]
}

// used counts a thin volume as a hundredth of its size.
func (s *storage) used(h *host) (sum int64) {
	if s.full {
		return storageSize
	}
	for key, v := range s.volumes {
		if key == s.key(h, key.name) && s.kind == "lvm" {
			sum += v.size
		} else if key == s.key(h, key.name) {
			sum += v.size / 100
		}
	}
	return min(sum, storageSize)
}

func (s *storage) noSpace() error {
	switch s.kind {
	case "lvm":
		return fail("lvcreate error: Volume group \"%s\" has insufficient free space", s.name)
	case "lvmthin":
		return fail("lvcreate error: Cannot create new thin volume, free space in thin pool pve/data reached threshold.")
	case "zfspool":
		return fail("zfs error: cannot create volume: out of space")
	}
	return fail("unable to create image: No space left on device")
}

func (s *storage) status(h *host) object {
	used := s.used(h)
	return object{
		"type": s.kind, "content": strings.Join(s.content, ","), "shared": flag(s.shared), "active": 1, "enabled": 1,
		"total": storageSize, "used": used, "avail": storageSize - used,
	}
}

func (s *storage) listed(h *host) object {
	o := object{
		"id": "storage/" + h.name + "/" + s.name, "type": "storage", "storage": s.name, "node": h.name, "plugintype": s.kind,
		"content": strings.Join(s.content, ","), "shared": flag(s.shared), "status": "unknown",
	}
	if !h.offline {
		o["status"], o["disk"], o["maxdisk"] = "available", s.used(h), storageSize
	}
	return o
}

func (s *storage) config() object {
	o := object{"storage": s.name, "type": s.kind, "content": strings.Join(s.content, ","), "digest": strings.Repeat("0", 40)}
	maps.Copy(o, map[string]object{
		"lvm": {"vgname": s.name}, "lvmthin": {"vgname": "pve", "thinpool": "data"}, "zfspool": {"pool": "rpool/" + s.name},
	}[s.kind])
	if s.path != "" {
		o["path"] = s.path
	}
	if s.shared {
		o["shared"] = 1
	}
	return o
}

func (k *call) sees(s *storage) bool {
	return k.may(s.aclPath(), "Datastore.Audit", "Datastore.AllocateSpace")
}

func (k *call) listStorageConfigs() (any, error) {
	list := []object{}
	for _, s := range k.storages {
		if k.sees(s) && cmp.Or(k.p["type"], s.kind) == s.kind {
			list = append(list, s.config())
		}
	}
	return list, nil
}

func (k *call) storageConfig() (any, error) {
	s, err := k.findStorage(k.p["storage"])
	if err != nil {
		return nil, err
	}
	return s.config(), nil
}

func (k *call) listStorages() (any, error) {
	list := []object{}
	for _, s := range k.storages {
		if !k.sees(s) || cmp.Or(k.p["storage"], s.name) != s.name || cmp.Or(k.p["target"], k.host.name) != k.host.name && !s.shared ||
			k.p["content"] != "" && !slices.ContainsFunc(rules.List(k.p["content"]), s.holds) {
			continue
		}
		o := s.status(k.host)
		o["storage"], o["used_fraction"] = s.name, float64(s.used(k.host))/float64(storageSize)
		list = append(list, o)
	}
	return list, nil
}

func (k *call) storageStatus() (any, error) {
	s, err := k.findStorage(k.p["storage"])
	if err != nil {
		return nil, badParam("storage", "No such storage.")
	}
	return s.status(k.host), nil
}

var contentFolders = map[string]string{"iso": "template/iso", "vztmpl": "template/cache", "import": "import", "snippets": "snippets"}

// folder is where a host keeps one type of file. All hosts share the snippets,
// as these arrive over SSH at the one path that the storage's config names.
func (s *storage) folder(h *host, content string) string {
	if s.shared || h.index == 0 || content == "snippets" {
		return filepath.Join(s.path, contentFolders[content])
	}
	return filepath.Join(s.path, h.name, contentFolders[content])
}

// findFile resolves the id of an ISO, an import or a snippet, which need not exist.
// content is empty for any other id.
func (c *Cluster) findFile(h *host, id string) (path, content string) {
	storageName, name, _ := strings.Cut(id, ":")
	content, file, _ := strings.Cut(name, "/")
	s, err := c.findStorage(storageName)
	if err != nil || s.path == "" || contentFolders[content] == "" || file != filepath.Base(file) || file == ".." {
		return "", ""
	}
	return filepath.Join(s.folder(h, content), file), content
}

func (s *storage) contents(h *host) []object {
	list := []object{}
	for key, v := range s.volumes {
		if key != s.key(h, key.name) {
			continue
		}
		o := object{"volid": v.id(), "content": "images", "vmid": v.owner, "format": v.format, "size": v.size, "ctime": v.ctime}
		if s.path != "" {
			o["used"], o["parent"] = v.size/100, nil
		}
		if v.base != nil {
			o["parent"] = "../" + v.base.name
		}
		list = append(list, o)
	}
	for _, content := range s.content {
		if contentFolders[content] == "" || s.path == "" {
			continue
		}
		entries, _ := os.ReadDir(s.folder(h, content))
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && !info.IsDir() {
				format := cmp.Or(map[string]string{"iso": "iso", "snippets": "snippet"}[content], extension(entry.Name()))
				list = append(list, object{
					"volid": fmt.Sprintf("%s:%s/%s", s.name, content, entry.Name()), "content": content, "format": format,
					"size": info.Size(), "ctime": info.ModTime().Unix(),
				})
			}
		}
	}
	slices.SortFunc(list, func(a, b object) int { return cmp.Compare(fmt.Sprint(a["volid"]), fmt.Sprint(b["volid"])) })
	return list
}

func extension(name string) string { return strings.TrimPrefix(filepath.Ext(name), ".") }

// checkAccess tells whether the caller may read a volume or a file.
func (k *call) checkAccess(id string) error {
	if strings.HasPrefix(id, "/") {
		if k.who.root() {
			return nil
		}
		return fail("Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line 651.")
	}
	name, _, _ := strings.Cut(id, ":")
	s, err := k.findStorage(name)
	if err != nil || k.may(s.aclPath(), "Datastore.Allocate") {
		return err
	}
	if _, content := k.findFile(k.host, id); content == "snippets" {
		return k.need(s.aclPath(), "Datastore.Allocate")
	}
	if v := k.findVolume(k.host, id); v != nil {
		return cmp.Or(k.need(s.aclPath(), "Datastore.Audit"), k.need(vmPath(v.owner), "VM.Config.Disk"))
	}
	return k.need(s.aclPath(), "Datastore.AllocateSpace", "Datastore.Audit")
}

func (k *call) listContent() (any, error) {
	s, err := k.findStorage(k.p["storage"])
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(s.contents(k.host), func(o object) bool {
		owner, owned := o["vmid"].(int) // the vmid filter lets import files through
		return k.has("content") && o["content"] != k.p["content"] || k.checkAccess(fmt.Sprint(o["volid"])) != nil ||
			k.has("vmid") && (owned && owner != k.number("vmid", 0) || !owned && o["content"] != "import")
	}), nil
}

func (k *call) volumeID() string {
	if strings.Contains(k.p["volume"], ":") {
		return k.p["volume"]
	}
	return k.p["storage"] + ":" + k.p["volume"]
}

func (k *call) volumeInfo() (any, error) {
	id := k.volumeID()
	if err := k.checkAccess(id); err != nil {
		return nil, err
	}
	if v := k.findVolume(k.host, id); v != nil {
		return object{"path": v.file, "format": v.format, "size": v.size, "used": v.size / 100}, nil
	}
	path, content := k.findFile(k.host, id)
	info, err := os.Stat(path)
	if err != nil {
		return nil, fail("volume_size_info on '%s' failed - no format", id)
	}
	o := object{"path": path, "format": "raw", "size": info.Size(), "used": info.Size()}
	if content == "import" {
		o["format"] = extension(path)
		o["size"], err = imageSize(path, extension(path))
	}
	return o, err
}

func (k *call) deleteVolume() (any, error) {
	id := k.volumeID()
	s, err := k.findStorage(k.p["storage"])
	if err != nil {
		return nil, err
	}
	if err := k.need(s.aclPath(), "Datastore.Allocate"); err != nil {
		return nil, err
	}
	return k.startTaskAndLinger("delay", "imgdel", s.name, func() error {
		if v := k.findVolume(k.host, id); v != nil {
			if v.hasClones() {
				return fail("base volume '%s' is still in use by linked clones", v.name)
			}
			return k.freeVolume(v)
		}
		return k.lockStorage(s, func() error {
			path, _ := k.findFile(k.host, id)
			_ = os.Remove(path) // a missing file is no error
			return nil
		})
	})
}
