package plan

import (
	"regexp"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// nicField matches a field of a NIC that exists, and nicLink the two that say what it is plugged into.
var (
	nicField = regexp.MustCompile(`^networks\[\d+\]\.`)
	nicLink  = regexp.MustCompile(`^networks\[\d+\]\.(bridge|vlan|trunks)$`)
)

// splitWaiting takes out the differences that belong to a pending replacement. The guest's old seed
// expects its NICs where they are, and its old disk boots with the firmware that it has.
func splitWaiting(diffs, pending []backend.Diff) (now, waiting []backend.Diff) {
	isPending := func(field string) bool {
		return slices.ContainsFunc(pending, func(diff backend.Diff) bool { return diff.Field == field })
	}
	for _, diff := range diffs {
		dropsNIC := spec.Within(diff.Field, "networks") && !nicField.MatchString(diff.Field) && diff.New == ""
		rewires := dropsNIC || nicLink.MatchString(diff.Field) || (nicField.MatchString(diff.Field) && diff.Class == backend.Restart)
		changesBoot := spec.Within(diff.Field, "firmware", "secure_boot", "machine")
		if (rewires && isPending("networks")) || (changesBoot && isPending("template")) {
			waiting = append(waiting, diff)
		} else {
			now = append(now, diff)
		}
	}
	return now, waiting
}

// holdBackRewiring makes it take a restart when NICs trade networks, as they do when `networks` is put in another
// order. The guest's leases would be for the wrong networks.
func holdBackRewiring(live, restart []backend.Diff) (stillLive, nowRestart []backend.Diff) {
	links := slices.DeleteFunc(slices.Clone(live), func(diff backend.Diff) bool { return !nicLink.MatchString(diff.Field) })
	trades := slices.ContainsFunc(links, func(one backend.Diff) bool {
		return slices.ContainsFunc(links, func(other backend.Diff) bool { return one.Field != other.Field && one.New == other.Old })
	})
	if !trades {
		return live, restart
	}
	for i := range links {
		links[i].Class = backend.Restart
	}
	stillLive = slices.DeleteFunc(slices.Clone(live), func(diff backend.Diff) bool { return nicLink.MatchString(diff.Field) })
	return stillLive, slices.Concat(restart, links)
}
