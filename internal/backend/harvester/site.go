package harvester

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// siteObject is one declared object of the site.
type siteObject struct {
	ref
	path string
	spec.HarvesterObject
	// deletable lets a volume go with its data.
	deletable bool
	// define checks the options against the objects before this one. It gives the object as it
	// is with none of them, and the comparison with all of them.
	define func() (bare kube.Object, compare func(*objectComparison))

	// have is nil for an object that does not exist, and fresh is what would be created.
	have, fresh kube.Object
	// diffs says how have differs from what is declared.
	diffs objectComparison
}

func (m *siteObject) place(namespace string, common spec.HarvesterObject) {
	m.id = kube.ID(namespace, m.id)
	m.HarvesterObject = common
}

// owner is the ownerKey of an object of ours. It holds the object's id, so that a copy is not ours.
func (b *Backend) owner(id string) string { return b.deployment.Name + " " + id }

func (b *Backend) owns(o kube.Object) bool { return o.Annotation(ownerKey) == b.owner(o.ID()) }

// renews reports whether an object must give way to a new one: it is on its way out, or a failed download of ours.
func (b *Backend) renews(m *siteObject) bool {
	failedDownload := m.kind == kube.Image && b.owns(m.have) && imageFailure(m.have) != ""
	return m.have.Leaving() || (failedDownload && !b.inUse(m.ref))
}

func (b *Backend) inUse(image ref) bool {
	return slices.ContainsFunc(b.inventory.all(kube.Volume), func(volume kube.Object) bool { return volume.Annotation(imageKey) == image.id })
}

// compareSite compares each declared object with the cluster, and enters it in the inventory as it will be.
func (b *Backend) compareSite() {
	for _, m := range b.site {
		m.have = b.inventory.get(m.kind, m.id)
		if b.deployment.State == spec.Absent {
			continue
		}
		if b.inventory.objects[m.kind] == nil {
			b.faults.Add(m.path, "the login may not list "+m.kind.Resource+", or the cluster has none", "grant it that, or drop the object")
			continue
		}
		checkLabels(m.path+".tags", tagPrefix, m.Tags, &b.faults)
		bare, compareOptions := m.define()
		differences := func(o kube.Object) *objectComparison {
			c := &objectComparison{object: o}
			compareOptions(c)
			c.annotation("description", descriptionKey, m.Description, live)
			compareTags(&c.Collector, "tags", o, m.Tags)
			return c
		}
		m.fresh = bare
		differences(bare).Edit(m.fresh)
		m.fresh.Annotate(ownerKey, b.owner(m.id))
		future := m.fresh
		if m.have != nil && !b.renews(m) {
			m.diffs = *differences(m.have)
			future = m.have.Copy()
			if b.owns(m.have) {
				m.diffs.Edit(future)
			}
		}
		b.inventory.objects[m.kind][m.id] = future
	}
}

// planSite lists the changes that come before the nodes.
func (b *Backend) planSite(needed privileges) {
	for _, m := range b.site {
		namespace, _ := kube.Split(m.id)
		plan := func(action, reason, verb string, do func(context.Context) error) {
			needed.need(m.path, m.kind, namespace, verb)
			b.changes = append(b.changes, backend.ResourceChange{Name: m.String(), Action: action, Reason: reason, Early: true, Apply: func(ctx context.Context) error {
				if err := do(ctx); err != nil {
					return err
				}
				return b.awaitReady(ctx, m.ref)
			}})
		}
		diffs := m.diffs.Diffs()
		create := func(ctx context.Context) error { return b.createSiteObject(ctx, m) }
		switch {
		case m.fresh == nil:
		case m.have == nil:
			plan("create", "it does not exist", "create", create)
		case m.have.Leaving():
			plan("create", "it is being deleted", "create", create)
		case b.renews(m):
			needed.need(m.path, m.kind, namespace, "delete")
			plan("replace", "its import failed: "+imageFailure(m.have), "create", create)
		case !b.owns(m.have):
			if len(diffs) > 0 {
				b.warnings.Add("%s is not ours, and is used as it is; it differs from the input in %s", m, fields(diffs))
			}
		case len(diffs) > 0:
			b.refuseFixed(m)
			plan("update", backend.Reason(diffs), "update", func(ctx context.Context) error {
				_, err := b.Change(ctx, m.kind, m.have, func(o kube.Object) error {
					if !b.owns(o) {
						return backend.ErrRaced
					}
					m.diffs.Edit(o)
					return nil
				})
				return err
			})
		case !b.ready(m):
			plan("resume", "it is not ready yet", "get", func(context.Context) error { return nil })
		}
	}
}

func (b *Backend) refuseFixed(m *siteObject) {
	for _, diff := range m.diffs.Diffs() {
		if diff.Class == backend.Refused {
			b.faults.Join(compare.FaultAt(m.path+"."+diff.Field, m.String(), diff))
		}
	}
}

func fields(diffs []backend.Diff) string {
	var names []string
	for _, d := range diffs {
		names = append(names, d.Field)
	}
	return strings.Join(slices.Compact(names), ", ")
}

func (b *Backend) createSiteObject(ctx context.Context, m *siteObject) error {
	if m.have != nil {
		if err := b.cluster.Delete(ctx, m.kind, m.have, b.timeout); err != nil {
			return err
		}
	}
	o := m.fresh.Copy()
	if m.kind == kube.Network {
		if under := clusterNetworkOf(o); under != management && b.inventory.objects[kube.ClusterNetwork] != nil {
			if err := b.awaitUplink(ctx, under); err != nil {
				return err
			}
		}
	}
	if id := o.Annotation(imageKey); id != "" { // the image's class is known only once it is imported
		image, err := b.awaitImage(ctx, id)
		if err != nil {
			return err
		}
		if faults := checkFits(m.path+".size", o.Bytes(requestPath), image); len(faults) > 0 {
			return faults
		}
		useImage(o, image)
	}
	_, err := b.cluster.Create(ctx, m.kind, o)
	return err
}

// unready says what an object still lacks, or "". A cluster network is ready by its VLAN configs.
func (b *Backend) unready(k kube.Kind, o kube.Object) string {
	switch {
	case k == kube.Key && !o.Is("validated"):
		return "be validated" + detail(o.Condition("validated").Text("message"))
	case k == kube.Image && !o.Is(imported):
		return "be imported"
	case k == kube.Volume && o.Text("status.phase") != "Bound" &&
		b.inventory.get(kube.StorageClass, o.Text(classPath)).Text("volumeBindingMode") != "WaitForFirstConsumer":
		return "be bound"
	}
	return ""
}

func (b *Backend) ready(m *siteObject) bool {
	if m.kind == kube.VLANConfig {
		return b.inventory.get(kube.ClusterNetwork, m.have.Text("spec.clusterNetwork")).Is("ready")
	}
	return b.unready(m.kind, m.have) == ""
}

func (b *Backend) awaitReady(ctx context.Context, r ref) error {
	switch r.kind {
	case kube.Image:
		_, err := b.awaitImage(ctx, r.id)
		return err
	case kube.VLANConfig:
		return b.awaitUplink(ctx, b.inventory.get(r.kind, r.id).Text("spec.clusterNetwork"))
	}
	return kube.Await(ctx, b.timeout, func(ctx context.Context) (string, error) {
		o, err := b.Get(ctx, r.kind, r.id)
		if lack := b.unready(r.kind, o); lack != "" {
			return r.String() + " to " + lack, err
		}
		return "", err
	})
}

func (b *Backend) awaitUplink(ctx context.Context, clusterNetwork string) error {
	return kube.Await(ctx, b.timeout, func(ctx context.Context) (string, error) {
		o, err := b.Get(ctx, kube.ClusterNetwork, clusterNetwork)
		if o.Is("ready") {
			return "", err
		}
		why := cmp.Or(o.Condition("ready").Text("message"), "do its VLAN configs match a host, and name NICs that are free there?")
		return "cluster network " + clusterNetwork + " to be ready" + detail(why), err
	})
}
