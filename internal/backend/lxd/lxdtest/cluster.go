//go:build e2e

package lxdtest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// ClusterURL is the address of the first member of the cluster.
const ClusterURL = "https://127.0.0.1:8451"

// StartCluster makes a cluster of the members "one" and "two", with a dir pool and the image Tiny, and returns the
// first. Its default profile has no NIC. Only one test may call it.
func StartCluster(t testing.TB) *Server {
	t.Helper()
	Start(t) // it makes sure of the namespaces
	join := func(name string, port int, cluster map[string]any) *Server {
		s := newServer("/run/lxd-"+name, "/run/lxc-config-"+name)
		s.t = t
		if err := s.launch(); err != nil {
			t.Fatal(err)
		}
		address := fmt.Sprint("127.0.0.1:", port)
		cluster["enabled"] = true
		cluster["server_name"] = name
		cluster["server_address"] = address
		preseed, _ := json.Marshal(map[string]any{"config": map[string]string{"core.https_address": address}, "cluster": cluster})
		setup := exec.Command(s.daemon(), "init", "--preseed")
		setup.Env = append(os.Environ(), s.Env...)
		setup.Stdin = strings.NewReader(string(preseed))
		if out, err := setup.CombinedOutput(); err != nil {
			t.Fatalf("joining %s: %v\n%s", name, err, out)
		}
		return s
	}
	one := join("one", 8451, map[string]any{})
	one.ServerCert = "/run/lxd-one/cluster.crt"
	one.LXC("config", "set", "core.trust_password=first")
	one.LXC("storage", "create", Pool, "dir", "--target", "one")
	one.LXC("storage", "create", Pool, "dir")
	join("two", 8452, map[string]any{
		"cluster_address": strings.TrimPrefix(ClusterURL, "https://"), "cluster_certificate_path": one.ServerCert, "cluster_password": "first",
	})
	one.LXC("config", "unset", "core.trust_password")
	one.LXC("profile", "device", "add", "default", "root", "disk", "path=/", "pool="+Pool)
	one.Import("tiny.tar", Tiny)
	return one
}
