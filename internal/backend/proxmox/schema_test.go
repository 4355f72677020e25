//go:build e2e

package proxmox_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func init() {
	var mu sync.Mutex
	schemas := map[int]labtest.Schema{}
	audit = func(t *testing.T, requests []labtest.Request) {
		mu.Lock()
		defer mu.Unlock()
		for _, version := range []int{8, 9} {
			if schemas[version] == nil {
				schemas[version] = labtest.LoadSchema(t, version)
			}
			for _, r := range requests {
				if version == 8 && strings.HasPrefix(r.Path, "/cluster/ha/rules") {
					continue // sent only to Proxmox 9: the lab of version 8 would refuse it
				}
				if faults := schemas[version].Check(r); len(faults) > 0 {
					t.Errorf("%s %s breaks the schema of Proxmox %d: %q", r.Method, r.Path, version, faults)
				}
			}
		}
	}
}
