package labtest_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func TestAVMByHand(t *testing.T) {
	l := labtest.Start(t, lab.Options{Hosts: 2})
	l.AddTemplate(labtest.Template{Name: "base", Config: labtest.Params{"ciuser": "ops"}})
	l.Copy(l.VM("base"), "web")
	l.Do("POST", labtest.Path(l.VM("web"))+"/status/start", nil)
	l.Migrate(l.VM("web"), "pve2")
	web := l.VM("web")
	if web.Host != "pve2" || !web.Running {
		t.Errorf("after migration: %+v", web)
	}
	if got := l.Seed(web)["user-data"]; !strings.Contains(got, "hostname: web\n") || !strings.Contains(got, "user: ops\n") {
		t.Errorf("user-data = %q", got)
	}
	l.Snapshot(web, "before")
	l.Delete(web)
	l.Delete(l.VM("base"))
	if len(l.VMs()) > 0 || len(l.Volumes()) > 0 {
		t.Errorf("left: %v, %v", l.VMs(), l.Volumes())
	}
}

func TestCut(t *testing.T) {
	for after, want := range map[bool]int{false: 1, true: 2} {
		l := labtest.Start(t, lab.Options{})
		killed := make(chan struct{})
		restore := l.Cut(2, after, func() { close(killed) })
		for i, id := range []string{"100", "101", "102"} {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, l.URL+"/api2/json/nodes/pve1/qemu?vmid="+id, nil)
			request.Header.Set("Authorization", "PVEAPIToken="+l.Token)
			response, err := l.Client().Do(request)
			if err == nil {
				_ = response.Body.Close()
			}
			if (err == nil) != (i == 0) {
				t.Errorf("after=%v: write %d: %v", after, i+1, err)
			}
		}
		if <-killed; !restore() || len(l.VMs()) != want {
			t.Errorf("after=%v: %d VMs, want %d", after, len(l.VMs()), want)
		}
	}
}
