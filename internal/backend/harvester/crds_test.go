//go:build e2e

package harvester_test

import (
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/harvestertest"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/harvester/kube"
)

func TestOurCRDsAgreeWithUpstream(t *testing.T) {
	upstream := harvestertest.UpstreamCRDs()
	if len(upstream) == 0 {
		t.Skip("upstream's CRDs are not in ../shared/data/harvester, so the other tests run on minimal ones of our own")
	}
	for k, fields := range harvestertest.OwnFields {
		schema := harvestertest.SchemaOf(k, upstream[k.Name])
		for line := range strings.Lines(strings.TrimSpace(fields)) {
			words := append(strings.Fields(line), "null")
			field := schema.Part(harvestertest.SchemaPath(words[0]))
			equal(t, k.Name+" "+words[0], field.Text("type")+" "+kube.JSON(field["default"]), words[1]+" "+words[2])
		}
	}
}
