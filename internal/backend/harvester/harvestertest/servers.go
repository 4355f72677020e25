//go:build e2e

package harvestertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
)

// The logins. The tenant may do only what a test grants it.
const (
	adminToken  = "admin-token-0123456789"
	tenantToken = "tenant-token-0123456789"
)

var programs = []string{"etcd", "kube-apiserver", "kube-controller-manager"}

// freeAddresses are distinct, as all are held until the last is picked.
func freeAddresses(n int) (addresses []*net.TCPAddr) {
	for range n {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		defer listener.Close()
		addresses = append(addresses, listener.Addr().(*net.TCPAddr))
	}
	return addresses
}

func (c *Cluster) write(name string, text []byte) string {
	path := filepath.Join(c.dir, name)
	check(os.WriteFile(path, text, 0o600))
	return path
}

func (c *Cluster) launch(program string, args ...string) {
	log := must(os.Create(filepath.Join(c.dir, program+".log")))
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(cmd.Start())
	c.stops = append(c.stops, func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// launchAPI starts etcd and the API server, and returns the latter's address and authority.
func (c *Cluster) launchAPI() (url, caFile string) {
	addresses := freeAddresses(3)
	etcd := "http://" + addresses[0].String()
	peer := "http://" + addresses[1].String()
	c.launch("etcd", "--data-dir", filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	der := must(x509.MarshalECPrivateKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	key := c.write("accounts.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
	tokens := c.write("tokens.csv", fmt.Appendf(nil, "%s,admin,1,system:masters\n%s,tenant,2\n", adminToken, tenantToken))
	c.launch("kube-apiserver", "--etcd-servers", etcd, "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1",
		"--secure-port", fmt.Sprint(addresses[2].Port), "--cert-dir", c.dir, "--endpoint-reconciler-type", "none",
		"--service-cluster-ip-range", "198.51.100.0/24", "--token-auth-file", tokens, "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://127.0.0.1", "--service-account-key-file", key, "--service-account-signing-key-file", key)
	return "https://" + addresses[2].String(), filepath.Join(c.dir, "apiserver.crt")
}

// launchCollector starts Kubernetes' own garbage collector, and its guard of volumes.
func (c *Cluster) launchCollector(kubeconfig string) {
	c.launch("kube-controller-manager", "--kubeconfig", kubeconfig, "--controllers", "garbagecollector,pvc-protection",
		"--leader-elect=false", "--secure-port", "0", "--kube-api-qps", "1000", "--kube-api-burst", "1000")
}

// kubeconfig writes one that holds all that it needs, as Harvester's do.
func (c *Cluster) kubeconfig(name, url string, ca []byte, token string) string {
	return c.write(name, must(yaml.Marshal(kube.Parse[any](kube.JSON(kube.Object{
		"apiVersion": "v1", "kind": "Config", "current-context": "local",
		"clusters": []kube.Object{{"name": "local", "cluster": kube.Object{"server": url, "certificate-authority-data": ca}}},
		"users":    []kube.Object{{"name": "local", "user": kube.Object{"token": token}}},
		"contexts": []kube.Object{{"name": "local", "context": kube.Object{"cluster": "local", "user": "local"}}},
	})))))
}

func fromYAML(text []byte) kube.Object {
	var tree any
	check(yaml.Unmarshal(text, &tree))
	return kube.Parse[map[string]any](kube.JSON(tree))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
