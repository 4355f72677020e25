package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest/instant"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/pve"
)

// direct serves each call in the caller's goroutine, so that a simulated clock can run the test.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	d.ServeHTTP(reply, r)
	return reply.Result(), nil
}

// bringUp clones, resizes and starts VMs on a lab with measured timing, so many at a time.
func bringUp(t *testing.T, count, parallel int) (took time.Duration, pollsPerTask float64) {
	var polls atomic.Int64
	cluster, err := pve.New(pve.Config{
		Dir: t.TempDir(), Hosts: 1, HostMemory: 1 << 40, Version: 9, Driver: instant.New(), Measured: true,
		Log: func(r pve.Request) {
			if strings.Contains(r.Path, "/tasks/") {
				polls.Add(1)
			}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	cluster.AddAccount("root@pam!lab", "x", map[string][]string{"/": pve.Privileges(9)})
	c := &Client{conn: connection{urls: []string{"https://lab/api2/json"}, token: "root@pam!lab=x"}, http: &http.Client{Transport: direct{cluster}}}
	c.FirstRetry = 200 * time.Millisecond
	run := func(method, path string, params Params) {
		if _, err := c.Task(t.Context(), method, path, params); err != nil {
			t.Error(err)
		}
	}
	template := VM{"pve1", 9000}
	run(http.MethodPost, "/nodes/pve1/qemu", Params{"vmid": template.ID, "scsi0": "local-lvm:1"})
	run(http.MethodPost, template.Path("template"), nil)
	polls.Store(0)
	began := time.Now()
	var work errgroup.Group
	work.SetLimit(parallel)
	for i := range count {
		work.Go(func() error {
			vm := VM{"pve1", 100 + i}
			run(http.MethodPost, template.Path("clone"), Params{"newid": vm.ID})
			run(http.MethodPut, vm.Path("resize"), Params{"disk": "scsi0", "size": "8G"})
			run(http.MethodPost, vm.Path("status", "start"), nil)
			return nil
		})
	}
	_ = work.Wait() // run has reported any error
	return time.Since(began), float64(polls.Load()) / float64(3*count)
}

func TestPollingCostsLittleInCallsOrInTime(t *testing.T) {
	for _, load := range []struct {
		count, parallel int
		within          time.Duration
		polls           float64
	}{{10, 1, 16 * time.Second, 2}, {30, 6, 13 * time.Second, 2.2}, {30, 30, 10 * time.Second, 2.5}, {100, 100, 29 * time.Second, 2}} {
		synctest.Test(t, func(t *testing.T) {
			took, polls := bringUp(t, load.count, load.parallel)
			t.Logf("%d VMs, %d at a time: %s, and %.2f polls a task", load.count, load.parallel, took, polls)
			if took > load.within || polls > load.polls {
				t.Errorf("want at most %s, and %.1f polls a task", load.within, load.polls)
			}
		})
	}
}
