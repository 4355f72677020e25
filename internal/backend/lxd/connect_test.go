//go:build e2e

package lxd_test

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/lxdtest"
	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
)

func fingerprint(u *e2e.User, file string) string {
	block, _ := pem.Decode([]byte(u.Read(file)))
	return fmt.Sprintf("%x", sha256.Sum256(block.Bytes))
}

// connection replaces the site's socket.
func connection(options ...string) string {
	block := map[string]any{"socket": nil}
	for i := 0; i < len(options); i += 2 {
		block[options[i]] = options[i+1]
	}
	text, _ := json.Marshal(map[string]any{"lxd": block})
	return string(text)
}

// newClient makes an lxc configuration with a certificate that the server does not know.
func newClient(t *testing.T, u *e2e.User) string {
	u.Env = append(u.Env, "LXD_CONF="+u.Dir)
	if out, err := u.Try("lxc", "remote", "add", "station", lxdtest.URL, "--accept-certificate", "--password", "none is set"); err == nil {
		t.Fatalf("the server trusts a new client: %s", out)
	}
	return u.Dir
}

func TestEachSideMustTrustTheOther(t *testing.T) {
	site, s := site(t, "trust", 13)
	u := e2e.NewUser(t)
	stranger, pin := newClient(t, u), fingerprint(u, s.ServerCert)
	ours := func(options ...string) string {
		return connection(append([]string{"url", lxdtest.URL, "config_dir", s.ConfigDir}, options...)...)
	}
	windows := func(file string) string { return "\ufeff" + strings.ReplaceAll(u.Read(file), "\n", "\r\n") }
	for _, good := range []string{
		connection("remote", "station", "config_dir", s.ConfigDir),
		ours("fingerprint", strings.ToUpper(pin)),
		ours("url", "127.0.0.1", "insecure", "yes"),
		ours("config_dir", stranger, "ca_cert", windows(s.ServerCert), "client_cert", windows(s.ConfigDir+"/client.crt"), "client_key", windows(s.ConfigDir+"/client.key")),
	} {
		site.Plan(one, good)
	}
	for bad, words := range map[string][]string{
		ours(): {"lxd.ca_file: the server's certificate is not trusted", pin},
		ours("fingerprint", strings.Repeat("0", 64)):               {"lxd.fingerprint: the server's certificate is not trusted"},
		ours("ca_file", stranger+"/client.crt"):                    {"lxd.ca_file: the server's certificate is not trusted"},
		ours("fingerprint", pin, "config_dir", stranger):           {"does not trust this client certificate", "lxc config trust add"},
		ours("fingerprint", pin, "project", "trsut"):               {`lxd.project: there is no project "trsut"`},
		ours("fingerprint", pin, "client_key_file", "/no/key"):     {"lxd.client_key_file", "no such file"},
		ours("fingerprint", pin, "url", "127.0.0.1:1"):             {"lxd.url", "connection refused"},
		connection("remote", "statoin", "config_dir", s.ConfigDir): {`did you mean "station"?`},
		connection("socket", stranger+"/none"):                     {"lxd.socket", "no such file"},
	} {
		site.Fails(words, one, bad)
	}
	equal(t, inventory(s), "")
}

func TestAClientThatIsConfinedToARestrictedProject(t *testing.T) {
	site, s := site(t, "confined", 14, "features.profiles=true", "features.images=true", "restricted=true")
	s.Import("tiny.tar", lxdtest.Tiny)
	s.LXC("network", "create", "confined", "ipv4.address=none", "ipv6.address=none")
	u := e2e.NewUser(t)
	client := newClient(t, u)
	s.LXC("config", "trust", "add", client+"/client.crt", "--restricted", "--projects", "confined")
	confined := []string{one, connection("url", lxdtest.URL, "ca_file", s.ServerCert, "config_dir", client),
		`defaults: {storage: default, memory: 64MiB, networks: [{bridge: confined}]}`}
	site.Expect("create web-0", confined...)
	site.Expect("replace web-0", append(confined, reseed, allow)...)
	site.Expect("remove web-0", append(confined, absent)...)
}

func TestImagesByFingerprintAndFromARemote(t *testing.T) {
	site, s := site(t, "images", 15, "features.images=true")
	u := e2e.NewUser(t)
	// A stream offers an image as two files, and names it by the digest of both.
	u.Run("tar", "-xf", filepath.Join(s.Files, "tiny.tar"))
	u.Run("tar", "-cJf", "lxd.tar.xz", "metadata.yaml")
	u.Run("tar", "-C", "rootfs", "-czf", "root.tar.xz", ".")
	meta, root := u.Read("lxd.tar.xz"), u.Read("root.tar.xz")
	whole := fmt.Sprintf("%x", sha256.Sum256([]byte(meta+root)))
	u.Write("streams/v1/index.json", `{"index": {"images": {"datatype": "image-downloads", "path": "streams/v1/images.json", "products": ["tiny"]}}}`)
	u.Write("streams/v1/images.json", fmt.Sprintf(`{"products": {"tiny": {"aliases": "1.0,tiny/1.0", "arch": "amd64", "os": "tiny", "release": "1.0", "versions": {"20260101": {"items": {
		"lxd.tar.xz": {"ftype": "lxd.tar.xz", "path": "lxd.tar.xz", "size": %d, "sha256": "%x", "combined_rootxz_sha256": %q},
		"root.tar.xz": {"ftype": "root.tar.xz", "path": "root.tar.xz", "size": %d, "sha256": "%x"}}}}}}}`,
		len(meta), sha256.Sum256([]byte(meta)), whole, len(root), sha256.Sum256([]byte(root))))
	vendor := httptest.NewTLSServer(http.FileServerFS(os.DirFS(u.Dir)))
	defer vendor.Close()
	u.Write("lxc/config.yml", "remotes: {vendor: {addr: '"+vendor.URL+"', protocol: simplestreams, public: true}}")
	u.Write("lxc/servercerts/vendor.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: vendor.Certificate().Raw})))
	from := func(template string) string {
		return fmt.Sprintf(`{lxd: {config_dir: %s/lxc}, defaults: {template: %q}}`, u.Dir, template)
	}

	site.Fails([]string{"defaults.template", `has no public container image "1.1"`, `did you mean "1.0"?`}, one, from("vendor:1.1"))
	site.Expect("create web-0", one, from("vendor:1.0"))
	site.Expect("replace web-0", one, from(whole[:10]), allow)
	s.LXC("image", "alias", "create", "mine", whole)
	site.Expect("", one, from("local:mine"))

	s.LXC("image", "alias", "delete", "mine")
	s.Import("tiny.tar", "mine")
	site.Expect("pending replace web-0", one, from("mine"))
}

func TestTheCommandLineAndTheInventoryReadAnLXDBlock(t *testing.T) {
	_, s := site(t, "fronts", 16)
	u := e2e.Installed(t)
	u.Env = append(u.Env, s.Env...)
	u.Write("site.hcl", `
deployment "fronts" {
  lxd {
    remote  = "station"
    project = "fronts"
  }
  wait = "running"
  set "web" {
    count    = 1
    template = "tiny"
    network { subnet = "198.18.16.0/24" }
    lxd {
      config  = { "user.role" = "web" }
      devices = { nothing = { type = "none" } }
    }
  }
}`)
	u.Run("drover", "doctor", "site.hcl")
	u.Run("drover", "apply", "--yes", "site.hcl")
	equal(t, s.LXC("config", "get", "web-0", "user.role"), "web")
	e2e.Expect(t, u.Run("drover", "status", "site.hcl"), "web-0", "198.18.16.1")
	u.Write("site.drover.yml", "{plugin: drover.infra.nodesets, name: fronts, lxd: {project: fronts}}")
	e2e.Expect(t, u.Run("ansible-inventory", "-i", "site.drover.yml", "--list"), "ansible_host", `"198.18.16.1"`)
	u.Run("drover", "destroy", "--yes", "site.hcl")
	equal(t, inventory(s), "")
}
