//go:build e2e

package bench

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// debianPlaybook is the Ansible that comes with community.general and can import proxmoxer.
const debianPlaybook = "/usr/bin/ansible-playbook"

// site is a server, and a user who has each tool's input for the work.
type site struct {
	Script
	*e2e.User
	lab *labtest.Lab // nil on a real server
}

func labSite(t testing.TB, u *e2e.User, timing string, nodes int) *site {
	l := labtest.Start(t, lab.Options{Timing: timing})
	work := Work{Host: "pve1", Template: l.AddTemplate(labtest.Template{Name: "base"}), FirstID: 100, Count: nodes}
	s := newSite(t, u, Script{Work: work, Client: l.Client(), URL: l.URL, Token: l.Token}, l.CAFile)
	s.lab = l
	return s
}

func newSite(t testing.TB, u *e2e.User, script Script, caFile string) *site {
	if _, err := os.Stat("/usr/lib/python3/dist-packages/ansible_collections/community/general"); err != nil {
		labtest.Missing(t, "Debian's ansible package is not installed: run .ci/tools test")
	}
	storage, err := script.TemplateStorage(t.Context())
	check(t, err)
	script.Storage = storage
	u.Use(lab.Info{URL: script.URL, Token: script.Token, CAFile: caFile})
	u.Env = append(u.Env, "PROXMOX_VE_ENDPOINT="+script.URL, "PROXMOX_VE_API_TOKEN="+script.Token,
		"REQUESTS_CA_BUNDLE="+caFile, "SSL_CERT_FILE="+caFile, "TF_CLI_CONFIG_FILE="+filepath.Join(u.Dir, "tofurc"))
	check(t, os.CopyFS(u.Dir, os.DirFS("testdata")))
	u.Write("deployment.yml", strings.NewReplacer(
		`"{{ nodes }}"`, fmt.Sprint(script.Count), "{{ template }}", fmt.Sprint(script.Template),
		"{{ host }}", script.Host, `"{{ first_id }}"`, fmt.Sprint(script.FirstID)).Replace(u.Read("deployment.yml")))

	address, err := url.Parse(script.URL)
	check(t, err)
	user, token, _ := strings.Cut(script.Token, "!")
	id, secret, _ := strings.Cut(token, "=")
	for name, values := range map[string]any{
		"work.auto.tfvars.json": script.Work,
		"login.json":            map[string]string{"api_host": address.Host, "api_user": user, "api_token_id": id, "api_token_secret": secret},
	} {
		text, err := json.Marshal(values)
		check(t, err)
		u.Write(name, string(text))
	}
	return &site{Script: script, User: u}
}

func (s *site) play(playbook string, args ...string) {
	s.User.Run(debianPlaybook, append([]string{playbook, "-e", "@work.auto.tfvars.json", "-e", "@login.json"}, args...)...)
}

// A client that we did not write clones, configures, starts and deletes a VM.
func TestProxmoxKVMModule(t *testing.T) {
	s := labSite(t, e2e.NewUser(t), "none", 1)
	s.play("loops.yml")
	check(t, s.Verify(t.Context()))

	ran := make(chan bool, 100)
	s.lab.SetHook(func(r labtest.Request, after bool) *labtest.Reply {
		if r.Path == "/cluster/resources" {
			s.lab.Refresh() // the module trusts this list, which lags by up to ten seconds
		}
		if !after && strings.HasSuffix(r.Path, "/status/shutdown") {
			ran <- s.lab.VMs()[0].Running
		}
		return nil
	})
	s.play("loops.yml", "--tags", "lifecycle")
	if len(ran) == 0 || !<-ran {
		t.Error("the VM did not run")
	}
	if vms, volumes := s.lab.VMs(), s.lab.Volumes(); len(vms) != 1 || len(volumes) != 2 {
		t.Errorf("more than the template is left: %v, %v", vms, volumes)
	}
}
