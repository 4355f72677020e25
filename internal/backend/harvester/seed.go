package harvester

import (
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// seedSettings is what a VM's spec says of its seed. KubeVirt writes the meta-data itself, from the hostname.
type seedSettings struct {
	Disk     kube.Object `json:"disk"`
	Volume   kube.Object `json:"volume"`
	Hostname any         `json:"hostname"`
	// Leases are the NICs that this seed gives an address. They are known once it has been in use.
	Leases []string `json:"leases"`
}

// seedOf is the volume that carries a VM's cloud-init data, and the name of its Secret.
func seedOf(vm kube.Object) (volume, secret string) {
	for _, v := range vm.List(volumesPath) {
		for _, source := range []string{"cloudInitNoCloud", "cloudInitConfigDrive"} {
			if v.Get(source) != nil {
				return v.Text("name"), v.Text(source + ".secretRef.name")
			}
		}
	}
	return "", ""
}

func seedSettingsOf(vm kube.Object) seedSettings {
	name, _ := seedOf(vm)
	return seedSettings{
		Disk: vm.Find(disksPath, "name", name), Volume: vm.Find(volumesPath, "name", name),
		Hostname: vm.Get(templatePath + "hostname"), Leases: append([]string{}, templateList(vm, leasesKey)...),
	}
}

func seedDevices(secret string, seed spec.Seed) (disk, volume kube.Object) {
	source := kube.Object{"secretRef": kube.Object{"name": secret}}
	if len(seed.NetworkConfig) > 0 {
		source.Set("networkDataSecretRef.name", secret)
	}
	return kube.Object{"name": seedDisk, "disk": kube.Object{"bus": "virtio"}}, kube.Object{"name": seedDisk, "cloudInitNoCloud": source}
}

func newSeedSettings(n *spec.Node, secret string, seed spec.Seed) seedSettings {
	disk, volume := seedDevices(secret, seed)
	return seedSettings{Disk: disk, Volume: volume, Hostname: strings.ToLower(n.Name)}
}

// setSeed has the VM read a Secret, in place of any seed that it had.
func setSeed(vm kube.Object, secret string, seed spec.Seed) {
	disk, volume := seedDevices(secret, seed)
	replaceSeed(vm, disk, volume)
}

// replaceSeed puts the seed after the other disks, so that it shifts the name of none. With nil, the VM has no seed.
func replaceSeed(vm, disk, volume kube.Object) {
	old, _ := seedOf(vm)
	drop(vm, old, disksPath, volumesPath)
	if disk != nil && volume != nil {
		put(vm, disksPath, disk)
		put(vm, volumesPath, volume)
	}
}

func (d *nodeDraft) useSeed(settings seedSettings) {
	replaceSeed(d.Object, settings.Disk, settings.Volume)
	d.Set(templatePath+"hostname", settings.Hostname)
}

// newSeed is the Secret that setSeed named.
func newSeed(vm kube.Object, seed spec.Seed) kube.Object {
	_, name := seedOf(vm)
	return seedSecret(vm, name, seed)
}

// seedSecret is owned by the VM, so it goes when the VM does.
func seedSecret(vm kube.Object, name string, seed spec.Seed) kube.Object {
	secret := kube.Secret.New(kube.ID(vm.Namespace(), name), kube.Object{
		"metadata.labels":          kube.Object{creatorKey: "drover"},
		"metadata.ownerReferences": []kube.Object{{"apiVersion": vm["apiVersion"], "kind": vm["kind"], "name": vm.Name(), "uid": vm.Get(uidPath)}},
		"data.userdata":            seed.UserData,
	})
	if len(seed.NetworkConfig) > 0 {
		secret.Set("data.networkdata", seed.NetworkConfig)
	}
	return secret
}
