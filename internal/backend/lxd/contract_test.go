//go:build e2e

package lxd_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/lxdtest"
)

func TestMain(m *testing.M) { os.Exit(lxdtest.Main(m)) }

// base is a deployment's connection, and defaults with addresses from an offset that no other test uses.
func base(connection, image string, offset int) string {
	return fmt.Sprintf(`
lxd: {%s}
timeout: 5m
defaults:
  template: %s
  networks: [{subnet: 192.0.2.0/24, offset: %d, gateway: %s}]`, connection, image, offset, lxdtest.Gateway)
}

func runContract(t *testing.T, s *lxdtest.Server, base string) {
	contract.Run(t, contract.Platform{
		Open: lxd.Open, Base: base, Inventory: s.Inventory,
		Copy: func(n apply.Node) func() {
			s.LXC("copy", string(n.ID), "by-hand")
			return func() { s.LXC("delete", "by-hand") }
		},
	})
}

func TestContractOverTheSocket(t *testing.T) {
	t.Parallel()
	s := lxdtest.Start(t).Project("socket")
	runContract(t, s, base("project: socket, socket: "+s.Socket, lxdtest.Image, 10))
}

func TestContractOverTLS(t *testing.T) {
	t.Parallel()
	s := lxdtest.Start(t).Project("tls")
	runContract(t, s, base(fmt.Sprintf("project: tls, url: '%s', ca_file: %s, client_cert_file: %[3]s/client.crt, client_key_file: %[3]s/client.key",
		lxdtest.URL, s.ServerCert, s.ConfigDir), lxdtest.Seeded, 20))
}
