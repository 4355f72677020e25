package harvester

import (
	"cmp"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
)

// Paths within a VM.
const (
	templatePath   = "spec.template.spec."
	domainPath     = templatePath + "domain."
	notesPath      = "spec.template.metadata.annotations"
	memoryPath     = domainPath + "resources.limits.memory"
	efiPath        = domainPath + "firmware.bootloader.efi"
	disksPath      = domainPath + "devices.disks"
	interfacesPath = domainPath + "devices.interfaces"
	volumesPath    = templatePath + "volumes"
	networksPath   = templatePath + "networks"
	hostTermsPath  = templatePath + "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
	uidPath        = "metadata.uid"
	// claimName is within a volume, and the others within a claim.
	classPath   = "spec.storageClassName"
	claimName   = "persistentVolumeClaim.claimName"
	requestPath = "spec.resources.requests.storage"
)

// The names of the two disks that every node has, as Harvester's own tools give them.
const (
	rootDisk = "rootdisk"
	seedDisk = "cloudinitdisk"
)

// profile is the hardware that a VM has unless it declares other.
type profile struct {
	Cores    int    `json:"cores,omitempty"`
	Memory   int64  `json:"memory,omitempty"`
	Firmware string `json:"firmware,omitempty"`
	CPU      string `json:"cpu,omitempty"`
}

func profileOf(image kube.Object) profile {
	p := kube.Parse[profile](image.Annotation(profileKey))
	p.Cores = cmp.Or(p.Cores, 1)
	p.Memory = cmp.Or(p.Memory, units.GiB)
	return p
}

// newVM is a stopped VM with no volume and no NIC. It prefers hosts that run no other VM of its group.
func newVM(id string, p profile) kube.Object {
	_, name := kube.Split(id)
	vm := kube.VM.New(id, kube.Object{
		"metadata.labels":                 kube.Object{creatorKey: "drover"},
		"spec.runStrategy":                halted,
		"spec.template.metadata.labels":   kube.Object{creatorKey: "drover", vmNameKey: name},
		notesPath:                         kube.Object{sshNamesKey: "[]", leasesKey: "[]"},
		templatePath + "evictionStrategy": "LiveMigrateIfPossible",
		domainPath + "cpu":                kube.Object{"cores": p.Cores, "sockets": 1, "threads": 1},
		memoryPath:                        kube.Quantity(p.Memory),
		disksPath:                         []kube.Object{{"name": rootDisk, "bootOrder": 1, "disk": kube.Object{"bus": "virtio"}}},
	})
	avoid(vm, 50, kube.Object{"key": creatorKey, "operator": "Exists"})
	limitCPU(vm)
	if p.CPU != "" {
		vm.Set(domainPath+"cpu.model", cpuModel(p.CPU))
	}
	if p.Firmware == "uefi" {
		vm.Set(efiPath+".secureBoot", false)
	}
	return vm
}

// avoid has the scheduler prefer hosts without the VMs that match.
func avoid(vm kube.Object, weight int, match kube.Object) {
	const path = templatePath + "affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution"
	term := kube.Object{"topologyKey": hostnameKey, "labelSelector": kube.Object{"matchExpressions": []kube.Object{match}}}
	vm.Set(path, append(vm.List(path), kube.Object{"weight": weight, "podAffinityTerm": term}))
}

// limitCPU keeps the limit at the number of vCPUs. Harvester derives the request from it.
func limitCPU(vm kube.Object) {
	cpu := vm.Part(domainPath + "cpu")
	vm.Set(domainPath+"resources.limits.cpu", show(max(1, cpu.Int("cores"))*max(1, cpu.Int("sockets"))*max(1, cpu.Int("threads"))))
}

// defaultCPU is the model of a VM that names none.
const defaultCPU = "host-model"

// cpuModel is libvirt's name for a CPU type. QEMU's x86-64-vN levels have none, and KubeVirt's
// default, the host's model, has all that the host can give them.
func cpuModel(cpuType string) string {
	switch {
	case strings.EqualFold(cpuType, "host"), strings.EqualFold(cpuType, "max"):
		return "host-passthrough"
	case strings.HasPrefix(strings.ToLower(cpuType), "x86-64-v"):
		return defaultCPU
	}
	return cpuType
}

func memoryOf(vm kube.Object) int64 {
	return cmp.Or(vm.Bytes(memoryPath), vm.Bytes(domainPath+"memory.guest"), vm.Bytes(domainPath+"resources.requests.memory"))
}

// hostsOf lists the hosts that a VM is held to.
func hostsOf(vm kube.Object) (hosts []string) {
	for _, term := range vm.List(hostTermsPath) {
		hosts = append(hosts, term.Find("matchExpressions", "key", hostnameKey).Texts("values")...)
	}
	return compare.Sorted(hosts)
}

// pinToHosts joins the terms that are there, such as those by which Harvester follows the VM's networks.
func pinToHosts(vm kube.Object, hosts []string) {
	terms := vm.List(hostTermsPath)
	if len(terms) == 0 {
		terms = []kube.Object{{}}
	}
	for _, term := range terms {
		others := slices.DeleteFunc(term.List("matchExpressions"), func(e kube.Object) bool { return e.Text("key") == hostnameKey })
		term.Set("matchExpressions", append(others, kube.Object{"key": hostnameKey, "operator": "In", "values": hosts}))
	}
	vm.Set(hostTermsPath, terms)
}

// put adds an entry to a list of named ones, or takes the place of its namesake.
func put(o kube.Object, path string, entry kube.Object) {
	list := o.List(path)
	if i := slices.IndexFunc(list, func(e kube.Object) bool { return e.Text("name") == entry.Text("name") }); i >= 0 {
		list[i] = entry
	} else {
		list = append(list, entry)
	}
	o.Set(path, list)
}

// drop takes a name out of lists of named entries.
func drop(o kube.Object, name string, paths ...string) {
	for _, path := range paths {
		o.Set(path, slices.DeleteFunc(o.List(path), func(e kube.Object) bool { return e.Text("name") == name }))
	}
}
