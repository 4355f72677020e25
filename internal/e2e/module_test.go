//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/lab"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

func TestInputPastALimitIsRefusedQuicklyInLittleMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the peak memory is read as Linux reports it")
	}
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 15 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	var nodes strings.Builder
	for i := range 200_000 {
		fmt.Fprintf(&nodes, `"n%d": {},`, i)
	}
	const head, most = `{"name": "a", "defaults": {"template": "t"}, `, spec.MaxInput - 100
	u := NewUser(t)
	for _, c := range []struct{ name, text, words string }{
		{"large.json", head + `"notes": "` + strings.Repeat("x", 4*spec.MaxInput) + `"}`, "limit of 16MiB"},
		{"large.yml", "a: " + strings.Repeat("x", 4*spec.MaxInput), "limit of 16MiB"},
		{"count.json", head + `"sets": {"a": {"count": 1000000000}}}`, "10000"},
		{"counts.json", head + `"sets": {"a": {"count": 10000}, "b": {"count": 1}}}`, "10000"},
		{"named.json", head + `"sets": {"a": {"nodes": {` + nodes.String() + `"z": {}}}}}`, "10000"},
		{"deep.json", strings.Repeat(`{"a":`, most/5), "nests deeper"},
		{"deep.yml", "a: " + strings.Repeat("[", 400_000), "depth"},
		{"wide.json", `{"a": [` + strings.Repeat("1,", most/2) + `1]}`, "500000 values"},
		{"wide.yml", "a: [" + strings.Repeat("1,", most/2) + "1]", "500000 values"},
		{"aliases.yml", bomb, "aliases expanded"},
	} {
		command := map[bool]string{true: "module", false: "plan"}[strings.HasSuffix(c.name, ".json")]
		// Through GNU time, as a child's own peak would count what this large process has.
		out, err := u.Try("time", "-f", "\ncost %U %S %M", Binary(t), command, u.Write(c.name, c.text))
		var user, system float64
		var kib int
		_, _ = fmt.Sscanf(out[strings.LastIndex(out, "cost "):], "cost %f %f %d", &user, &system, &kib)
		t.Logf("%s: %.2f s of CPU, %d MB", c.name, user+system, kib/1000)
		if err == nil || !strings.Contains(out, c.words) || user+system > 1 || kib == 0 || kib > 256_000 {
			t.Errorf("%s: %.500s", c.name, out)
		}
	}
}

func TestSignalStopsTheModuleCleanly(t *testing.T) {
	t.Parallel()
	l := labtest.Start(t, lab.Options{})
	l.AddTemplate(labtest.Template{Name: "base"})
	l.Behave("", labtest.Behaviour{NeverFinishes: true})
	u := NewUser(t).Use(l.Info)
	file := u.Write("args.json", `{"name": "a", "sets": {"web": {"count": 1, "template": "base"}}}`)
	waiting := make(chan struct{})
	tell := sync.OnceFunc(func() { close(waiting) })
	l.SetHook(func(r labtest.Request, _ bool) *labtest.Reply {
		if strings.Contains(r.Path, "/agent/") {
			tell()
		}
		return nil
	})

	var out bytes.Buffer
	cmd := u.Command(Binary(t), file)
	cmd.Stdout = &out
	must(t, cmd.Start())
	select {
	case <-waiting:
	case <-time.After(time.Minute):
		t.Fatal("the module never asked the guest")
	}
	must(t, cmd.Process.Signal(os.Signal(syscall.SIGINT)))
	_ = cmd.Wait()
	var result apply.Result
	must(t, json.Unmarshal(out.Bytes(), &result))
	if Expect(t, result.Msg, "interrupted", "left to do: 1 node (web-0)"); cmd.ProcessState.ExitCode() != 1 || !result.Failed {
		t.Errorf("it ended with %d", cmd.ProcessState.ExitCode())
	}
	l.Behave("", labtest.Behaviour{})
	Expect(t, u.Run(Binary(t), file), `"msg":"resumed 1"`)
}
