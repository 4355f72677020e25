// Package factory builds images on LXD or Incus. A build is an instance until it is published, and
// then an image. Its id is the name of the one and an alias of the other.
package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/api"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Factory is a project's images.
type Factory struct {
	api *api.Client

	// These are what Accept settled.
	order    backend.Order
	host     string
	source   api.ImageSource
	settings api.Settings
	nic      string
}

// Open connects to a server.
func Open(ctx context.Context, connection spec.LXD) (backend.Factory, error) {
	client, err := api.Open(ctx, connection)
	if err != nil {
		return nil, err
	}
	return &Factory{api: client}, nil
}

// Close ends the connections.
func (f *Factory) Close() { f.api.Close() }

// Accept checks an order. One host is enough, as a cluster shares its images.
func (f *Factory) Accept(ctx context.Context, order backend.Order) ([]string, error) {
	catalog, err := f.api.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	f.order = order
	faults := f.findSource(ctx, catalog)
	faults.Join(api.At("instance_type", f.api.Runs(f.order.LXD.Type))...)
	faults.Join(f.equip(catalog)...)
	online := catalog.Online()
	for _, host := range order.Hosts {
		if !slices.Contains(online, host) {
			faults.Add("hosts", fmt.Sprintf("there is no online host %q", host), spec.Suggest(host, online))
		}
	}
	f.host = slices.Concat(order.Hosts, online, []string{""})[0]
	return []string{f.host}, faults.Err()
}

func (f *Factory) findSource(ctx context.Context, catalog *api.Catalog) spec.Faults {
	field, ref, find := "source_template", f.order.Template, catalog.Image
	if ref == "" {
		field, ref, find = "image", f.order.Volume, catalog.Plain
	}
	if ref == "" {
		return nil // a file, whose type shows once it is imported
	}
	name, remote, err := f.api.Remote(ref)
	if remote != nil {
		f.source, f.order.LXD.Type = *remote, cmp.Or(f.order.LXD.Type, spec.LXDContainer)
		// If this machine cannot see the remote, the server still may.
		if fault, missing := errors.AsType[spec.Fault](f.api.Look(ctx, remote, f.order.LXD.Type)); missing {
			return api.At(field, fault)
		}
		return nil
	}
	var image *api.Image
	if err == nil {
		image, err = find(name)
	}
	if err != nil {
		return api.At(field, err)
	}
	f.source = api.ImageSource{Type: "image", Fingerprint: image.Fingerprint}
	if f.order.LXD.Type = cmp.Or(f.order.LXD.Type, image.Type); f.order.LXD.Type != image.Type {
		return spec.Faults{{Path: "instance_type", Problem: fmt.Sprintf("%s is the image of a %s", ref, image.Type), Remedy: "name another image, or drop the type"}}
	}
	return nil
}

// SourceDigest is that of the image that Accept found on the server, or "".
func (f *Factory) SourceDigest() string {
	if f.source.Fingerprint == "" {
		return ""
	}
	return "sha256:" + f.source.Fingerprint
}

// equip settles the hardware of the build's instances. An image keeps none of it.
func (f *Factory) equip(catalog *api.Catalog) spec.Faults {
	o, s := f.order, api.Settings{Profiles: f.order.LXD.Profiles, Config: map[string]string{}}
	if s.Profiles == nil {
		s.Profiles = []string{"default"}
	}
	inherited, err := catalog.Inherited(s.Profiles)
	if err != nil {
		return api.At("profiles", err)
	}
	var faults spec.Faults
	maps.Copy(s.Config, o.LXD.Options)
	if o.Cores > 0 {
		s.Config["limits.cpu"] = strconv.Itoa(o.Cores)
	}
	if o.Memory > 0 {
		s.Config["limits.memory"] = api.Size(o.Memory)
	}

	rootName := cmp.Or(inherited.Devices.Root(), "root")
	root := map[string]string{"type": "disk", "path": "/"}
	maps.Copy(root, inherited.Devices[rootName])
	if o.Disk > 0 {
		root["size"] = api.Size(o.Disk)
	}
	if root["pool"] = cmp.Or(o.Storage, root["pool"]); root["pool"] == "" {
		faults.Add("storage", "the profiles give no root disk", spec.Suggest("", catalog.Pools))
	} else {
		faults.Join(api.At("storage", catalog.Pool(root["pool"]))...)
	}
	s.Devices = api.Devices{rootName: root}

	f.nic = append(inherited.Devices.NICs(), "eth0")[0]
	nic := maps.Clone(inherited.Devices[f.nic])
	if o.Bridge != "" || nic == nil && o.Boots {
		network, err := catalog.Network(o.Bridge)
		faults.Join(api.At("bridge", err)...)
		nic = network.NIC()
	}
	if nic != nil {
		if s.Devices[f.nic] = nic; o.VLAN != 0 {
			nic["vlan"] = strconv.Itoa(o.VLAN)
		}
	}
	f.settings = s
	return faults
}

// properties are those of the image that an instance came from, such as os and release.
func properties(inst *api.Instance) map[string]string {
	all := map[string]string{}
	for key, value := range inst.Config {
		if name, ok := strings.CutPrefix(key, "image."); ok && !strings.HasPrefix(name, api.MarkProperty) {
			all[name] = value
		}
	}
	return all
}
