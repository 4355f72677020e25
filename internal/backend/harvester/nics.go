package harvester

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/compare"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// podNetwork is how a plan shows the network that every Harvester has.
const podNetwork = "the management network"

// networkOf is the id of the network that an entry of a VM's networks joins, or "" for the pod network.
func networkOf(vm, entry kube.Object) string {
	name := entry.Text("multus.networkName")
	if name == "" || strings.Contains(name, "/") {
		return name
	}
	return kube.ID(vm.Namespace(), name)
}

// addNIC gives a VM one more NIC. With no MAC, Harvester picks one.
func addNIC(vm kube.Object, network, model, mac string) {
	number := len(vm.List(interfacesPath)) + 1
	for vm.Find(interfacesPath, "name", fmt.Sprint("nic-", number)) != nil {
		number++
	}
	nic := kube.Object{"name": fmt.Sprint("nic-", number), "model": cmp.Or(model, "virtio")}
	if mac != "" {
		nic["macAddress"] = mac
	}
	put(vm, interfacesPath, nic)
	join(vm, nic.Text("name"), network)
}

// join moves a NIC to a network.
func join(vm kube.Object, name, network string) {
	nic := vm.Find(interfacesPath, "name", name)
	if nic == nil {
		return
	}
	binding, source := "masquerade", kube.Object{"name": name, "pod": kube.Object{}}
	if network != "" {
		binding, source = "bridge", kube.Object{"name": name, "multus": kube.Object{"networkName": network}}
	}
	for _, old := range []string{"bridge", "masquerade", "binding"} {
		delete(nic, old)
	}
	nic.Set(binding, kube.Object{})
	put(vm, networksPath, source)
}

// nicsOf describes a VM's NICs. Older Harvesters keep the MACs that they picked in an annotation.
// Of a VM that was made by hand, the addresses that its guest reports are all that is known.
func nicsOf(vm, instance kube.Object, madeByHand bool) (nics []backend.NIC) {
	picked := kube.Parse[map[string]string](vm.Annotation(macsKey))
	for _, entry := range vm.List(interfacesPath) {
		name := entry.Text("name")
		mac, _ := net.ParseMAC(cmp.Or(entry.Text("macAddress"), picked[name], instance.Find("status.interfaces", "name", name).Text("mac")))
		nic := backend.NIC{Name: name, MAC: mac.String()}
		if madeByHand {
			nic.Addresses = addressesOf(instance, name)
		}
		nics = append(nics, nic)
	}
	return nics
}

// addressesOf lists what an instance reports for one NIC.
func addressesOf(instance kube.Object, nic string) []netip.Addr {
	status := instance.Find("status.interfaces", "name", nic)
	return backend.ParseAddresses(append(status.Texts("ipAddresses"), status.Text("ipAddress"))...)
}

// allAddresses leaves out the guest's own interfaces, such as a container bridge.
func allAddresses(instance kube.Object) (addresses []netip.Addr) {
	for _, nic := range instance.List("spec.domain.devices.interfaces") {
		addresses = append(addresses, addressesOf(instance, nic.Text("name"))...)
	}
	return addresses
}

// network is the id of the one that a NIC names. A rollback names networks by their ids.
func (c comparison) network(want spec.Network) string {
	return cmp.Or(c.want.networks[want.Bridge], want.Bridge)
}

func (c comparison) AddNIC(_ int, want spec.Network, mac string) change {
	return compare.Restart(func(d *nodeDraft) { addNIC(d.Object, c.network(want), want.Model, mac) })
}

func (c comparison) RemoveNIC(position int) func(*nodeDraft) {
	return func(d *nodeDraft) { drop(d.Object, c.VM.NICs[position].Name, interfacesPath, networksPath) }
}

func (c comparison) SetMAC(position int, mac string) func(*nodeDraft) {
	return setInEntry(interfacesPath, c.VM.NICs[position].Name, "macAddress", mac).Edit
}

func (c comparison) CompareNIC(field string, position int, want spec.Network) {
	name := c.VM.NICs[position].Name
	network := c.network(want)
	// No bridge leaves a NIC where it is, except in a rollback, where it is the one that the NIC had.
	if network != "" || c.Undo {
		have := c.VM.Hardware.Links[position].Bridge
		c.Value(field+".bridge", cmp.Or(have, podNetwork), cmp.Or(network, podNetwork), compare.Restart(func(d *nodeDraft) { join(d.Object, name, network) }))
	}
	model := cmp.Or(c.vm.Find(interfacesPath, "name", name).Text("model"), "virtio")
	c.Text(field+".model", model, want.Model, setInEntry(interfacesPath, name, "model", want.Model))
}

// awaited names the NICs that must report an address before the node counts as ready.
func awaited(vm kube.Object, n *spec.Node) (names []string) {
	if spec.Off(cmp.Or(n.Harvester.WaitForLease, n.Agent)) {
		return nil
	}
	for i, nic := range vm.List(interfacesPath) {
		getsAddress := i == 0 // cloud-init's own default, and it leaves NICs that were added by hand alone
		if i < len(n.Networks) {
			getsAddress = n.Networks[i].UsesDHCP() || len(n.Networks[i].Pools()) > 0 || n.Networks[i].IPv6 != ""
		}
		if getsAddress {
			names = append(names, nic.Text("name"))
		}
	}
	return names
}
