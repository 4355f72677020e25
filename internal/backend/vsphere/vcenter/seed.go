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
	"strings"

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

// Pack encodes a seed for each of the ways in which it is to reach the guest. Its error is a spec.Fault whose path is a node's field.
func Pack(seed spec.Seed, ways ...string) (Payload, error) {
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
	var p Payload
	var err error
	if slices.Contains(ways, spec.SeedVApp) {
		p.VApp, err = packVApp(seed, meta, config)
	}
	if err == nil && slices.Contains(ways, spec.SeedGuestInfo) {
		p.GuestInfo, err = packGuestInfo(seed, config)
	}
	return p, err
}

func packGuestInfo(seed spec.Seed, network []byte) (map[string]string, error) {
	metadata := slices.Concat(seed.MetaData, network) // the renderer writes it as a block mapping
	values := map[string]string{}
	for i, text := range [][]byte{metadata, seed.UserData, seed.VendorData} {
		value := base64.StdEncoding.EncodeToString(text)
		encoding := "base64"
		if len(value) > maxValue {
			value = base64.StdEncoding.EncodeToString(gzipped(text))
			encoding = "gzip+base64"
		}
		if len(value) > maxValue {
			return nil, tooLarge("guestinfo."+guestInfoKeys[i], value)
		}
		if len(text) > 0 {
			values[guestInfoKeys[i]], values[guestInfoKeys[i]+".encoding"] = value, encoding
		}
	}
	return values, nil
}

func packVApp(seed spec.Seed, meta map[string]yaml.Node, network []byte) (map[string]string, error) {
	refuse := func(field, what string) (map[string]string, error) {
		return nil, spec.Fault{Path: field, Problem: "vApp properties cannot carry " + what, Remedy: "drop it, or set vsphere.seed to guestinfo alone"}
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
	values := map[string]string{
		"instance-id": meta["instance-id"].Value, "hostname": meta["local-hostname"].Value,
		"user-data": base64.StdEncoding.EncodeToString(user), "network-config": base64.StdEncoding.EncodeToString(network),
	}
	for _, key := range vAppKeys {
		if len(values[key]) > maxValue {
			return nil, tooLarge("the vApp property "+key, values[key])
		}
	}
	return values, nil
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
	if len(p.VApp) == 0 {
		// Where the OVF datasource comes first, it would find an empty environment and stop there.
		if d.VM.HasVApp() {
			d.Spec.VAppConfigRemoved = new(true)
		}
		return
	}
	vApp := &types.VmConfigSpec{OvfEnvironmentTransport: had.OvfEnvironmentTransport}
	nextKey := int32(0)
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
			change.Operation = types.ArrayUpdateOperationRemove
			change.RemoveKey = had.Property[i].Key
			info.Key = had.Property[i].Key
		default:
			continue
		}
		vApp.Property = append(vApp.Property, change)
	}
	d.Spec.VAppConfig = vApp
}

const viaTools = "com.vmware.guestInfo"

// Seed is the payload that the VM has.
func (vm VM) Seed() Payload {
	p := Payload{GuestInfo: map[string]string{}}
	for _, key := range guestInfoKeys {
		p.GuestInfo[key] = vm.Extra("guestinfo." + key)
		p.GuestInfo[key+".encoding"] = vm.Extra("guestinfo." + key + ".encoding")
	}
	if !vm.HasVApp() {
		return p
	}
	p.VApp = map[string]string{}
	for _, property := range vm.Config.VAppConfig.GetVmConfigInfo().Property {
		if slices.Contains(vAppKeys, property.Id) && property.ClassId == "" {
			p.VApp[property.Id] = cmp.Or(property.Value, property.DefaultValue)
		}
	}
	return p
}

// storedKey is the ExtraConfig key of one value of a stored seed. The guest cannot read it.
func storedKey(name, way, key string) string {
	return strings.Join([]string{"drover.seed", name, way, key}, ".")
}

// StoreSeed keeps a payload in the VM under a name, for later. The zero Payload deletes it.
func (d *Draft) StoreSeed(name string, p Payload) {
	for _, key := range guestInfoKeys {
		d.Set(storedKey(name, spec.SeedGuestInfo, key), p.GuestInfo[key])
		d.Set(storedKey(name, spec.SeedGuestInfo, key+"-encoding"), p.GuestInfo[key+".encoding"])
	}
	for _, key := range vAppKeys {
		d.Set(storedKey(name, spec.SeedVApp, key), p.VApp[key])
	}
}

// StoredSeed is what StoreSeed kept.
func (vm VM) StoredSeed(name string) Payload {
	p := Payload{GuestInfo: map[string]string{}, VApp: map[string]string{}}
	for _, key := range guestInfoKeys {
		p.GuestInfo[key] = vm.Extra(storedKey(name, spec.SeedGuestInfo, key))
		p.GuestInfo[key+".encoding"] = vm.Extra(storedKey(name, spec.SeedGuestInfo, key+"-encoding"))
	}
	for _, key := range vAppKeys {
		if value := vm.Extra(storedKey(name, spec.SeedVApp, key)); value != "" {
			p.VApp[key] = value
		}
	}
	return p
}
