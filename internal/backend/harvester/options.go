package harvester

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// alsoHonoured are the options that a comparison with a bare VM does not look at.
var alsoHonoured = []string{
	"agent", "tags", "harvester", "boot_disk.bus", "disks[].bus", "disks[].mount", "disks[].filesystem", "networks[].model",
}

var strategies = []string{defaultStrategy, "Always", "Once"}

// checkOptions refuses what Harvester cannot do for a node, whatever the cluster holds.
func (b *Backend) checkOptions(t *backend.Target) spec.Faults {
	n := t.Node
	faults := b.compare(t, newVM(t.Mark.ID, profile{})).Unsupported("harvester", alsoHonoured...)
	for _, field := range n.Declared() {
		if strings.HasPrefix(field, "cloud_init.vendor_data") || strings.HasPrefix(field, "cloud_init.meta_data") {
			faults.Add(n.Path(field), "harvester cannot honour this option: KubeVirt passes on only user-data and network-config", "move it into user_data")
		}
	}
	if bytes := seedSize(t); bytes > maxSecret {
		faults.Add(n.Path("cloud_init"), "the seed takes "+spec.Size(int64(bytes))+", and a Secret holds 1MiB", "bake large files into the template")
	}
	checkName(n.Path("vm_name"), n.VMName, 63, &faults)
	checkLabels(n.Path("tags"), tagPrefix, valueless(n.Tags), &faults)
	checkLabels(n.Path("harvester.tags"), tagPrefix, n.Harvester.Tags, &faults)
	if s := n.Harvester.RunStrategy; s != "" && strategyNamed(s) == "" {
		faults.Add(n.Path("harvester.run_strategy"), fmt.Sprintf("harvester cannot honour %q", s), "use one of "+strings.Join(strategies, ", ")+"; `state` stops and starts a node")
	}
	checkDisks(n, &faults)
	pod := false
	for i, nic := range n.Networks {
		path := n.Path(fmt.Sprintf("networks[%d].bridge", i))
		if nic.Bridge == "" && (pod || len(nic.Pools()) > 0) {
			faults.Add(path, "with no bridge a NIC is on the management network, which takes one NIC and only DHCP", "name a VM network")
		}
		pod = pod || nic.Bridge == ""
		if nic.Model == "vmxnet3" {
			faults.Add(n.Path(fmt.Sprintf("networks[%d].model", i)), "harvester cannot honour vmxnet3", "use virtio, e1000, e1000e or rtl8139")
		}
	}
	return faults
}

// maxSecret is the most that Kubernetes stores in a Secret.
const maxSecret = 1 << 20

// seedSize is 0 for a node that gets no seed, or whose seed cannot be rendered. The caller of Check reports that.
func seedSize(t *backend.Target) int {
	if t.Seed == nil {
		return 0
	}
	seed, _ := t.Seed()
	return len(seed.UserData) + len(seed.NetworkConfig)
}

func checkDisks(n *spec.Node, faults *spec.Faults) {
	names := []string{rootDisk}
	name := func(field, name string) {
		checkName(n.Path(field), name, 63, faults)
		if slices.Contains(names, name) || name == seedDisk {
			faults.Add(n.Path(field), "the VM has a disk named "+name+" already", "use another name")
		}
		names = append(names, name)
	}
	bus := func(field, bus string) {
		if bus == "ide" {
			faults.Add(n.Path(field), "harvester cannot honour ide", "use virtio, scsi or sata")
		}
	}
	bus("boot_disk.bus", n.BootDisk.Bus)
	for i, disk := range n.Disks {
		name(fmt.Sprintf("disks[%d].name", i), disk.Name)
		bus(fmt.Sprintf("disks[%d].bus", i), disk.Bus)
	}
	for _, volume := range n.Harvester.Volumes {
		_, bare := kube.Split(volume)
		name("harvester.volumes", bare)
	}
	for i, disk := range n.Harvester.BootOrder {
		if !slices.Contains(names, disk) {
			faults.Add(n.Path("harvester.boot_order"), fmt.Sprintf("the node has no disk %q", disk), spec.Suggest(disk, names))
		} else if slices.Index(n.Harvester.BootOrder, disk) < i {
			faults.Add(n.Path("harvester.boot_order"), "it names "+disk+" twice", "name each disk once")
		}
	}
}

func strategyNamed(name string) string {
	name = strings.NewReplacer("-", "", "_", "").Replace(name)
	if i := slices.IndexFunc(strategies, func(s string) bool { return strings.EqualFold(s, name) }); i >= 0 {
		return strategies[i]
	}
	return ""
}

// checkName refuses a name that Kubernetes would.
func checkName(path, name string, most int, faults *spec.Faults) {
	if len(validation.IsDNS1123Label(name)) > 0 || len(name) > most {
		faults.Add(path, fmt.Sprintf("Harvester cannot use the name %.80q", name), fmt.Sprintf("use up to %d lower-case letters, digits and inner '-'", most))
	}
}

// checkLabels refuses tags and selectors that cannot be labels.
func checkLabels(path, prefix string, labels map[string]string, faults *spec.Faults) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if len(validation.IsQualifiedName(prefix+name))+len(validation.IsValidLabelValue(labels[name])) > 0 {
			faults.Add(path, fmt.Sprintf("%.140q cannot be a Kubernetes label", showTag(name, labels[name])),
				"use up to 63 letters, digits and inner '-', '_' and '.', for the name and for the value")
		}
	}
}

// valueless gives plain tags the form of those with values.
func valueless(tags []string) map[string]string {
	all := map[string]string{}
	for _, tag := range tags {
		all[tag] = ""
	}
	return all
}
