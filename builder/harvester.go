//go:generate go tool packer-sdc mapstructure-to-hcl2 -type HarvesterConfig,HarvesterConnection

package builder

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hcldec"
	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/template/config"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// HarvesterConfig holds the options of `drover-harvester`. There, `storage` is a storage class and
// `bridge` a VM network; by default they are the cluster's default class and the management network.
type HarvesterConfig struct {
	Config `mapstructure:",squash"`

	// How to reach Harvester.
	Harvester HarvesterConnection `mapstructure:"harvester"`
}

// HarvesterConnection is the `harvester` block.
type HarvesterConnection struct {
	// The cluster's kubeconfig file. By default, the one in KUBECONFIG, or `~/.kube/config`.
	Kubeconfig string `mapstructure:"kubeconfig"`
	// The same, as text.
	KubeconfigData string `mapstructure:"kubeconfig_data"`
	// The kubeconfig's context. By default, its current one.
	Context string `mapstructure:"context"`
	// The namespace of the build and its image. By default the context's, or `default`.
	Namespace string `mapstructure:"namespace"`
}

// Harvester is the builder `drover-harvester`.
type Harvester struct {
	Open func(ctx context.Context, connection spec.Harvester, timeout time.Duration) (backend.Factory, error)

	config   HarvesterConfig
	settings *settings
}

var (
	// With the build's id and a suffix, a name must fit into a Kubernetes label.
	harvesterNameForm    = form{regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,34}$`), "use up to 35 lower-case letters, digits and '-'"}
	harvesterSpaceForm   = form{regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`), "use lower-case letters, digits and '-'"}
	harvesterNetworkForm = form{regexp.MustCompile(`^([\w-]+/)?[\w.-]+$`), "write NAME or NAMESPACE/NAME"}
)

// ConfigSpec describes the options to Packer.
func (b *Harvester) ConfigSpec() hcldec.ObjectSpec { return b.config.FlatMapstructure().HCL2Spec() }

// Prepare checks the options, without a server.
func (b *Harvester) Prepare(raws ...any) (generated, warnings []string, err error) {
	c := &b.config
	if err := config.Decode(c, &config.DecodeOpts{PluginType: BuilderID, Interpolate: true}, raws...); err != nil {
		return nil, nil, err
	}
	hide(c.Harvester.KubeconfigData)
	network := strings.TrimSpace(c.Bridge)
	c.Bridge = "" // the common check knows no namespaces
	s := newSettings(&c.Config)
	s.order.Bridge, b.settings = network, s
	s.match("bridge", network, harvesterNetworkForm)
	s.match("name", c.Name, harvesterNameForm)
	s.match("harvester.namespace", c.Harvester.Namespace, harvesterSpaceForm)
	if len(c.Hosts) > 0 {
		s.faults.Add("hosts", "harvester cannot honour this option, as an image is on every host that needs it", "drop it")
	}
	if c.BuildVLAN != 0 {
		s.faults.Add("build_vlan", "harvester cannot honour this option", "name that VLAN's network in bridge")
	}
	if c.BuildAddress != "" && network == "" {
		s.faults.Add("build_address", "the management network has only DHCP", "name a VM network in bridge")
	}
	if s.order.Volume != "" {
		s.faults.Add("image", "that is a file on Proxmox", "give a URL or a path, or name an image in source_template")
	}
	return slices.Sorted(maps.Keys(generatedData(backend.Build{}, ""))), nil, s.faults.Err()
}

// Run builds the image.
func (b *Harvester) Run(ctx context.Context, ui packersdk.Ui, hook packersdk.Hook) (packersdk.Artifact, error) {
	return build(ctx, b.settings, b.platform(), ui, hook)
}

func (b *Harvester) platform() platform {
	c := b.config.Harvester
	connection := spec.Harvester{Kubeconfig: c.Kubeconfig, KubeconfigData: spec.Secret(c.KubeconfigData), Context: c.Context, Namespace: c.Namespace}
	return platform{
		open: func(ctx context.Context) (backend.Factory, error) {
			return b.Open(ctx, connection, b.config.BootTimeout)
		},
		logIn:       (*guest).ssh,
		agent:       "qemu",
		datasources: []string{"NoCloud", "None"},
	}
}
