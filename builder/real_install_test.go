//go:build e2e

package builder

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox"
	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// holdKeysUntil keeps the first key back until a guest's console shows a prompt: on a busy machine, no boot_wait is long enough.
func (s *shop) holdKeysUntil(prompt string) {
	prompted := func() bool {
		logs, _ := filepath.Glob(filepath.Join(s.Dir, "guests", "*.log"))
		console, _ := os.ReadFile(append(logs, "")[0])
		return strings.Contains(string(console), prompt)
	}
	await := sync.OnceFunc(func() {
		for began := time.Now(); !prompted() && time.Since(began) < time.Minute; {
			time.Sleep(100 * time.Millisecond)
		}
	})
	s.SetHook(func(r labtest.Request, _ bool) *labtest.Reply {
		if strings.HasSuffix(r.Path, "/sendkey") {
			await()
		}
		return nil
	})
}

// Four real boots: the installer, the build, its verifying clone, and a node.
func TestARealInstallerIsTypedAtAndItsTemplateDeployed(t *testing.T) {
	t.Parallel()
	labtest.Images(t)
	e2e.Need(t, "xorriso", "cpio")
	iso := strings.TrimSpace(runInCheckout(t, "internal/lab/installer.sh"))
	s := &shop{Lab: labtest.Start(t, lab.Options{Hosts: 1, Guests: "qemu"}).CheckSchemas(), t: t}
	s.holdKeysUntil("waiting for the keyboard")
	u := e2e.Installed(t).Use(s.Info)

	var ascii []byte
	for char := byte(' '); char <= '~'; char++ {
		ascii = append(ascii, char)
	}
	u.Write("ascii", string(ascii))
	u.Write("Site/answers.v1.conf", "DISK=/dev/sda\n. /answers/greeting\n")
	host, port, _ := net.SplitHostPort(s.Proxy)
	out := u.Run("packer", "build", packerFile(u, "install", fmt.Sprintf(`
  distro         = "debian"
  iso            = %q
  disk           = "2GiB"
  boot_wait      = "5s"
  boot_command   = ["oops<leftCtrlOn>u<leftCtrlOff>", file("ascii"), "x<bs><enter><wait>", "My_Answers<enter>"]
  cd_files       = ["Site"]
  cd_content     = { greeting = "GREETING=from-the-cd" }
  cd_label       = "My_Answers"
  step_timeout   = "15m"
  ssh_proxy_host = %q
  ssh_proxy_port = %s`, iso, host, port), remote("echo typed $(base64 -w0 /etc/typed) $(cat /etc/greeting)")))
	t.Log(out)
	e2e.Expect(t, out, "typed "+base64.StdEncoding.EncodeToString(ascii)+" from-the-cd", "Verified", "Promoted")
	if len(s.Volumes()) != 1 || strings.Contains(out, "Warning") {
		t.Errorf("the build warned, or left more than its disk: %s", s.contents())
	}

	site := contract.Site{T: t, Open: proxmox.Open, Base: s.deployment()}
	node := site.Expect("create web-0", "{timeout: 20m, sets: {web: {count: 1}}}").Nodes[0]
	if len(node.Addresses) == 0 || len(node.SSHHostKeys) == 0 {
		t.Errorf("the node is %+v", node)
	}
}

// runInCheckout runs a script with the tests' own HOME, where the images are cached.
func runInCheckout(t *testing.T, script string) string {
	cmd := exec.Command(e2e.Path(script))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	must(t, err)
	return string(out)
}
