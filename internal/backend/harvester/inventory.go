package harvester

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// ref names an object.
type ref struct {
	kind kube.Kind
	id   string
}

func (r ref) String() string { return r.kind.Title(r.id) }

// inventory is what the cluster holds, and what the site's changes are about to add.
type inventory struct {
	// objects has no entry for a kind that the login may not list.
	objects map[kube.Kind]map[string]kube.Object
	// needed are the objects that the input refers to.
	needed map[ref]bool
}

// read lists kinds in the whole cluster or, for a login that may not, in the given namespaces.
func (c cluster) read(ctx context.Context, namespaces []string, kinds ...kube.Kind) (*inventory, error) {
	lists := make([]map[string]kube.Object, len(kinds))
	var group errgroup.Group
	errs := make([]error, len(kinds))
	for i, k := range kinds {
		group.Go(func() error {
			lists[i], errs[i] = c.readKind(ctx, k, namespaces)
			return errs[i]
		})
	}
	if group.Wait() != nil {
		return nil, cmp.Or(errs...) // the first kind's, so that the message does not vary
	}
	inv := &inventory{objects: map[kube.Kind]map[string]kube.Object{}, needed: map[ref]bool{}}
	for i, k := range kinds {
		inv.objects[k] = lists[i]
	}
	return inv, nil
}

func (c cluster) readKind(ctx context.Context, k kube.Kind, namespaces []string) (map[string]kube.Object, error) {
	all, err := c.List(ctx, k, "")
	switch {
	case apierrors.IsNotFound(err) && k == kube.VM:
		return nil, spec.Fault{Path: "harvester.kubeconfig", Problem: c.Server + " is not a Harvester cluster: it has no KubeVirt", Remedy: "check the kubeconfig and its context"}
	case apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && !k.Namespaced):
		return nil, nil
	case apierrors.IsForbidden(err):
		for _, namespace := range compare.Sorted(namespaces, []string{public}) {
			some, err := c.List(ctx, k, namespace)
			if err != nil && (!apierrors.IsForbidden(err) || namespace != public) {
				return nil, err
			}
			all = append(all, some...)
		}
	case err != nil:
		return nil, err
	}
	byID := map[string]kube.Object{}
	for _, o := range all {
		byID[o.ID()] = o
	}
	return byID, nil
}

func (inv *inventory) get(k kube.Kind, id string) kube.Object { return inv.objects[k][id] }

// all lists a kind in order.
func (inv *inventory) all(k kube.Kind) []kube.Object {
	return slices.SortedFunc(maps.Values(inv.objects[k]), func(a, b kube.Object) int { return strings.Compare(a.ID(), b.ID()) })
}

// find resolves NAME or NAMESPACE/NAME, as written at path. An image also goes by its display name.
// Of a kind that may not be listed, any name is taken on trust.
func (inv *inventory) find(k kube.Kind, name, near, path string, faults *spec.Faults) kube.Object {
	if inv.objects[k] == nil && !k.Namespaced {
		return k.New(name, nil)
	}
	namespace, bare := kube.Split(name)
	var found []kube.Object
	var known []string
	for _, o := range inv.objects[k] {
		if o.Leaving() {
			continue
		}
		names := []string{o.Name(), cmp.Or(o.Text("spec.displayName"), o.Name())}
		if slices.Contains(names, bare) && (namespace == "" || namespace == o.Namespace()) {
			found = append(found, o)
		} else if namespace == "" {
			known = append(known, names[1])
		} else {
			known = append(known, kube.ID(o.Namespace(), names[1]))
		}
	}
	if len(found) == 0 {
		faults.Add(path, fmt.Sprintf("there is no %s %.80q", k.Noun, name), spec.Suggest(name, known))
	}
	return inv.one(k, found, name, near, path, faults)
}

// one picks the only match, or the only one in the namespace near.
func (inv *inventory) one(k kube.Kind, found []kube.Object, name, near, path string, faults *spec.Faults) kube.Object {
	if own := slices.DeleteFunc(slices.Clone(found), func(o kube.Object) bool { return o.Namespace() != near }); len(own) > 0 {
		found = own
	}
	if len(found) == 1 {
		inv.needed[ref{k, found[0].ID()}] = true
		return found[0]
	}
	var ids []string
	for _, o := range found {
		ids = append(ids, o.ID())
	}
	slices.Sort(ids)
	if len(ids) > 0 {
		faults.Add(path, fmt.Sprintf("%q matches %d %ss", name, len(ids), k.Noun), "use one of "+strings.Join(ids, ", "))
	}
	return nil
}

// class resolves a storage class, or for "" the cluster's default. That is "" if it cannot be known.
func (inv *inventory) class(name, path string, faults *spec.Faults) string {
	if name != "" || inv.objects[kube.StorageClass] == nil {
		if inv.find(kube.StorageClass, name, "", path, faults).Text("parameters.backingImage") != "" {
			faults.Add(path, "storage class "+name+" belongs to an image", "name a plain one")
		}
		return name
	}
	var known []string
	for _, class := range inv.all(kube.StorageClass) {
		if class.Annotation(defaultClassKey) == "true" {
			return class.Name()
		}
		known = append(known, class.Name())
	}
	faults.Add(path, "the cluster has no default storage class", spec.Suggest("", known))
	return ""
}

// uses lists the objects that an object cannot do without.
func (inv *inventory) uses(k kube.Kind, o kube.Object) (refs []ref) {
	switch k {
	case kube.VM:
		for _, network := range o.List(networksPath) {
			refs = append(refs, ref{kube.Network, networkOf(o, network)})
		}
		for _, volume := range o.List(volumesPath) {
			refs = append(refs, ref{kube.Volume, kube.ID(o.Namespace(), volume.Text(claimName))})
		}
	case kube.Volume:
		refs = []ref{{kube.Image, o.Annotation(imageKey)}, {kube.StorageClass, o.Text(classPath)}}
	case kube.Image:
		refs = []ref{{kube.StorageClass, o.Annotation(imageClassKey)}}
	case kube.Network:
		refs = append(inv.uplinks(clusterNetworkOf(o)), ref{kube.ClusterNetwork, clusterNetworkOf(o)})
	case kube.VLANConfig:
		refs = []ref{{kube.ClusterNetwork, o.Text("spec.clusterNetwork")}}
	}
	return refs
}

// uplinks lists the VLAN configs of a cluster network.
func (inv *inventory) uplinks(clusterNetwork string) (refs []ref) {
	for _, config := range inv.all(kube.VLANConfig) {
		if config.Text("spec.clusterNetwork") == clusterNetwork {
			refs = append(refs, ref{kube.VLANConfig, config.ID()})
		}
	}
	return refs
}
