package bench

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

func scriptOn(l *labtest.Lab) Script {
	work := Work{Host: "pve1", Template: l.AddTemplate(labtest.Template{Name: "base"}), FirstID: 100, Count: 8}
	return Script{Work: work, Client: l.Client(), URL: l.URL, Token: l.Token}
}

func TestTheScriptOutlivesTasksThatGetNoWorker(t *testing.T) {
	l := labtest.Start(t, lab.Options{Storage: "dir"})
	script := scriptOn(l)
	var starts atomic.Int64
	l.SetHook(func(r labtest.Request, after bool) *labtest.Reply {
		startsTask := r.Method == http.MethodDelete || strings.HasSuffix(r.Path, "/clone") || strings.HasSuffix(r.Path, "/resize")
		if after || !startsTask {
			return nil
		}
		if start := starts.Add(1); start%7 == 1 {
			return &labtest.Reply{Status: http.StatusInternalServerError, Reason: "got no worker upid - start worker failed"}
		}
		return nil
	})

	storage, err := script.TemplateStorage(t.Context())
	if err != nil || storage != l.DiskStorage {
		t.Errorf("the template's storage is %q, not %q: %v", storage, l.DiskStorage, err)
	}
	check(t, script.Run(t.Context()))
	check(t, script.Verify(t.Context()))
	check(t, script.Remove(t.Context()))
	if vms := l.VMs(); len(vms) != 1 {
		t.Errorf("more than the template is left: %v", vms)
	}
}

func TestTheCleanUpGoesOnAfterAFailure(t *testing.T) {
	l := labtest.Start(t, lab.Options{})
	script := scriptOn(l)
	check(t, script.Run(t.Context()))
	l.Do(http.MethodPut, script.vm(100)+"/config", labtest.Params{"protection": 1})

	if err := script.Remove(t.Context()); err == nil {
		t.Error("a protected VM was deleted")
	}
	if vms := l.VMs(); len(vms) != 2 {
		t.Errorf("more than the template and the protected VM is left: %v", vms)
	}
}
