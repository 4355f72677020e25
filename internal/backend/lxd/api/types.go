package api

import (
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Server is what a server says of itself.
type Server struct {
	Auth       string   `json:"auth"`
	Extensions []string `json:"api_extensions"`
	// Config is shown only to an administrator.
	Config      map[string]any `json:"config"`
	Environment struct {
		// Product is "lxd" or "incus".
		Product   string `json:"server"`
		Name      string `json:"server_name"`
		Clustered bool   `json:"server_clustered"`
		// Drivers reads "lxc", or "lxc | qemu" where VMs can run.
		Drivers string `json:"driver"`
	} `json:"environment"`
}

// Operation is work that goes on after its request was answered.
type Operation struct {
	ID          string              `json:"id"`
	Class       string              `json:"class"`
	Description string              `json:"description"`
	Status      string              `json:"status"`
	StatusCode  int                 `json:"status_code"`
	Err         string              `json:"err"`
	Resources   map[string][]string `json:"resources"`
	Metadata    map[string]any      `json:"metadata"`
}

// Running reports that it has not ended.
func (op Operation) Running() bool { return op.StatusCode < 200 }

// Instances names those that it works on.
func (op Operation) Instances() (names []string) {
	entity, _ := op.Metadata["entity_url"].(string) // where LXD 6 names a new one
	for _, link := range append(slices.Concat(slices.Collect(maps.Values(op.Resources))...), entity) {
		if u, err := url.Parse(link); err == nil {
			if name, ok := strings.CutPrefix(u.Path, Path("instances")+"/"); ok {
				names = append(names, name)
			}
		}
	}
	return names
}

// Devices are an instance's or a profile's devices, by name.
type Devices map[string]map[string]string

// Root is the name of the root disk, or "".
func (d Devices) Root() string {
	for _, name := range slices.Sorted(maps.Keys(d)) {
		if d[name]["type"] == "disk" && d[name]["path"] == "/" {
			return name
		}
	}
	return ""
}

// Has reports whether any device has that value for a key.
func (d Devices) Has(key, value string) bool {
	for _, device := range d {
		if device[key] == value {
			return true
		}
	}
	return false
}

func (d Devices) clone() Devices {
	copied := Devices{}
	for name, device := range d {
		copied[name] = maps.Clone(device)
	}
	return copied
}

// NICs names the NICs, in order.
func (d Devices) NICs() []string {
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(d), spec.NaturalOrder), func(name string) bool { return d[name]["type"] != "nic" })
}

// Settings are the part of an instance that can be written.
type Settings struct {
	Architecture string            `json:"architecture,omitempty"`
	Config       map[string]string `json:"config"`
	Devices      Devices           `json:"devices"`
	Profiles     []string          `json:"profiles"`
	Description  string            `json:"description"`
	Ephemeral    bool              `json:"ephemeral"`
}

// Instance is a container or a VM.
type Instance struct {
	Settings
	Name            string            `json:"name"`
	Type            string            `json:"type"`
	Status          string            `json:"status"`
	Location        string            `json:"location"`
	Project         string            `json:"project"`
	ExpandedConfig  map[string]string `json:"expanded_config"`
	ExpandedDevices Devices           `json:"expanded_devices"`
	// LastUsed is when it was last started, and no later than 1970 if it never was.
	LastUsed time.Time `json:"last_used_at"`
}

// Clone is a copy whose options and devices can be changed.
func (i *Instance) Clone() *Instance {
	copied := *i
	copied.Config, copied.ExpandedConfig = map[string]string{}, map[string]string{}
	maps.Copy(copied.Config, i.Config)
	maps.Copy(copied.ExpandedConfig, i.ExpandedConfig)
	copied.Devices = i.Devices.clone()
	copied.ExpandedDevices = i.ExpandedDevices.clone()
	return &copied
}

// Running is true of a frozen instance too: it has to be stopped like any other.
func (i *Instance) Running() bool { return i.Status != "Stopped" }

// ProtectKey is the option that keeps an instance from being deleted.
const ProtectKey = "security.protection.delete"

// Protected reports that it, or one of its profiles, has ProtectKey on.
func (i *Instance) Protected() bool { return True(i.ExpandedConfig[ProtectKey]) }

// Unreadable reports that this is only the name of an instance on a member that cannot be reached.
func (i *Instance) Unreadable() bool { return i.Status == "Error" && len(i.Config) == 0 }

// Creation is the request for a new instance.
type Creation struct {
	Settings
	Name   string      `json:"name"`
	Type   string      `json:"type"`
	Source ImageSource `json:"source"`
}

// State is a running instance's NICs, by their names in the guest.
type State struct {
	Network map[string]struct {
		MAC       string `json:"hwaddr"`
		Addresses []struct {
			Address string `json:"address"`
			Scope   string `json:"scope"`
		} `json:"addresses"`
	} `json:"network"`
}

// Addresses lists the global addresses of those NICs, so that bridges inside the guest are left out.
func (s State) Addresses(macs ...string) (all []netip.Addr) {
	for _, mac := range macs {
		for _, name := range slices.Sorted(maps.Keys(s.Network)) {
			for _, a := range s.Network[name].Addresses {
				if a.Scope == "global" && strings.EqualFold(s.Network[name].MAC, mac) {
					all = append(all, backend.ParseAddresses(a.Address)...)
				}
			}
		}
	}
	return all
}

// Profile is a set of options and devices that instances share.
type Profile struct {
	Name    string            `json:"name"`
	Config  map[string]string `json:"config"`
	Devices Devices           `json:"devices"`
}

// Network is a managed network, or an interface of the host.
type Network struct {
	Name    string            `json:"name"`
	Type    string            `json:"type"`
	Managed bool              `json:"managed"`
	Config  map[string]string `json:"config"`
}

// Image is an image in the project's store.
type Image struct {
	Fingerprint string            `json:"fingerprint"`
	Type        string            `json:"type"`
	Properties  map[string]string `json:"properties"`
	Aliases     []Alias           `json:"aliases"`
}

// Called reports whether the image has that alias.
func (i *Image) Called(alias string) bool {
	return slices.ContainsFunc(i.Aliases, func(a Alias) bool { return a.Name == alias })
}

// Alias is a name of an image.
type Alias struct {
	Name   string `json:"name"`
	Target string `json:"target,omitempty"`
}

// True reads a flag as LXD does.
func True(value string) bool {
	return slices.Contains([]string{"true", "1", "yes", "on"}, strings.ToLower(value))
}

// False reports a flag that is turned off, and not just unset.
func False(value string) bool { return value != "" && !True(value) }

// Bytes reads a size as LXD does, for which GB is decimal. It is 0 for a share, such as "50%".
func Bytes(size string) int64 {
	read := units.FromHumanSize
	if strings.HasSuffix(size, "iB") {
		read = units.RAMInBytes
	}
	n, _ := read(size)
	return max(n, 0)
}

// Size writes a whole number of MiB.
func Size[T ~int64](bytes T) string { return compare.Bytes(int64(bytes) / units.MiB * units.MiB) }
