// Package builder holds Drover's Packer components. A build is the list of steps in run.go; they
// reach the platform only through a backend.Factory.
package builder

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hcldec"
	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/template/config"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Proxmox is the builder `drover-proxmox`.
type Proxmox struct {
	Open backend.FactoryOpener

	config   ProxmoxConfig
	settings *settings
}

// ConfigSpec describes the options to Packer.
func (b *Proxmox) ConfigSpec() hcldec.ObjectSpec { return b.config.FlatMapstructure().HCL2Spec() }

// managedOption matches the VM options that the builder sets itself, or that would keep it from cleaning up.
var managedOption = regexp.MustCompile(`^(vmid|name|description|template|protection|pool|tags|start|force|delete|archive|lock|virtio15)$`)

// Prepare checks the options, without a server.
func (b *Proxmox) Prepare(raws ...any) (generated, warnings []string, err error) {
	c := &b.config
	if err := config.Decode(c, &config.DecodeOpts{PluginType: BuilderID, Interpolate: true}, raws...); err != nil {
		return nil, nil, err
	}
	s := newSettings(&c.Config)
	s.match("import_storage", c.ImportStorage, nameForm)
	s.match("pool", c.Pool, pathForm)
	s.within("vmid_start", c.VMIDStart, 100, 999999999)
	if c.SourceTemplate != "" {
		s.refuse("beside source_template", map[string]bool{"disk_bus": c.DiskBus != ""})
	}
	s.choice("disk_bus", &c.DiskBus, "scsi", "virtio")
	for _, key := range slices.Sorted(maps.Keys(c.Options)) {
		if managedOption.MatchString(key) {
			s.faults.Add("options."+key, "the builder manages this option", "remove it")
		}
	}
	s.order.Proxmox = backend.ProxmoxOrder{Pool: c.Pool, ImportStorage: c.ImportStorage, DiskBus: c.DiskBus, VMIDStart: c.VMIDStart, Options: c.Options}
	c.Proxmox.hideSecrets()
	b.settings = s
	return slices.Sorted(maps.Keys(generatedData(backend.Build{}, ""))), nil, s.faults.Err()
}

// Run builds the template.
func (b *Proxmox) Run(ctx context.Context, ui packersdk.Ui, hook packersdk.Hook) (packersdk.Artifact, error) {
	return build(ctx, b.settings, b.platform(), ui, hook)
}

func (b *Proxmox) platform() platform {
	return platform{
		open:        func(ctx context.Context) (backend.Factory, error) { return b.Open(ctx, b.config.Proxmox.spec()) },
		logIn:       (*guest).ssh,
		agent:       "qemu",
		datasources: []string{"NoCloud", "None"},
	}
}

func (c Connection) spec() spec.Proxmox {
	return spec.Proxmox{
		URL: strings.Fields(strings.ReplaceAll(c.URL, ",", " ")), Token: spec.Secret(c.Token), User: c.User, Password: spec.Secret(c.Password),
		CAFile: c.CAFile, CACert: c.CACert, Fingerprint: c.Fingerprint, Insecure: c.Insecure,
	}
}

func (c Connection) hideSecrets() { hide(c.Token, c.Password) }
