//go:build e2e

package lxd_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/lxd/lxdtest"
	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
)

func TestANameAndItsAliasFollowRetireAndPromote(t *testing.T) {
	site, s := site(t, "withheld", 39, "features.images=true")
	s.Import("tiny.tar", lxdtest.Tiny)
	u, write := builder(t, s, "withheld")
	build := func(more string) string {
		out := u.Run("packer", "build", write("image = \"tiny\"\n  communicator = \"none\"\n  keep = 1\n  "+more, ""))
		return regexp.MustCompile(`Template (app@[\w-]+)`).FindStringSubmatch(out)[1]
	}
	u.Write("site.yml", "{name: x, lxd: {project: withheld, socket: "+s.Socket+"}}")
	query := u.Write("query.pkr.hcl", fmt.Sprintf(`
data "drover-template" "a" {
  name = "app"
  lxd {
    socket  = %q
    project = "withheld"
  }
}
source "null" "a" { communicator = "none" }
build {
  sources = ["source.null.a"]
  provisioner "shell-local" { inline = ["echo ${data.drover-template.a.ref}"] }
}`, s.Socket))
	standsFor := func(pin string) {
		t.Helper()
		_, id, _ := strings.Cut(pin, "@")
		e2e.Expect(t, s.LXC("image", "info", "app"), "drover-"+id)
		e2e.Expect(t, u.Run("packer", "build", query), pin)
	}

	const app = `defaults: {template: app}`
	good := build("")
	site.Expect("create web-0", one, app)
	canary := build("promote = false")
	standsFor(good)
	site.Expect("", one, app)
	site.Expect("pending replace web-0", one, fmt.Sprintf("defaults: {template: %q}", canary))

	u.Run("drover", "templates", "promote", canary, "site.yml")
	standsFor(canary)
	site.Expect("pending replace web-0", one, app)
	u.Run("drover", "templates", "retire", canary, "site.yml")
	standsFor(good)
	u.Run("drover", "templates", "retire", good, "site.yml")
	if out, err := s.Try("image", "info", "app"); err == nil {
		t.Errorf("the alias still leads to a retired build:\n%s", out)
	}
	site.Apply(absent)
}
