package api

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// userConfig is the configuration of the user's lxc or incus command.
type userConfig struct {
	Default string            `yaml:"default-remote"`
	Remotes map[string]remote `yaml:"remotes"`
	dir     string
}

type remote struct {
	Addr     string `yaml:"addr"`
	Protocol string `yaml:"protocol"`
	Project  string `yaml:"project"`
	AuthType string `yaml:"auth_type"`
}

const simplestreams = "simplestreams"

// readConfig reads the first configuration there is or, given a remote, the first that has it.
func readConfig(dir, wanted string) (*userConfig, error) {
	home, _ := os.UserHomeDir()
	dirs := []string{filepath.Join(home, "snap/lxd/common/config"), filepath.Join(home, ".config/lxc"), filepath.Join(home, ".config/incus")}
	if dir != "" {
		if _, err := os.Stat(dir); err != nil {
			return nil, spec.Fault{Path: "lxd.config_dir", Problem: err.Error(), Remedy: "name the folder that holds config.yml"}
		}
	}
	dir = cmp.Or(dir, os.Getenv("LXD_CONF"), os.Getenv("INCUS_CONF"))
	if dir != "" {
		dirs = []string{dir}
	}
	var first *userConfig
	for _, dir := range dirs {
		c := &userConfig{dir: dir}
		file := filepath.Join(dir, "config.yml")
		text, err := spec.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = yaml.Unmarshal(text, c)
		}
		if err != nil {
			return nil, spec.Fault{Path: "lxd.config_dir", Problem: fmt.Sprintf("reading %s: %v", file, err), Remedy: "mend the file, or name another folder"}
		}
		if _, has := c.Remotes[wanted]; has {
			return c, nil
		}
		first = cmp.Or(first, c)
	}
	return cmp.Or(first, &userConfig{dir: dirs[0]}), nil
}

// file is the path of the first of those files that the configuration has, or "".
func (c *userConfig) file(names ...string) string {
	for _, name := range names {
		if _, err := os.Stat(filepath.Join(c.dir, name)); err == nil {
			return filepath.Join(c.dir, name)
		}
	}
	return ""
}

// remotes adds those that the command knows without being told.
func (c *userConfig) remotes(incus bool) map[string]remote {
	const ubuntu = "https://cloud-images.ubuntu.com"
	all := map[string]remote{"local": {Addr: "unix://"}}
	for name, addr := range map[string]string{
		"images": "https://images.lxd.canonical.com", "ubuntu": ubuntu + "/releases", "ubuntu-daily": ubuntu + "/daily",
		"ubuntu-minimal": ubuntu + "/minimal/releases", "ubuntu-minimal-daily": ubuntu + "/minimal/daily",
	} {
		all[name] = remote{Addr: addr, Protocol: simplestreams}
	}
	if incus {
		// It cannot read Ubuntu's streams.
		all = map[string]remote{"local": all["local"], "images": {Addr: "https://images.linuxcontainers.org", Protocol: simplestreams}}
	}
	maps.Copy(all, c.Remotes)
	return all
}

// localSocket is where the commands look for the daemon.
func localSocket() (string, error) {
	for _, product := range []string{"LXD", "INCUS"} {
		if socket := os.Getenv(product + "_SOCKET"); socket != "" {
			return socket, nil
		}
		if dir := os.Getenv(product + "_DIR"); dir != "" {
			return filepath.Join(dir, "unix.socket"), nil
		}
	}
	usual := []string{"/var/snap/lxd/common/lxd/unix.socket", "/var/lib/lxd/unix.socket", "/run/incus/unix.socket", "/var/lib/incus/unix.socket"}
	for _, socket := range usual {
		if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
			return socket, nil
		}
	}
	return "", spec.Fault{Path: "lxd", Problem: "this machine has no socket of LXD or Incus", Remedy: "give url, remote or socket"}
}
