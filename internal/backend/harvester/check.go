package harvester

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Check names the new VMs, plans the site's chores, and asks whether the login may do it all.
// Capacity is the scheduler's to judge, when a VM starts.
func (b *Backend) Check(ctx context.Context, work []*backend.Work) (warnings []string, faults spec.Faults, err error) {
	needed := privileges{}
	var kept []string
	for _, w := range work {
		path := "harvester.namespace"
		if w.Machine == nil {
			w.Mark.ID = kube.ID(b.namespaceOf(w.Node), w.Node.VMName)
			if w.Node.Harvester.Namespace != "" {
				path = w.Node.Path(path)
			}
		}
		namespace, _ := kube.Split(w.Mark.ID)
		if w.Writes() {
			needed.need(path, kube.VM, namespace, "update")
		}
		if w.Create {
			needed.need(path, kube.VM, namespace, "create")
		}
		if w.Create || w.Replace {
			needed.need(path, kube.Secret, namespace, "create", "get", "delete")
			needed.need(path, kube.Volume, namespace, "delete")
		}
		if w.Remove {
			needed.need(path, kube.VM, namespace, "delete")
			needed.need(path, kube.Volume, namespace, "update", "delete")
			vm := vmOf(w.Machine)
			disks := recordOf(w.Mark, vm).Disks
			for _, name := range slices.Sorted(maps.Keys(disks)) {
				if disks[name] {
					kept = append(kept, kube.ID(namespace, claimOf(vm, name)))
				}
			}
		}
	}
	if len(kept) > 0 {
		b.warn("kept disks stay as volumes, for later nodes of the same names (%s); delete those by hand to lose them", spec.Names(kept))
	}
	b.chores = nil
	if b.d.State != spec.Absent {
		b.planSite(needed)
	}
	b.planRemovals(work, needed)
	denied, err := b.allowed(ctx, needed)
	return b.warnings, slices.Concat(b.faults, denied), err
}

// Chores are the changes to the site.
func (b *Backend) Chores([]*backend.Work) []backend.Chore { return b.chores }

func (b *Backend) warn(format string, args ...any) {
	b.warnings = append(b.warnings, fmt.Sprintf(format, args...))
}
