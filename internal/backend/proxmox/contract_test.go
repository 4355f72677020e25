package proxmox_test

import (
	"fmt"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("Proxmox ", version), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, lab.Options{Hosts: 2, PVE: version})
			contract.Run(t, contract.Platform{Open: s.Open, Base: s.Base, Inventory: s.inventory, Copy: func(n apply.Node) func() {
				s.byHand(n.Name, "POST", "/clone", labtest.Params{"newid": 777, "name": "copy", "full": 1})
				return func() { s.byHand("copy", "DELETE", "", nil) }
			}})
		})
	}
}
