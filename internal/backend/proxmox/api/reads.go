package api

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
)

func get[T any](ctx context.Context, c *Client, path string, params Params) (T, error) {
	var out T
	err := c.Get(ctx, path, params, &out)
	return out, err
}

// Version is a Proxmox VE release.
type Version struct{ Major, Minor int }

// AtLeast compares with a release.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// AgentPrivilege is this release's name for VM.GuestAgent.<kind>; before 9 one privilege covered all kinds.
func (v Version) AgentPrivilege(kind string) string {
	if v.Major < 9 {
		return "VM.Monitor"
	}
	return "VM.GuestAgent." + kind
}

// Version is the release that answered when the client was opened.
func (c *Client) Version() Version { return c.version }

// Resource is a row of the cluster's list. ID, Host, Pool, Tags and Lock are live. The rest may
// be 10 s old: empty for a new VM, and the previous owner's for a reused id.
type Resource struct {
	Type     string `json:"type"` // qemu or lxc
	ID       Int    `json:"vmid"`
	Host     string `json:"node"`
	Pool     String `json:"pool"`
	Tags     String `json:"tags"`
	Lock     string `json:"lock"`
	Name     String `json:"name"`
	Status   string `json:"status"`
	Template Bool   `json:"template"`
	MaxMem   Int    `json:"maxmem"`
	MaxDisk  Int    `json:"maxdisk"`
	HAState  string `json:"hastate"`
}

// VM locates the resource.
func (r Resource) VM() VM { return VM{r.Host, int(r.ID)} }

// Resources lists the VMs and containers that the caller may see, by id.
func (c *Client) Resources(ctx context.Context) ([]Resource, error) {
	list, err := get[[]Resource](ctx, c, "/cluster/resources", Params{"type": "vm"})
	slices.SortFunc(list, func(a, b Resource) int { return cmp.Compare(a.ID, b.ID) })
	return list, err
}

// VMs lists one host's VMs with their live name, status and template flag, but no pool.
func (c *Client) VMs(ctx context.Context, host string) ([]Resource, error) {
	list, err := get[[]Resource](ctx, c, Path("nodes", host, "qemu"), nil)
	for i := range list {
		list[i].Type, list[i].Host = "qemu", host
	}
	slices.SortFunc(list, func(a, b Resource) int { return cmp.Compare(a.ID, b.ID) })
	return list, err
}

// Node is a host. Its sizes are 0 without Sys.Audit.
type Node struct {
	Name   string `json:"node"`
	Status string `json:"status"`
	MaxMem Int    `json:"maxmem"`
	Mem    Int    `json:"mem"`
	MaxCPU Int    `json:"maxcpu"`
}

// Online reports whether the host is up.
func (n Node) Online() bool { return n.Status == "online" }

// Nodes lists the hosts by name.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	list, err := get[[]Node](ctx, c, "/nodes", nil)
	slices.SortFunc(list, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return list, err
}

// Storage is a storage as one host sees it.
type Storage struct {
	Name    string `json:"storage"`
	Type    string `json:"type"`
	Content string `json:"content"`
	Shared  Bool   `json:"shared"`
	Active  Bool   `json:"active"`
	Enabled Bool   `json:"enabled"`
	Total   Int    `json:"total"`
	Avail   Int    `json:"avail"`
}

// Accepts reports whether the storage is up and takes a kind of content: images, import, iso or snippets.
func (s Storage) Accepts(content string) bool {
	return bool(s.Active) && slices.Contains(strings.Split(s.Content, ","), content)
}

// DiskFormat is the format to ask for so that a new disk allows snapshots and linked clones;
// "" where the storage has only one.
func (s Storage) DiskFormat() string {
	if slices.Contains([]string{"dir", "nfs", "cifs", "glusterfs"}, s.Type) {
		return "qcow2"
	}
	return ""
}

// Storages lists the storages of a host that the caller may use, by name.
func (c *Client) Storages(ctx context.Context, host string) ([]Storage, error) {
	list, err := get[[]Storage](ctx, c, Path("nodes", host, "storage"), nil)
	slices.SortFunc(list, func(a, b Storage) int { return cmp.Compare(a.Name, b.Name) })
	return list, err
}

// Volume is a disk or a file on a storage.
type Volume struct {
	ID      string `json:"volid"`
	Content string `json:"content"`
	Size    Int    `json:"size"`
	VMID    Int    `json:"vmid"`
	Created Int    `json:"ctime"`
}

// Volumes lists a storage's volumes of one kind of content, or all for "".
func (c *Client) Volumes(ctx context.Context, host, storage, content string) ([]Volume, error) {
	params := Params{}
	if content != "" {
		params["content"] = content
	}
	return get[[]Volume](ctx, c, Path("nodes", host, "storage", storage, "content"), params)
}

// Bridges lists the bridges and SDN networks of a host that the caller may use, by name.
func (c *Client) Bridges(ctx context.Context, host string) ([]string, error) {
	list, err := get[[]struct{ Iface string }](ctx, c, Path("nodes", host, "network"), Params{"type": "any_bridge"})
	names := make([]string, len(list))
	for i, b := range list {
		names[i] = b.Iface
	}
	slices.Sort(names)
	return names, err
}

// NextID is the lowest free VM id. It reserves nothing: creating the VM is the claim.
func (c *Client) NextID(ctx context.Context) (int, error) {
	id, err := get[Int](ctx, c, "/cluster/nextid", nil)
	return int(id), err
}

// IDFree reports whether no VM has the id, even one that the caller may not see.
func (c *Client) IDFree(ctx context.Context, id int) (bool, error) {
	err := c.Get(ctx, "/cluster/nextid", Params{"vmid": id}, nil)
	if IsIDTaken(err) {
		return false, nil
	}
	return err == nil, err
}

// Config reads a VM's configuration, with pending changes merged in.
func (c *Client) Config(ctx context.Context, vm VM) (Config, error) {
	return get[Config](ctx, c, vm.Path("config"), nil)
}

// Status reads a VM's live state.
func (c *Client) Status(ctx context.Context, vm VM) (Resource, error) {
	r, err := get[Resource](ctx, c, vm.Path("status", "current"), nil)
	r.Type, r.Host = "qemu", vm.Host
	return r, err
}

// Permissions maps a path to the privileges held there, and each to whether it reaches the paths below.
type Permissions map[string]map[string]Bool

// Permissions reads the caller's effective privileges.
func (c *Client) Permissions(ctx context.Context) (Permissions, error) {
	return get[Permissions](ctx, c, "/access/permissions", nil)
}

// Has reports whether a privilege is held on a path, such as /vms/100. The nearest grant that
// reaches the path decides, as it replaces those above it.
func (p Permissions) Has(at, privilege string) bool {
	if held, listed := p[at]; listed {
		_, ok := held[privilege]
		return ok
	}
	for at = path.Clean("/" + at); at != "/"; {
		at = path.Dir(at)
		for _, reaches := range p[at] {
			if reaches {
				return bool(p[at][privilege])
			}
		}
	}
	return false
}
