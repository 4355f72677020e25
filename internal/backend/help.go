package backend

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Sleep pauses for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// everywhere are the fields that planning and the seed take care of, whatever the platform.
var everywhere = []string{
	"template", "distro", "state", "vm_name", "fqdn", "cloud_init", "reboot_window", "ignore_changes", "adopt", "moved_from", "release",
	"networks[].interface", "networks[].dhcp", "networks[].subnet", "networks[].address", "networks[].gateway",
	"networks[].subnet6", "networks[].address6", "networks[].gateway6", "networks[].ipv6",
	"networks[].offset", "networks[].limit", "networks[].exclude", "networks[].dns", "networks[].search",
	"networks[].routes", "networks[].metric",
}

// Unhonoured refuses by name each declared field that the platform has no use for. honoured lists
// fields such as "cores" and "networks[].mtu", or whole blocks such as "disks[]".
func Unhonoured(n *spec.Node, platform string, honoured ...string) (faults spec.Faults) {
	honoured = slices.Concat(honoured, everywhere)
	for _, field := range n.Declared() {
		general := field
		if list, rest, indexed := strings.Cut(field, "["); indexed {
			general = list + "[" + strings.TrimLeftFunc(rest, unicode.IsDigit)
		}
		if !slices.ContainsFunc(honoured, func(h string) bool {
			return general == h || strings.HasPrefix(general, h+".") || strings.HasPrefix(general, h+"[")
		}) {
			faults.Add(n.Path(field), platform+" cannot honour this option", "drop it")
		}
	}
	return faults
}
