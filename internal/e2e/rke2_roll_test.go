//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// kubectl notes its arguments, knows every node, and finds etcd unhealthy while the file `sick` exists.
const kubectl = `#!/bin/sh
echo "$*" >>"$HOME/kubectl.log"
case $* in
"get node"*) echo "node/$3" ;;
*/readyz/etcd) test ! -e "$HOME/sick" ;;
esac
`

func TestTheRKE2ExampleDrainsWaitsForEtcdAndUncordons(t *testing.T) {
	t.Parallel()
	l := labtest.Start(t, lab.Options{})
	l.AddTemplate(labtest.Template{Name: "microos"})
	l.AddTemplate(labtest.Template{Name: "microos-next"})
	l.SetContent("local", "images", "import")
	u := Installed(t).Use(l.Info)
	u.CopyExample("rke2-microos")
	u.Env = append(u.Env, "DROVER_VAR_rke2_token=joining-secret", "DROVER_VAR_min_ready=0s")
	must(t, os.WriteFile(filepath.Join(u.Home, ".local/bin/kubectl"), []byte(kubectl), 0o755))
	log, sick := filepath.Join(u.Home, "kubectl.log"), filepath.Join(u.Home, "sick")
	u.Run("drover", "apply", "cluster.hcl", "--yes")

	roll := []string{"apply", "cluster.hcl", "--yes", "--allow", "replace", "--var", "template_name=microos-next"}
	must(t, os.WriteFile(sick, nil, 0o600))
	started := l.VM("control1").StartedAt
	out, err := u.Try("drover", append(roll, "--timeout", "5s")...)
	Expect(t, out, "control0", "update.check")
	if err == nil || !l.VM("control1").StartedAt.Equal(started) || strings.Contains(u.Read(log), "uncordon") {
		t.Fatalf("the roll went on while etcd was unhealthy:\n%s", u.Read(log))
	}

	must(t, os.Remove(sick))
	u.Run("drover", roll...)
	var steps []string
	for line := range strings.Lines(u.Read(log)) {
		words := strings.Fields(line)
		switch words[0] {
		case "drain", "uncordon":
			steps = append(steps, words[0]+" "+words[1])
		case "delete":
			steps = append(steps, "delete "+words[2])
		}
	}
	var want []string
	for _, node := range []string{"control0", "control1", "control2", "worker0"} {
		want = append(want, "drain "+node, "delete "+node, "uncordon "+node)
		Expect(t, u.Read(log), "wait --for=condition=Ready node/"+node)
	}
	if !slices.Equal(steps, want) || strings.Contains(u.Read(log), "etcd-worker0") {
		t.Errorf("kubectl got:\n%s", u.Read(log))
	}
	Expect(t, u.Read(log), "pod/etcd-control2")
}
