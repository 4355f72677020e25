package cli

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/factory"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func TestRetireAndPromoteMoveTheName(t *testing.T) {
	s := newSite(t)
	for i, build := range []string{"b1", "b2"} {
		id := 9100 + i
		m := mark.Template{ID: strconv.Itoa(id), Name: "alpine", Build: build, Time: time.Unix(int64(i), 0), Ready: true}
		s.AddTemplate(labtest.Template{Name: "alpine-" + build, ID: id, Config: labtest.Params{"description": m.Describe("My notes")}})
	}
	s.write("a.yml", "name: a\nsets: {web: {count: 1, template: alpine}}")
	s.run(0, "apply --yes @a.yml")
	templates := func(code int, args ...string) string {
		t.Helper()
		var out bytes.Buffer
		platforms := Platforms{Factory: func(ctx context.Context, _ *spec.Deployment) (backend.Factory, error) {
			return factory.Open(ctx, s.login, spec.ProxmoxBuild{})
		}}
		if got := Main(t.Context(), platforms, append([]string{"templates"}, args...), strings.NewReader(""), &out, &out); got != code {
			t.Fatalf("%s: exit code %d:\n%s", args, got, &out)
		}
		return out.String()
	}

	has(t, templates(0, "retire", "alpine@b2"), "alpine@b2 is now retired. The name alpine stands for alpine@b1.", "still used by a/web-0")
	has(t, templates(0), "alpine@b2  retired", "alpine@b1  newest")
	has(t, templates(0, "--json"), `"state": "retired"`)
	has(t, s.VM("alpine-b2").Config["description"], "My notes")
	has(t, s.run(0, "plan @a.yml"), "replace", "b1")
	s.ForgetRequests()
	has(t, templates(0, "retire", "alpine@b2", s.dir+"/a.yml", "--json"), `"changed": false`, "retired already")
	has(t, templates(1, "retire", "alpine"), "NAME@BUILD")
	has(t, templates(1, "retire", "alpine@"), "NAME@BUILD")
	has(t, templates(1, "promote", "alpine@b22"), `did you mean "alpine@b2"`)
	if writes := s.Writes(); len(writes) > 0 {
		t.Errorf("it wrote %v", writes)
	}
	has(t, templates(0, "retire", "alpine@b1"), "no build of alpine is promoted")
	has(t, templates(0, "promote", "alpine@b2"), "The name alpine stands for alpine@b2.")
}
