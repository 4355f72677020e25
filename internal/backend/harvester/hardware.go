package harvester

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Diff compares a node's declared options with its VM.
func (b *Backend) Diff(t *backend.Target) []backend.Diff {
	vm, n := vmOf(t.Machine), t.Node
	d := &draft{Object: vm}
	d.refuse("harvester.namespace", vm.Namespace(), b.namespaceOf(n), "a VM cannot change its namespace; set harvester.namespace to "+vm.Namespace())
	d.refuse("vm_name", vm.Name(), n.VMName, "Harvester cannot rename a VM; set the node's vm_name to "+vm.Name())
	return append(d.diffs, b.compare(t, vm)...)
}

// compare lists what it takes to give a VM the node's options. KubeVirt reads the VM's template
// only when it starts an instance, so any change to that needs a restart.
func (b *Backend) compare(t *backend.Target, vm kube.Object) []backend.Diff {
	n, d, w := t.Node, &draft{Object: vm}, b.wants[t.Node.Name]
	d.processor(n)
	d.firmware(n)
	if n.Memory != 0 {
		d.differs("memory", backend.Restart, size(memoryOf(vm)), size(n.Memory), func(vm kube.Object) { vm.Set(memoryPath, kube.Quantity(n.Memory)) })
	}
	if reserved := n.Harvester.ReservedMemory; reserved != 0 {
		d.differs("harvester.reserved_memory", backend.Restart, size(kube.ParseBytes(vm.Annotation(reservedKey))), size(reserved),
			func(vm kube.Object) { vm.Annotate(reservedKey, kube.Quantity(reserved)) })
	}
	d.value("machine", backend.Restart, domainPath+"machine.type", n.Machine)
	if hosts := slices.Compact(slices.Sorted(slices.Values(n.Hosts))); len(hosts) > 0 {
		d.differs("hosts", backend.Restart, show(hostsOf(vm)), show(hosts), func(vm kube.Object) { holdTo(vm, hosts) })
	}
	d.nics(t, w)
	b.disks(d, t, w)

	d.annotation("notes", backend.Live, descriptionKey, n.Notes)
	plain := valueless(n.Tags)
	maps.DeleteFunc(plain, func(tag, _ string) bool {
		_, valued := n.Harvester.Tags[tag]
		return valued || vm.Part("metadata.labels")[tagPrefix+tag] != nil
	})
	d.tags("tags", plain)
	d.tags("harvester.tags", n.Harvester.Tags)
	if w.strategy != "" {
		d.differs("harvester.run_strategy", backend.Live, strategyOf(vm), w.strategy, func(vm kube.Object) {
			if vm.Annotate(strategyKey, w.strategy); !isHalted(vm) {
				setStrategy(vm, w.strategy)
			}
		})
	}
	if n.Harvester.SSHKeys != nil {
		d.differs("harvester.ssh_keys", backend.Live, show(noted(vm, sshNamesKey)), show(w.keys), func(vm kube.Object) { note(vm, sshNamesKey, w.keys) })
	}
	return d.diffs
}

func (d *draft) processor(n *spec.Node) {
	count := func(field string, want int) {
		if path := domainPath + "cpu." + field; want != 0 {
			d.differs(field, backend.Restart, show(max(1, d.Int(path))), show(want), func(vm kube.Object) {
				vm.Set(path, want)
				// Harvester sets this ceiling again, from the new count.
				vm.Set(domainPath+"cpu.maxSockets", nil)
				limitCPU(vm)
			})
		}
	}
	count("sockets", n.Sockets)
	count("cores", n.Cores)
	d.value("cpu_type", backend.Restart, domainPath+"cpu.model", cpuModel(n.CPUType))
}

func (d *draft) firmware(n *spec.Node) {
	have, want := "bios", n.Firmware
	if d.Get(efiPath) != nil {
		have = "uefi"
	}
	if spec.On(n.SecureBoot) {
		want = "uefi"
	}
	d.differs("firmware", backend.Restart, have, cmp.Or(want, have), func(vm kube.Object) {
		// Left out, secure boot would be on.
		if vm.Set(domainPath+"firmware.bootloader", nil); want == "uefi" {
			vm.Set(efiPath+".secureBoot", false)
		}
	})
	d.flag("secure_boot", have == "uefi" && d.Get(efiPath+".secureBoot") != false, n.SecureBoot, func(vm kube.Object) {
		if *n.SecureBoot {
			vm.Set(domainPath+"features.smm.enabled", true)
		}
		if *n.SecureBoot || vm.Get(efiPath) != nil {
			vm.Set(efiPath+".secureBoot", n.SecureBoot)
		}
	})
	const tpm = domainPath + "devices.tpm"
	d.flag("tpm", d.Get(tpm) != nil && d.Get(tpm+".enabled") != false, n.TPM, func(vm kube.Object) {
		if vm.Set(tpm, nil); *n.TPM {
			vm.Set(tpm, kube.Object{})
		}
	})
}

func (d *draft) flag(field string, have bool, want *bool, change edit) {
	if want != nil {
		d.differs(field, backend.Restart, strconv.FormatBool(have), strconv.FormatBool(*want), change)
	}
}

// noted reads one of the lists that Harvester keeps on a VM's template, and note writes it.
func noted(vm kube.Object, key string) []string {
	text, _ := vm.Part(notesPath)[key].(string)
	return kube.Parse[[]string](text)
}

func note(vm kube.Object, key string, names []string) {
	vm.SetKey(notesPath, key, kube.JSON(append([]string{}, names...)))
}
