package backend_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
)

func TestAFloodOfAddressesIsReadQuicklyAndEachOnce(t *testing.T) {
	const count = 200_000
	var texts []string
	addr := netip.MustParseAddr("2001:db8::")
	for range count {
		addr = addr.Next()
		texts = append(texts, addr.String(), addr.String()+"/64")
	}
	began := time.Now()
	addresses := backend.ParseAddresses(texts...)
	if took := time.Since(began); took > 10*time.Second {
		t.Errorf("it took %s", took)
	}
	if len(addresses) != count || addresses[count-1] != addr {
		t.Errorf("%d addresses, want %d in their order", len(addresses), count)
	}
}
