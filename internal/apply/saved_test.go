package apply_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/memory"
)

func TestASavedPlanBindsTheRun(t *testing.T) {
	const shrunk = `sets: {web: {count: 2, update: {replace: true, remove: true}, cloud_init: {password: hunter2-hunter2}}}`
	for name, c := range map[string]struct {
		meanwhile func(s site)
		edit      string
		words     string
	}{
		"nothing changes":       {func(site) {}, "", ""},
		"a build finishes":      {func(s site) { s.publish("2", backend.Guest{}) }, "", "replace"},
		"another node would go": {func(site) {}, `sets: {web: {count: null, nodes: {web-0: {}, web-2: {}}}}`, "web-1"},
		"the node gains a disk": {func(s site) {
			s.Apply(shrunk, `sets: {web: {count: 3, nodes: {web-2: {disks: [{name: d, size: 1}]}}}}`)
		}, "", "web-2"},
		"the node has gone":      {func(s site) { s.Apply(shrunk) }, "", "would"},
		"it is another's":        {func(site) {}, "name: other", "would"},
		"only a note is changed": {func(s site) { s.cloud.Edit("web-0", func(vm *memory.VM) { vm.Notes += "\nrack 4" }) }, "", ""},
	} {
		for _, by := range []string{"file", "id"} {
			t.Run(name+" by "+by, func(t *testing.T) {
				s := newSite(t)
				s.Apply(shrunk, three)
				saved := apply.Save(s.Plan(shrunk))
				if text, _ := json.Marshal(saved); strings.Contains(string(text), "hunter2") {
					t.Fatalf("the file is %s", text)
				}
				c.meanwhile(s)
				s.cloud.Calls = nil
				opts, words := apply.Options{PlanID: saved.ID}, c.words
				if by == "file" {
					opts = apply.Options{Expect: &saved}
				}
				if by == "file" && c.edit == "name: other" {
					words = `is for deployment "contract"`
				}
				result := s.Try(context.Background(), opts, shrunk, c.edit)
				refused := words != ""
				if result.Failed != refused || !strings.Contains(result.Msg, words) || (len(s.cloud.Calls) == 0) != refused {
					t.Errorf("after %q: %s", s.cloud.Calls, result.Msg)
				}
			})
		}
	}
}
