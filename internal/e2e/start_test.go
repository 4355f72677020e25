//go:build e2e

package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// The module is started, checks its input, and stops for want of an address. Processor time is what is
// judged, as the clock also counts whatever else the machine is doing.
func TestTheModuleStartsInUnder50ms(t *testing.T) {
	const runs = 51
	binary := Binary(t)
	var clock, processor []time.Duration
	for range runs {
		cmd := exec.Command(binary, "module")
		cmd.Env, cmd.Stdin = []string{}, strings.NewReader(`{"name": "start", "vsphere": {}, "sets": {"web": {"count": 1, "template": "base"}}}`)
		began := time.Now()
		out, _ := cmd.Output()
		clock, processor = append(clock, time.Since(began)), append(processor, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
		Expect(t, string(out), "vsphere.url: it is required")
	}
	slices.Sort(clock)
	slices.Sort(processor)
	t.Logf("of %d runs: by the clock, least %s and median %s; processor time, least %s and median %s", runs, clock[0], clock[runs/2], processor[0], processor[runs/2])
	if processor[0] > 50*time.Millisecond {
		t.Errorf("the quickest start took %s of processor time", processor[0])
	}
}
