package harvester

import (
	"context"
	"slices"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// planRemovals lists the chores that follow the nodes: the site's objects go in reverse, and none
// while anything that stays needs it.
func (b *Backend) planRemovals(work []*backend.Work, needed privileges) {
	absent := b.d.State == spec.Absent
	users, gone, nodesLeft := b.survivors(work)
	if absent && nodesLeft {
		return
	}
	declared := map[ref]*member{}
	for _, m := range b.site {
		declared[m.ref] = m
	}
	var unnamed []string
	for _, k := range slices.Backward(siteKinds) {
		for _, o := range slices.Backward(b.inventory.all(k)) {
			r := ref{k, o.ID()}
			switch m := declared[r]; {
			case gone[r], k == kube.Volume && o.Leaving() && !b.owns(o):
				continue
			case !b.owns(o), m != nil && !absent:
			case m == nil && !b.d.Prune && (!absent || len(b.d.Groups) > 0):
				unnamed = append(unnamed, r.String())
			case k == kube.Volume && (m == nil || !m.deletable):
				b.warn("%s stays, with its data; to delete it, declare it with `delete_data: true` and run `state: absent`", r)
			case len(users[r]) > 0:
				b.warn("%s stays, as it is used by %s", r, spec.Names(users[r]))
			case b.inventory.needed[r]:
				b.warn("%s stays, as the input refers to it", r)
			default:
				needed.need("harvester", k, o.Namespace(), "delete")
				b.chores = append(b.chores, b.removal(r, o))
				continue
			}
			for _, used := range b.inventory.uses(k, o) {
				users[used] = append(users[used], r.String())
			}
		}
	}
	if slices.Reverse(unnamed); len(unnamed) > 0 {
		b.warn("%s: not in the input and left alone; `prune: true` removes what is ours", spec.Names(unnamed))
	}
}

// survivors foresees the VMs after this work: who then uses what, and which volumes are gone.
func (b *Backend) survivors(work []*backend.Work) (users map[ref][]string, gone map[ref]bool, nodesLeft bool) {
	users, gone = map[ref][]string{}, map[ref]bool{}
	byID := map[string]*backend.Work{}
	for _, w := range work {
		if w.Machine != nil {
			byID[w.Machine.ID] = w
		}
	}
	for _, vm := range b.inventory.all(kube.VM) {
		lose := func(claims ...string) {
			for _, claim := range claims {
				gone[ref{kube.Volume, kube.ID(vm.Namespace(), claim)}] = true
			}
		}
		w := byID[vm.ID()]
		switch {
		case w == nil:
		case w.Remove:
			lose(b.doomed(&w.Target)...)
			continue
		case w.Replace || w.Create:
			r := recordOf(w.Mark, vm)
			lose(with(r.OldRoots, claimOf(vm, r.Root))...)
			vm = vm.Copy()
			applyDiffs(vm, slices.DeleteFunc(b.compare(&w.Target, vm), func(d backend.Diff) bool { return w.Node.Ignores(d.Field) }))
		case w.Update:
			vm = vm.Copy()
			applyDiffs(vm, w.Diffs)
		}
		nodesLeft = nodesLeft || b.ours(vm) && (w == nil || !w.Release)
		for _, used := range b.inventory.uses(kube.VM, vm) {
			users[used] = append(users[used], kube.VM.Title(vm.ID()))
		}
	}
	return users, gone, nodesLeft
}

func (b *Backend) removal(r ref, o kube.Object) backend.Chore {
	reason := "the state is absent"
	if b.d.State != spec.Absent {
		reason = "it is pruned"
	}
	return backend.Chore{Name: r.String(), Action: "remove", Reason: reason, Do: func(ctx context.Context) error {
		// Volumes that an earlier run began to delete still count for Harvester's webhooks.
		for _, volume := range b.inventory.objects[kube.Volume] {
			if volume.Leaving() && slices.Contains(b.inventory.uses(kube.Volume, volume), r) {
				if err := b.Delete(ctx, kube.Volume, volume, b.timeout); err != nil {
					return err
				}
			}
		}
		switch now, err := b.Get(ctx, r.kind, r.id); {
		case now == nil:
			return err
		case !b.owns(now):
			return backend.ErrRaced
		}
		return b.Delete(ctx, r.kind, o, b.timeout)
	}}
}
