package vcenter

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/vmware/govmomi/vim25/types"
	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// maxValue is the longest value that a guest can be trusted to get whole, from guestinfo or a vApp property.
const maxValue = 1<<16 - 1

// The values that carry a seed. Each that a seed lacks is emptied, as a clone has its template's.
var (
	guestInfoKeys = []string{"metadata", "userdata", "vendordata"}
	vAppKeys      = []string{"instance-id", "hostname", "local-hostname", "user-data", "network-config", "seedfrom", "public-keys", "password"}
)

// Payload is a seed as one of cloud-init's datasources reads it. The zero value takes a VM's seed away.
type Payload struct {
	// GuestInfo is for the VMware datasource, and VApp for the OVF one.
	GuestInfo, VApp map[string]string
}

// Pack encodes a seed for a transport. Its error is a spec.Fault whose path is a node's field.
func Pack(seed spec.Seed, transport string) (Payload, error) {
	// Nodes keep each scalar as it was written, which matters to cloud-init's YAML 1.1.
	var meta, wrapped map[string]yaml.Node
	var network yaml.Node
	if err := errors.Join(yaml.Unmarshal(seed.MetaData, &meta), yaml.Unmarshal(seed.NetworkConfig, &wrapped), yaml.Unmarshal(seed.NetworkConfig, &network)); err != nil {
		return Payload{}, spec.Fault{Path: "cloud_init", Problem: err.Error()}
	}
	// A network in the user's own metadata takes the place of Drover's.
	_, own := meta["network"]
	var config []byte
	if !own && len(wrapped) > 0 {
		inner, isWrapped := wrapped["network"]
		if !isWrapped {
			inner = *network.Content[0]
		}
		config = underNetwork(inner)
	}
	if transport == spec.SeedVApp {
		return packVApp(seed, meta, config)
	}
	metadata := slices.Concat(seed.MetaData, config) // the renderer writes it as a block mapping
	p := Payload{GuestInfo: map[string]string{}}
	for i, text := range [][]byte{metadata, seed.UserData, seed.VendorData} {
		value, encoding := base64.StdEncoding.EncodeToString(text), "base64"
		if len(value) > maxValue {
			value, encoding = base64.StdEncoding.EncodeToString(gzipped(text)), "gzip+base64"
		}
		if len(value) > maxValue {
			return Payload{}, tooLarge("guestinfo."+guestInfoKeys[i], value)
		}
		if len(text) > 0 {
			p.GuestInfo[guestInfoKeys[i]], p.GuestInfo[guestInfoKeys[i]+".encoding"] = value, encoding
		}
	}
	return p, nil
}

func packVApp(seed spec.Seed, meta map[string]yaml.Node, network []byte) (Payload, error) {
	refuse := func(field, what string) (Payload, error) {
		return Payload{}, spec.Fault{Path: field, Problem: "vApp properties cannot carry " + what, Remedy: "drop it, or set vsphere.seed to guestinfo"}
	}
	if len(seed.VendorData) > 0 {
		return refuse("cloud_init.vendor_data", "vendor-data")
	}
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		if value := meta[key]; key == "network" && value.Kind == yaml.MappingNode {
			network = underNetwork(value)
		} else if key != "instance-id" && key != "local-hostname" && key != "hostname" {
			return refuse("cloud_init.meta_data", "the meta-data key "+key)
		}
	}
	user := seed.UserData
	if base64.StdEncoding.EncodedLen(len(user)) > maxValue {
		user = gzipped(user) // cloud-init unpacks user-data by its content
	}
	p := Payload{VApp: map[string]string{
		"instance-id": meta["instance-id"].Value, "hostname": meta["local-hostname"].Value,
		"user-data": base64.StdEncoding.EncodeToString(user), "network-config": base64.StdEncoding.EncodeToString(network),
	}}
	for _, key := range vAppKeys {
		if len(p.VApp[key]) > maxValue {
			return Payload{}, tooLarge("the vApp property "+key, p.VApp[key])
		}
	}
	return p, nil
}

func tooLarge(what, value string) error {
	return spec.Fault{Path: "cloud_init", Problem: fmt.Sprintf("%s would take %s encoded, and holds 64KiB", what, spec.Size(int64(len(value)))),
		Remedy: "put large files in the template"}
}

func gzipped(text []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(text) // a buffer takes everything
	_ = w.Close()
	return packed.Bytes()
}

func underNetwork(config yaml.Node) []byte {
	text, _ := yaml.Marshal(map[string]*yaml.Node{"network": &config}) // it was just read as YAML
	return text
}

// HasVApp reports whether the VM has vApp settings that a guest could see.
func (vm VM) HasVApp() bool {
	v := vm.Config.VAppConfig
	return v != nil && len(v.GetVmConfigInfo().OvfEnvironmentTransport)+len(v.GetVmConfigInfo().Property) > 0
}

// Seed gives the VM a payload, and takes away whatever else its cloud-init might read.
func (d *Draft) Seed(p Payload) {
	d.forgetAddresses()
	for _, key := range guestInfoKeys {
		d.Set("guestinfo."+key, p.GuestInfo[key])
		d.Set("guestinfo."+key+".encoding", p.GuestInfo[key+".encoding"])
	}
	had := &types.VmConfigInfo{}
	if d.VM.Config.VAppConfig != nil {
		had = d.VM.Config.VAppConfig.GetVmConfigInfo()
	}
	if p.VApp == nil {
		// Where the OVF datasource comes first, it would find an empty environment and stop there.
		if d.VM.HasVApp() {
			d.Spec.VAppConfigRemoved = new(true)
		}
		return
	}
	vApp, nextKey := &types.VmConfigSpec{OvfEnvironmentTransport: had.OvfEnvironmentTransport}, int32(0)
	// Only through guestinfo does an environment need no CD drive.
	if !slices.Contains(vApp.OvfEnvironmentTransport, viaTools) {
		vApp.OvfEnvironmentTransport = append(slices.Clone(had.OvfEnvironmentTransport), viaTools)
	}
	for _, property := range had.Property {
		nextKey = max(nextKey, property.Key+1)
	}
	for _, id := range vAppKeys {
		info := types.VAppPropertyInfo{Key: nextKey, Id: id, Type: "string", UserConfigurable: new(true), Value: p.VApp[id]}
		change := types.VAppPropertySpec{ArrayUpdateSpec: types.ArrayUpdateSpec{Operation: types.ArrayUpdateOperationAdd}, Info: &info}
		i := slices.IndexFunc(had.Property, func(p types.VAppPropertyInfo) bool { return p.Id == id && p.ClassId == "" })
		switch {
		case i < 0 && info.Value == "":
			continue
		case i < 0:
			nextKey++
		case info.Value != "":
			change.Operation, info.Key = types.ArrayUpdateOperationEdit, had.Property[i].Key
		case id == "local-hostname" || cmp.Or(had.Property[i].Value, had.Property[i].DefaultValue) != "":
			// An edit cannot empty a value, and even an empty local-hostname would hide the hostname.
			change.Operation, change.RemoveKey, info.Key = types.ArrayUpdateOperationRemove, had.Property[i].Key, had.Property[i].Key
		default:
			continue
		}
		vApp.Property = append(vApp.Property, change)
	}
	d.Spec.VAppConfig = vApp
}

const viaTools = "com.vmware.guestInfo"
