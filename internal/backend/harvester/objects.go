package harvester

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// siteKinds are in the order of creation. Each needs only kinds before it.
var siteKinds = []kube.Kind{kube.ClusterNetwork, kube.VLANConfig, kube.Network, kube.Key, kube.StorageClass, kube.Image, kube.Volume}

// maxClusterNetwork leaves room for "-br" in the name of a Linux interface.
const maxClusterNetwork = 12

// declareSite lists the input's objects in the order of siteKinds.
func (b *Backend) declareSite() {
	h := b.deployment.Harvester
	declare(b, kube.ClusterNetwork, "cluster_networks", h.ClusterNetworks, func(m *siteObject, o spec.HarvesterObject) {
		m.place("", o)
		m.define = func() (kube.Object, func(*objectComparison)) {
			checkName(m.path, m.id, maxClusterNetwork, &b.faults)
			return kube.ClusterNetwork.New(m.id, nil), func(*objectComparison) {}
		}
	})
	declare(b, kube.VLANConfig, "vlan_configs", h.VLANConfigs, b.vlanConfig)
	declare(b, kube.Network, "networks", h.Networks, b.network)
	declare(b, kube.Key, "ssh_keys", h.SSHKeys, func(m *siteObject, key spec.HarvesterKey) {
		m.place(cmp.Or(key.Namespace, b.Namespace), key.HarvesterObject)
		m.define = func() (kube.Object, func(*objectComparison)) {
			return kube.Key.New(m.id, nil), func(diffs *objectComparison) {
				const path = "spec.publicKey"
				diffs.Value("public_key", strings.TrimSpace(diffs.object.Text(path)), key.PublicKey, live(func(o kube.Object) { o.Set(path, key.PublicKey) }))
			}
		}
	})
	declare(b, kube.StorageClass, "storage_classes", h.StorageClasses, b.storageClass)
	declare(b, kube.Image, "images", h.Images, b.image)
	declare(b, kube.Volume, "volumes", h.Volumes, b.volume)
}

func declare[T any](b *Backend, k kube.Kind, option string, objects map[string]T, describe func(*siteObject, T)) {
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		m := &siteObject{ref: ref{k, name}, path: "harvester." + option + "." + name}
		if len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > 63 {
			b.faults.Add(m.path, fmt.Sprintf("Harvester cannot use the name %.80q", name), "use up to 63 lower-case letters, digits and inner '-' and '.'; a namespace goes into `namespace`")
			continue
		}
		describe(m, objects[name])
		b.site = append(b.site, m)
	}
}

func (b *Backend) vlanConfig(m *siteObject, c spec.HarvesterVLANConfig) {
	m.place("", c.HarvesterObject)
	m.define = func() (kube.Object, func(*objectComparison)) {
		b.inventory.find(kube.ClusterNetwork, c.ClusterNetwork, "", m.path+".cluster_network", &b.faults)
		if c.ClusterNetwork == management {
			b.faults.Add(m.path+".cluster_network", "the uplink of mgmt is set when Harvester is installed", "name a cluster network of your own")
		}
		if len(c.NICs) == 0 {
			b.faults.Add(m.path+".nics", "it is empty", "name the hosts' NICs")
		}
		checkLabels(m.path+".node_selector", "", c.NodeSelector, &b.faults)
		for name, other := range b.deployment.Harvester.VLANConfigs {
			if other.ClusterNetwork == c.ClusterNetwork && cmp.Or(other.MTU, 1500) < cmp.Or(c.MTU, 1500) {
				b.faults.Add(m.path+".mtu", "VLAN config "+name+" has another, on the same cluster network", "give both one MTU")
			}
		}
		bare := kube.VLANConfig.New(m.id, kube.Object{"spec.uplink.bondOptions.mode": "active-backup", "spec.uplink.linkAttributes": kube.Object{}})
		return bare, func(diffs *objectComparison) {
			diffs.field("cluster_network", "spec.clusterNetwork", c.ClusterNetwork, live)
			diffs.field("nics", "spec.uplink.nics", c.NICs, live)
			diffs.field("bond_mode", "spec.uplink.bondOptions.mode", c.BondMode, live)
			diffs.field("bond_miimon", "spec.uplink.bondOptions.miimon", c.BondMiimon, live)
			diffs.field("mtu", "spec.uplink.linkAttributes.mtu", c.MTU, live)
			diffs.field("node_selector", "spec.nodeSelector", c.NodeSelector, live)
		}
	}
}

// configOf and routeOf read the two texts of a network. Harvester adds to both, so they are edited and never replaced.
func configOf(network kube.Object) kube.Object { return embedded(network.Text("spec.config")) }
func routeOf(network kube.Object) kube.Object  { return embedded(network.Annotation(routeKey)) }

func embedded(text string) kube.Object {
	o := kube.Object{}
	maps.Copy(o, kube.Parse[map[string]any](text))
	return o
}

func clusterNetworkOf(network kube.Object) string {
	return strings.TrimSuffix(configOf(network).Text("bridge"), "-br")
}

func (b *Backend) network(m *siteObject, n spec.HarvesterNetwork) {
	m.place(cmp.Or(n.Namespace, b.Namespace), n.HarvesterObject)
	m.define = func() (kube.Object, func(*objectComparison)) {
		under := cmp.Or(n.ClusterNetwork, management)
		found := b.inventory.find(kube.ClusterNetwork, under, "", m.path+".cluster_network", &b.faults)
		needsUplink := found != nil && under != management && !found.Is("ready")
		hasNone := b.inventory.objects[kube.VLANConfig] != nil && len(b.inventory.uplinks(under)) == 0
		if needsUplink && hasNone {
			b.faults.Add(m.path+".cluster_network", "cluster network "+under+" has no uplink", "give it an entry in harvester.vlan_configs")
		}
		route := b.route(m, n)
		_, name := kube.Split(m.id)
		bare := kube.Network.New(m.id, kube.Object{
			"metadata.labels": kube.Object{clusterNetworkKey: under},
			"spec.config":     kube.JSON(kube.Object{"cniVersion": "0.3.1", "name": name, "type": "bridge", "bridge": under + "-br", "promiscMode": true, "vlan": 0, "ipam": kube.Object{}}),
		})
		return bare, func(diffs *objectComparison) {
			diffs.Value("cluster_network", clusterNetworkOf(diffs.object), under, fixed(nil))
			diffs.Value("vlan", show(configOf(diffs.object).Int("vlan")), show(n.VLAN), live(func(o kube.Object) {
				config := configOf(o)
				config["vlan"] = n.VLAN
				o.Set("spec.config", kube.JSON(config))
			}))
			present := routeOf(diffs.object)
			maps.DeleteFunc(present, func(key string, _ any) bool { return route[key] == nil }) // what Harvester has found out
			diffs.Value("route_mode", show(present), show(route), live(func(o kube.Object) { o.Annotate(routeKey, kube.JSON(route)) }))
		}
	}
}

func (b *Backend) route(m *siteObject, n spec.HarvesterNetwork) kube.Object {
	route := kube.Object{"mode": "auto"}
	if n.DHCPServer.IsValid() {
		route["serverIPAddr"] = n.DHCPServer.String()
	}
	switch given := n.Subnet.IsValid() || n.Gateway.IsValid(); {
	case given && n.RouteMode == "auto":
		b.faults.Add(m.path+".route_mode", "auto takes no subnet and no gateway", "drop those, or make it manual")
	case !given && n.RouteMode != "manual":
	case !n.Subnet.Contains(n.Gateway) || n.Subnet.Bits() == 0:
		b.faults.Add(m.path+".gateway", "a manual route needs a subnet, and a gateway within it", "give both")
	default:
		route["mode"] = "manual"
		route["cidr"] = n.Subnet.Masked().String()
		route["gateway"] = n.Gateway.String()
	}
	return route
}

func (b *Backend) storageClass(m *siteObject, c spec.HarvesterStorageClass) {
	m.place("", c.HarvesterObject)
	m.define = func() (kube.Object, func(*objectComparison)) {
		bare := kube.StorageClass.New(m.id, kube.Object{
			"provisioner": longhorn, "reclaimPolicy": "Delete", "volumeBindingMode": "Immediate", "allowVolumeExpansion": true,
			"parameters": kube.Object{"numberOfReplicas": "3", "staleReplicaTimeout": "30", "migratable": "true"},
		})
		number := func(n int) string {
			if n == 0 {
				return "" // not declared
			}
			return strconv.Itoa(n)
		}
		return bare, func(diffs *objectComparison) {
			diffs.field("replicas", "parameters.numberOfReplicas", number(c.Replicas), fixed)
			diffs.field("stale_timeout", "parameters.staleReplicaTimeout", number(c.StaleTimeout), fixed)
			diffs.field("migratable", "parameters.migratable", show(c.Migratable), fixed)
			diffs.field("disk_selector", "parameters.diskSelector", show(c.DiskSelector), fixed)
			diffs.field("node_selector", "parameters.nodeSelector", show(c.NodeSelector), fixed)
		}
	}
}

var sha512Hex = regexp.MustCompile(`^[0-9a-f]{128}$`)

func (b *Backend) image(m *siteObject, i spec.HarvesterImage) {
	m.place(cmp.Or(i.Namespace, b.Namespace), i.HarvesterObject)
	m.define = func() (kube.Object, func(*objectComparison)) {
		address := strings.TrimSpace(i.URL)
		checksum := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(i.Checksum)), "sha512:")
		if u, err := url.Parse(address); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			b.faults.Add(m.path+".url", "it is not an http or https address", "give one, or upload the file with the drover-harvester builder")
		}
		if checksum != "" && !sha512Hex.MatchString(checksum) {
			b.faults.Add(m.path+".checksum", "Harvester checks only SHA-512", "give its 128 hex digits")
		}
		namespace, name := kube.Split(m.id)
		if len(validation.IsValidLabelValue(i.DisplayName)) > 0 {
			b.faults.Add(m.path+".display_name", "Harvester makes it a label", "use up to 63 letters, digits and inner '-', '_' and '.'")
		}
		for _, other := range b.inventory.all(kube.Image) {
			if other.Namespace() == namespace && other.Name() != name && other.Text("spec.displayName") == cmp.Or(i.DisplayName, name) {
				b.faults.Add(m.path+".display_name", "image "+other.ID()+" has it already", "use that image, or another display name")
			}
		}
		class := b.inventory.class(i.StorageClass, m.path+".storage_class", &b.faults)
		bare := newImage(m.id, "download", class)
		if !b.inventory.backs(class) {
			bare.Set("spec.backend", "cdi")
		}
		return bare, func(diffs *objectComparison) {
			diffs.Masked("url", diffs.object.Text("spec.url"), address, templates.Redacted, fixed(func(o kube.Object) { o.Set("spec.url", address) }))
			diffs.field("checksum", "spec.checksum", checksum, fixed)
			diffs.field("display_name", "spec.displayName", i.DisplayName, fixed)
			diffs.annotation("storage_class", imageClassKey, i.StorageClass, fixed)
		}
	}
}

func (b *Backend) volume(m *siteObject, v spec.HarvesterVolume) {
	m.place(cmp.Or(v.Namespace, b.Namespace), v.HarvesterObject)
	m.deletable = v.DeleteData
	m.define = func() (kube.Object, func(*objectComparison)) {
		var class string
		var image kube.Object
		if v.Image == "" {
			class = b.inventory.class(v.StorageClass, m.path+".storage_class", &b.faults)
		} else if m.have == nil { // a later build of that name is no reason to touch the volume
			image = b.inventory.template(v.Image, cmp.Or(v.Namespace, b.Namespace), m.path+".image", &b.faults)
		}
		if v.Image != "" && v.StorageClass != "" {
			b.faults.Add(m.path+".storage_class", "a volume made from an image has that image's class", "drop it")
		}
		b.faults.Join(checkFits(m.path+".size", int64(v.Size), image)...)
		if image.Text("spec.backend") == "cdi" {
			b.faults.Add(m.path+".image", "image "+image.ID()+" is not a Longhorn backing image", "use it as a node's template")
		}
		bare := b.inventory.newClaim(m.id, class, int64(v.Size))
		if image != nil {
			useImage(bare, image)
		}
		return bare, func(diffs *objectComparison) {
			diffs.DiskSize("size", diffs.object.Bytes(requestPath), int64(v.Size), live(func(o kube.Object) { o.Set(requestPath, kube.Quantity(v.Size)) }))
			diffs.field("storage_class", classPath, v.StorageClass, fixed)
		}
	}
}
