package harvester

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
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
	nic := kube.Object{"model": cmp.Or(model, "virtio")}
	for n := len(vm.List(interfacesPath)) + 1; nic["name"] == nil; n++ {
		if name := fmt.Sprint("nic-", n); vm.Find(interfacesPath, "name", name) == nil {
			nic["name"] = name
		}
	}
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

// macsOf lists a VM's MACs by position. Older Harvesters keep those that they picked in an annotation.
func macsOf(vm, instance kube.Object) (macs []string) {
	picked := kube.Parse[map[string]string](vm.Annotation(macsKey))
	for _, nic := range vm.List(interfacesPath) {
		name := nic.Text("name")
		mac, _ := net.ParseMAC(cmp.Or(nic.Text("macAddress"), picked[name], instance.Find("status.interfaces", "name", name).Text("mac")))
		macs = append(macs, mac.String())
	}
	return macs
}

// addressesOf lists what an instance reports for one NIC.
func addressesOf(instance kube.Object, nic string) (addresses []netip.Addr) {
	status := instance.Find("status.interfaces", "name", nic)
	for _, text := range append(status.Texts("ipAddresses"), status.Text("ipAddress")) {
		text, _, _ = strings.Cut(text, "/")
		if addr, err := netip.ParseAddr(text); err == nil && addr.IsGlobalUnicast() && !slices.Contains(addresses, addr) {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

// allAddresses leaves out the guest's own interfaces, such as a container bridge.
func allAddresses(instance kube.Object) (addresses []netip.Addr) {
	for _, nic := range instance.List("spec.domain.devices.interfaces") {
		addresses = append(addresses, addressesOf(instance, nic.Text("name"))...)
	}
	return addresses
}

func (d *draft) nics(t *backend.Target, w *want) {
	n, have := t.Node, d.List(interfacesPath)
	for i, network := range n.Networks {
		field, mac := fmt.Sprintf("networks[%d]", i), ""
		if i < len(t.Mark.NICs) {
			mac = t.Mark.NICs[i].MAC
		}
		if i >= len(have) {
			d.differs(field, backend.Restart, "", cmp.Or(w.networks[i], podNetwork), func(vm kube.Object) { addNIC(vm, w.networks[i], network.Model, mac) })
			continue
		}
		name := have[i].Text("name")
		set := func(key, value string) edit {
			return func(vm kube.Object) {
				if nic := vm.Find(interfacesPath, "name", name); nic != nil {
					nic[key] = value
				}
			}
		}
		joined, model := cmp.Or(networkOf(d.Object, d.Find(networksPath, "name", name)), podNetwork), cmp.Or(have[i].Text("model"), "virtio")
		d.differs(field+".bridge", backend.Restart, joined, cmp.Or(w.networks[i], joined), func(vm kube.Object) { join(vm, name, w.networks[i]) })
		d.differs(field+".model", backend.Restart, model, cmp.Or(network.Model, model), set("model", network.Model))
		d.differs(field+".mac", backend.Restart, t.Machine.MACs[i], cmp.Or(mac, t.Machine.MACs[i]), set("macAddress", mac))
	}
	for i := len(n.Networks); i < len(have) && len(n.Networks) > 0; i++ {
		name := have[i].Text("name")
		d.differs(fmt.Sprintf("networks[%d]", i), backend.Restart, name, "", func(vm kube.Object) { drop(vm, name, interfacesPath, networksPath) })
	}
	if n.Harvester.WaitForLease != nil || n.Agent != nil {
		waits := func(names []string) string { return strconv.FormatBool(len(names) > 0) }
		d.differs("harvester.wait_for_lease", backend.Live, waits(noted(d.Object, leasesKey)), waits(awaited(d.Object, n)),
			func(vm kube.Object) { note(vm, leasesKey, awaited(vm, n)) })
	}
}

// awaited names the NICs that must report an address before the node counts as ready.
func awaited(vm kube.Object, n *spec.Node) (names []string) {
	if spec.Off(cmp.Or(n.Harvester.WaitForLease, n.Agent)) {
		return nil
	}
	for i, nic := range vm.List(interfacesPath) {
		if i >= len(n.Networks) || n.Networks[i].UsesDHCP() || len(n.Networks[i].Pools()) > 0 || n.Networks[i].IPv6 != "" {
			names = append(names, nic.Text("name"))
		}
	}
	return names
}
