package proxmox_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// succeeds is one run, without the checks of Apply.
func (s *site) succeeds(inputs ...string) {
	s.t.Helper()
	if out := s.Try(s.t.Context(), applyNow, inputs...); out.Failed {
		s.t.Fatal(out.Msg)
	}
}

func (s *site) noTwins() {
	s.t.Helper()
	seen := map[string]bool{}
	for _, vm := range s.lab.VMs() {
		if vm.Running && seen[vm.Name] {
			s.t.Fatalf("%s runs twice", vm.Name)
		}
		seen[vm.Name] = seen[vm.Name] || vm.Running
	}
}

// once answers the first request that ends in suffix with reply, before or after it has run.
func (s *site) once(suffix string, after bool, reply labtest.Reply) {
	var first sync.Once
	s.lab.SetHook(func(r labtest.Request, hasRun bool) (answer *labtest.Reply) {
		if hasRun == after && strings.HasSuffix(r.Path, suffix) {
			first.Do(func() { answer = &reply })
		}
		return answer
	})
}

func (s *site) calls(suffix string) (n int) {
	for _, r := range s.lab.Writes() {
		if strings.HasSuffix(r.Path, suffix) {
			n++
		}
	}
	return n
}

func TestCloneThatTimedOutIsNotSentTwice(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	s.once("/clone", true, labtest.Reply{Status: 596, Reason: "Connection timed out"})
	if s.Expect("create web-0", oneNode); s.calls("/clone") != 1 || len(s.lab.VMs()) != 2 {
		t.Errorf("%d clones gave %v", s.calls("/clone"), s.lab.VMs())
	}
}

func TestCloneIsRetriedAfterALockTimeOut(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	s.lab.TimeOutLocks(3)
	if s.Apply(`sets: {web: {count: 5}}`); s.calls("/clone") <= 5 {
		t.Errorf("sent %d clones", s.calls("/clone"))
	}
	s.noOrphans()
}

func TestATemplatesCloudInitDriveIsFreedAfterALockTimeOut(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	var first sync.Once
	s.lab.SetHook(func(r labtest.Request, _ bool) *labtest.Reply {
		if r.Params["scsi13"] != nil {
			first.Do(func() { s.lab.TimeOutLocks(1) })
		}
		return nil
	})
	s.Expect("create web-0", s.useSeed("iso"), oneNode)
	s.has("web-0", map[string]string{"ide2": ""})
	s.noOrphans()
}

func TestWriteThatEndedHalfWayIsSentAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	var first sync.Once
	s.lab.SetHook(func(r labtest.Request, _ bool) (answer *labtest.Reply) {
		if r.Params["virtio15"] != nil {
			first.Do(func() {
				s.byHand("web-0", "PUT", "/config", labtest.Params{"description": r.Params["description"]})
				answer = &labtest.Reply{Status: 596, Reason: "Connection timed out"}
			})
		}
		return answer
	})
	s.Expect("create web-0", oneNode)
	s.has("web-0", map[string]string{"ide2": ""})
	if seed := s.lab.Seed(s.lab.VM("web-0")); !strings.Contains(seed["meta-data"], "web-0") {
		t.Errorf("the seed is %v", seed)
	}
}

func TestErrorNamesTheOperationTheVMAndProxmoxsWords(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	s.once("/status/start", false, labtest.Reply{Status: 500, Reason: "KVM virtualisation configured, but not available"})
	s.Fails([]string{"web-0: start VM 100 on pve1", "KVM virtualisation configured"}, oneNode)
	s.Expect("resume web-0", oneNode)
}

func TestLostIDIsPlannedAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	out := s.Try(t.Context(), apply.Options{Confirm: func(*result) bool {
		s.Apply(`{name: other, sets: {db: {count: 1}}}`)
		return true
	}}, oneNode)
	if n := out.Nodes[0]; out.Failed || n.ID != "101" || n.Addresses[0] != "192.0.2.11" || contract.Actions(out) != "create web-0" {
		t.Errorf("got %+v: %s", n, out.Msg)
	}
}

func TestTwoRunsAtOnceLeaveNoDuplicate(t *testing.T) {
	t.Parallel()
	// With ids from different ranges, no clone collides, and each run must notice the other's.
	for _, other := range []string{"", `defaults: {proxmox: {vmid_start: 500}}`} {
		s := newSite(t, lab.Options{Hosts: 2})
		const six = `sets: {web: {count: 6}}`
		var wg sync.WaitGroup
		for _, input := range []string{"", other} {
			wg.Go(func() { s.Try(t.Context(), applyNow, six, input) })
		}
		wg.Wait()
		s.noTwins()
		s.succeeds(six)
		if s.noOrphans(); len(s.lab.VMs()) != 2+6 {
			t.Errorf("got %v", s.lab.VMs())
		}
		contract.Distinct(t, s.Nodes())
	}
}

func TestInterruptSaysWhatIsLeft(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Options{})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	out := s.Try(ctx, apply.Options{Progress: func(e apply.Event) {
		if e.Stage == apply.StageReady {
			interrupt()
		}
	}}, `sets: {db: {count: 1}, web: {count: 2, depends_on: [db]}}`)
	if want := "interrupted; the same command finishes the job\nleft to do: 2 nodes (web-0, web-1)"; out.Msg != want || !out.Failed || !out.Changed {
		t.Errorf("got %q", out.Msg)
	}
}
