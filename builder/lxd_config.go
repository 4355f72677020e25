//go:generate go tool packer-sdc mapstructure-to-hcl2 -type LXDConfig,LXDConnection

package builder

// LXDConfig holds the options of `drover-lxd`.
type LXDConfig struct {
	Config `mapstructure:",squash"`

	// How to reach LXD or Incus.
	LXD LXDConnection `mapstructure:"lxd"`
	// `container` or `virtual-machine`. By default that of a local image, or `container`.
	InstanceType string `mapstructure:"instance_type"`
	// The profiles of the build's instances. By default `default`.
	Profiles []string `mapstructure:"profiles"`
	// Any other option of the build's instances, by LXD's own name.
	Options map[string]string `mapstructure:"options"`
	// How the image is compressed, such as `none`, `gzip` or `zstd`. By default, as the server is set.
	Compression string `mapstructure:"compression"`
}

// LXDConnection is the `lxd` block. With no remote, socket or url it is the default remote of your
// `lxc` configuration, or else the local socket.
type LXDConnection struct {
	// A remote of your `lxc` configuration. Its address, certificates and project are used.
	Remote string `mapstructure:"remote"`
	// The path of the server's unix socket.
	Socket string `mapstructure:"socket"`
	// The server's address, such as `https://lxd.example.com:8443`.
	URL string `mapstructure:"url"`
	// The project. By default the remote's, or `default`.
	Project string `mapstructure:"project"`
	// A PEM file with a client certificate that the server trusts. By default, that of `lxc`.
	ClientCertFile string `mapstructure:"client_cert_file"`
	// The same, as text.
	ClientCert string `mapstructure:"client_cert"`
	// A PEM file with that certificate's key.
	ClientKeyFile string `mapstructure:"client_key_file"`
	// The same, as text.
	ClientKey string `mapstructure:"client_key"`
	// A PEM file with the server's own certificate, or the authority that signed it.
	CAFile string `mapstructure:"ca_file"`
	// The same, as text.
	CACert string `mapstructure:"ca_cert"`
	// The SHA-256 fingerprint of the server's certificate, as `lxc info` shows it.
	Fingerprint string `mapstructure:"fingerprint"`
	// Do not verify the server's certificate.
	Insecure bool `mapstructure:"insecure"`
	// The folder of your `lxc` or `incus` configuration. By default, where those commands keep it.
	ConfigDir string `mapstructure:"config_dir"`
}
