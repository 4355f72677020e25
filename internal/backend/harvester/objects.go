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

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// siteKinds are in the order of creation. Each needs only kinds before it.
var siteKinds = []kube.Kind{kube.ClusterNetwork, kube.VLANConfig, kube.Network, kube.Key, kube.StorageClass, kube.Image, kube.Volume}

// fixed is the class of a field that only creation can set.
const fixed = backend.Refused

// maxClusterNetwork leaves room for "-br" in the name of a Linux interface.
const maxClusterNetwork = 12

// declareSite lists the input's objects in the order of siteKinds.
func (b *Backend) declareSite() {
	h := b.deployment.Harvester
	declare(b, kube.ClusterNetwork, "cluster_networks", h.ClusterNetworks, func(m *member, o spec.HarvesterObject) {
		m.place("", o)
		m.define = func() (kube.Object, func(*draft)) {
			checkName(m.path, m.id, maxClusterNetwork, &b.faults)
			return kube.ClusterNetwork.New(m.id, nil), func(*draft) {}
		}
	})
	declare(b, kube.VLANConfig, "vlan_configs", h.VLANConfigs, b.vlanConfig)
	declare(b, kube.Network, "networks", h.Networks, b.network)
	declare(b, kube.Key, "ssh_keys", h.SSHKeys, func(m *member, key spec.HarvesterKey) {
		m.place(cmp.Or(key.Namespace, b.Namespace), key.HarvesterObject)
		m.define = func() (kube.Object, func(*draft)) {
			return kube.Key.New(m.id, nil), func(d *draft) {
				d.differs("public_key", backend.Live, strings.TrimSpace(d.Text("spec.publicKey")), key.PublicKey, func(o kube.Object) { o.Set("spec.publicKey", key.PublicKey) })
			}
		}
	})
	declare(b, kube.StorageClass, "storage_classes", h.StorageClasses, b.storageClass)
	declare(b, kube.Image, "images", h.Images, b.image)
	declare(b, kube.Volume, "volumes", h.Volumes, b.volume)
}

func declare[T any](b *Backend, k kube.Kind, option string, objects map[string]T, describe func(*member, T)) {
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		m := &member{ref: ref{k, name}, path: "harvester." + option + "." + name}
		if len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > 63 {
			b.faults.Add(m.path, fmt.Sprintf("Harvester cannot use the name %.80q", name), "use up to 63 lower-case letters, digits and inner '-' and '.'; a namespace goes into `namespace`")
			continue
		}
		describe(m, objects[name])
		b.site = append(b.site, m)
	}
}

func (b *Backend) vlanConfig(m *member, c spec.HarvesterVLANConfig) {
	m.place("", c.HarvesterObject)
	m.define = func() (kube.Object, func(*draft)) {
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
		return bare, func(d *draft) {
			d.value("cluster_network", backend.Live, "spec.clusterNetwork", c.ClusterNetwork)
			d.value("nics", backend.Live, "spec.uplink.nics", c.NICs)
			d.value("bond_mode", backend.Live, "spec.uplink.bondOptions.mode", c.BondMode)
			d.value("bond_miimon", backend.Live, "spec.uplink.bondOptions.miimon", c.BondMiimon)
			d.value("mtu", backend.Live, "spec.uplink.linkAttributes.mtu", c.MTU)
			d.value("node_selector", backend.Live, "spec.nodeSelector", c.NodeSelector)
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

func (b *Backend) network(m *member, n spec.HarvesterNetwork) {
	m.place(cmp.Or(n.Namespace, b.Namespace), n.HarvesterObject)
	m.define = func() (kube.Object, func(*draft)) {
		under := cmp.Or(n.ClusterNetwork, management)
		found := b.inventory.find(kube.ClusterNetwork, under, "", m.path+".cluster_network", &b.faults)
		if found != nil && b.inventory.objects[kube.VLANConfig] != nil && under != management && !found.Is("ready") && len(b.inventory.uplinks(under)) == 0 {
			b.faults.Add(m.path+".cluster_network", "cluster network "+under+" has no uplink", "give it an entry in harvester.vlan_configs")
		}
		route := b.route(m, n)
		_, name := kube.Split(m.id)
		bare := kube.Network.New(m.id, kube.Object{
			"metadata.labels": kube.Object{clusterNetworkKey: under},
			"spec.config":     kube.JSON(kube.Object{"cniVersion": "0.3.1", "name": name, "type": "bridge", "bridge": under + "-br", "promiscMode": true, "vlan": 0, "ipam": kube.Object{}}),
		})
		return bare, func(d *draft) {
			d.differs("cluster_network", fixed, clusterNetworkOf(d.Object), under, func(kube.Object) {})
			d.differs("vlan", backend.Live, show(configOf(d.Object).Int("vlan")), show(n.VLAN), func(o kube.Object) {
				config := configOf(o)
				config["vlan"] = n.VLAN
				o.Set("spec.config", kube.JSON(config))
			})
			have := routeOf(d.Object)
			maps.DeleteFunc(have, func(key string, _ any) bool { return route[key] == nil }) // what Harvester has found out
			d.differs("route_mode", backend.Live, show(have), show(route), func(o kube.Object) { o.Annotate(routeKey, kube.JSON(route)) })
		}
	}
}

func (b *Backend) route(m *member, n spec.HarvesterNetwork) kube.Object {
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
		route["mode"], route["cidr"], route["gateway"] = "manual", n.Subnet.Masked().String(), n.Gateway.String()
	}
	return route
}

func (b *Backend) storageClass(m *member, c spec.HarvesterStorageClass) {
	m.place("", c.HarvesterObject)
	m.define = func() (kube.Object, func(*draft)) {
		bare := kube.StorageClass.New(m.id, kube.Object{
			"provisioner": longhorn, "reclaimPolicy": "Delete", "volumeBindingMode": "Immediate", "allowVolumeExpansion": true,
			"parameters": kube.Object{"numberOfReplicas": "3", "staleReplicaTimeout": "30", "migratable": "true"},
		})
		number := func(n int) string { return strings.TrimPrefix(strconv.Itoa(n), "0") }
		return bare, func(d *draft) {
			d.value("replicas", fixed, "parameters.numberOfReplicas", number(c.Replicas))
			d.value("stale_timeout", fixed, "parameters.staleReplicaTimeout", number(c.StaleTimeout))
			d.value("migratable", fixed, "parameters.migratable", show(c.Migratable))
			d.value("disk_selector", fixed, "parameters.diskSelector", show(c.DiskSelector))
			d.value("node_selector", fixed, "parameters.nodeSelector", show(c.NodeSelector))
		}
	}
}

var sha512Hex = regexp.MustCompile(`^[0-9a-f]{128}$`)

func (b *Backend) image(m *member, i spec.HarvesterImage) {
	m.place(cmp.Or(i.Namespace, b.Namespace), i.HarvesterObject)
	m.define = func() (kube.Object, func(*draft)) {
		address, checksum := strings.TrimSpace(i.URL), strings.TrimPrefix(strings.ToLower(strings.TrimSpace(i.Checksum)), "sha512:")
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
		return bare, func(d *draft) {
			if have := d.Text("spec.url"); have != address {
				shown := backend.Diff{Field: "url", Old: templates.Redacted(have), New: templates.Redacted(address), Class: fixed}
				d.diffs = append(d.diffs, difference{shown, func(o kube.Object) { o.Set("spec.url", address) }})
			}
			d.value("checksum", fixed, "spec.checksum", checksum)
			d.value("display_name", fixed, "spec.displayName", i.DisplayName)
			d.annotation("storage_class", fixed, imageClassKey, i.StorageClass)
		}
	}
}

func (b *Backend) volume(m *member, v spec.HarvesterVolume) {
	m.place(cmp.Or(v.Namespace, b.Namespace), v.HarvesterObject)
	m.deletable = v.DeleteData
	m.define = func() (kube.Object, func(*draft)) {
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
		if int64(v.Size) < image.Int("status.virtualSize") {
			b.faults.Join(tooSmall(m.path+".size", image))
		}
		if image.Text("spec.backend") == "cdi" {
			b.faults.Add(m.path+".image", "image "+image.ID()+" is not a Longhorn backing image", "use it as a node's template")
		}
		bare := b.inventory.newClaim(m.id, class, int64(v.Size))
		if image != nil {
			fill(bare, image)
		}
		return bare, func(d *draft) {
			have, change := d.Bytes(requestPath), backend.Live
			if int64(v.Size) < have {
				change = fixed
			}
			d.differs("size", change, size(have), size(v.Size), func(o kube.Object) { o.Set(requestPath, kube.Quantity(v.Size)) })
			d.value("storage_class", fixed, classPath, v.StorageClass)
		}
	}
}
