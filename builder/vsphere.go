//go:generate go tool packer-sdc mapstructure-to-hcl2 -type VSphereConfig,VSphereConnection

package builder

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hcldec"
	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/template/config"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// VSphereConfig holds the options of `drover-vsphere`. Here `image` may be an OVA too, `storage` is a
// datastore, `bridge` is a network (by default `VM Network`), and `hosts` says where the one copy is built.
type VSphereConfig struct {
	Config `mapstructure:",squash"`

	// How to reach vSphere, and where the template goes.
	VSphere VSphereConnection `mapstructure:"vsphere"`
	// vSphere's name for the guest's system. By default `other4xLinux64Guest`, or the source's.
	GuestID string `mapstructure:"guest_id"`
	// The hardware version of the VM around a disk image. By default 15, which needs ESXi 6.7 U2.
	HardwareVersion int `mapstructure:"hardware_version"`
	// Advanced settings, such as `disk.EnableUUID`.
	ExtraConfig map[string]string `mapstructure:"extra_config"`
}

// VSphereConnection is the `vsphere` block. What is left out comes from the VSPHERE_* and GOVC_* variables.
type VSphereConnection struct {
	// vCenter's address: a host name, or a URL with or without `/sdk`.
	URL string `mapstructure:"url"`
	// The user, such as `drover@vsphere.local`.
	User string `mapstructure:"user"`
	// That user's password.
	Password string `mapstructure:"password"`
	// A PEM file with the authority that signed vCenter's certificate.
	CAFile string `mapstructure:"ca_file"`
	// The same, as text.
	CACert string `mapstructure:"ca_cert"`
	// The SHA-256 or SHA-1 fingerprint of vCenter's certificate.
	Fingerprint string `mapstructure:"fingerprint"`
	// Do not verify the server's certificate.
	Insecure bool `mapstructure:"insecure"`
	// The datacenter. By default the only one, or the source template's.
	Datacenter string `mapstructure:"datacenter"`
	// The cluster, or a host that is in none. By default the only one, or the source template's.
	Cluster string `mapstructure:"cluster"`
	// The resource pool of the build's VMs. By default, the cluster's own.
	ResourcePool string `mapstructure:"resource_pool"`
	// The VM folder. By default, the datacenter's own.
	Folder string `mapstructure:"folder"`
	// The datastore, if `storage` names none. By default the only one, or the source template's.
	Datastore string `mapstructure:"datastore"`
}

// VSphere is the builder `drover-vsphere`.
type VSphere struct {
	Open func(context.Context, spec.VSphere, backend.VSphereOrder) (backend.Factory, error)

	config   VSphereConfig
	order    backend.VSphereOrder
	settings *settings
}

// ConfigSpec describes the options to Packer.
func (b *VSphere) ConfigSpec() hcldec.ObjectSpec { return b.config.FlatMapstructure().HCL2Spec() }

// Prepare checks the options, without a server.
func (b *VSphere) Prepare(raws ...any) (generated, warnings []string, err error) {
	c := &b.config
	if err := config.Decode(c, &config.DecodeOpts{PluginType: BuilderID, Interpolate: true}, raws...); err != nil {
		return nil, nil, err
	}
	// Any text can name a datastore or a network, so these two go round the common checks.
	storage, bridge, firmwareGiven := strings.TrimSpace(c.Storage), strings.TrimSpace(c.Bridge), c.Firmware != ""
	c.Storage, c.Bridge = "", ""
	s := newSettings(&c.Config)
	s.order.Storage, s.order.Bridge = storage, bridge
	refused := map[string]bool{"cpu_type": c.CPUType != "", "tags": len(c.Tags) > 0, "build_vlan": c.BuildVLAN != 0,
		"download": s.order.Downloads, "arch": c.Arch == "aarch64", "image": s.order.Volume != ""}
	for _, field := range slices.Sorted(maps.Keys(refused)) {
		if refused[field] {
			s.faults.Add(field, "vsphere cannot honour this value", "drop it")
		}
	}
	if s.order.Memory%(4<<20) != 0 {
		s.faults.Add("memory", "vsphere takes memory in steps of 4MiB", "round it")
	}
	s.match("guest_id", c.GuestID, nameForm)
	s.within("hardware_version", c.HardwareVersion, 10, 99)
	if c.SourceTemplate != "" {
		s.refuse("beside source_template", map[string]bool{"hardware_version": c.HardwareVersion != 0})
	}
	b.order = backend.VSphereOrder{GuestID: c.GuestID, Hardware: c.HardwareVersion, ExtraConfig: c.ExtraConfig}
	if firmwareGiven {
		b.order.Firmware = c.Firmware
	}
	// skip_unchanged compares the common options and the triggers.
	triggers := map[string]string{"drover-vsphere": fmt.Sprint(b.order, c.VSphere.Folder, c.VSphere.Datastore)}
	maps.Copy(triggers, c.Triggers)
	c.Triggers = triggers
	hideLogin(c.VSphere.URL)
	hide(c.VSphere.Password)
	b.settings = s
	return slices.Sorted(maps.Keys(generatedData(backend.Build{}, ""))), nil, s.faults.Err()
}

// Run builds the template.
func (b *VSphere) Run(ctx context.Context, ui packersdk.Ui, hook packersdk.Hook) (_ packersdk.Artifact, err error) {
	// The cache is on a disk, where the temporary folder is often in memory.
	if b.order.Scratch, err = packersdk.CachePath("drover", "unpacked"); err == nil {
		err = os.MkdirAll(b.order.Scratch, 0o700)
	}
	if err != nil {
		return nil, err
	}
	return build(ctx, b.settings, b.platform(), ui, hook)
}

func (b *VSphere) platform() platform {
	return platform{
		open: func(ctx context.Context) (backend.Factory, error) {
			return b.Open(ctx, b.config.VSphere.spec(), b.order)
		},
		logIn: (*guest).ssh,
		agent: "vmware",
		// VMware comes first, so that a vApp environment left on a clone cannot hide its guestinfo.
		datasources: []string{"VMware", "OVF", "NoCloud", "None"},
		takesOVA:    true,
	}
}

func (c VSphereConnection) spec() spec.VSphere {
	return spec.VSphere{
		URL: c.URL, User: c.User, Password: spec.Secret(c.Password), CAFile: c.CAFile, CACert: c.CACert, Fingerprint: c.Fingerprint, Insecure: c.Insecure,
		Datastore: c.Datastore, VSpherePlace: spec.VSpherePlace{Datacenter: c.Datacenter, Cluster: c.Cluster, ResourcePool: c.ResourcePool, Folder: c.Folder},
	}
}
