package cli

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
)

func TestRangesLeaveOutNoName(t *testing.T) {
	for names, want := range map[string]string{
		"a w8 w9 w10 w11 w13": "a, w8 … w11, w13", "n01 n02 n03": "n01, n02, n03", "n08 n09 n10 n11": "n08 … n11", "a1 b2 c3 d4": "a1, b2, c3, d4",
	} {
		if got := ranges(strings.Fields(names)); got != want {
			t.Errorf("%s gave %s", names, got)
		}
	}
}

func TestOnATerminalNoLineIsWiderThanIt(t *testing.T) {
	var out bytes.Buffer
	s := &screen{w: &out, terminal: true, colours: true, width: 80, height: 24}
	var changes []plan.Change
	for i := range 200 {
		changes = append(changes, plan.Change{Node: fmt.Sprint("worker", 2*i), Set: strings.Repeat("s", 1+i%40), Action: plan.Remove, Destructive: true, Reason: "gone\x1b[2J"})
	}
	new(app).showPlan(s, &apply.Result{Plan: changes})
	p := startProgress(s, changes)
	for i, c := range changes {
		p.note(apply.Event{Node: c.Node, Set: c.Set, Stage: stages[i%len(stages)]})
	}
	p.stop()
	has(t, out.String(), "\x1b[31mDestructive", "worker398", "!\x1b[2J")
	for line := range strings.Lines(regexp.MustCompile(`\x1b\[[0-9;]*[A-Za-z]|\r`).ReplaceAllString(out.String(), "")) {
		if width(line) > 81 {
			t.Errorf("too wide: %s", line)
		}
	}
}

func TestNoColorIsHonoured(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil || !newScreen(terminal).terminal && os.Getenv("TERM") != "dumb" {
		t.Skip("no terminal can be opened here")
	}
	defer terminal.Close()
	t.Setenv("TERM", "xterm")
	for value, want := range map[string]bool{"": true, "1": false} {
		if t.Setenv("NO_COLOR", value); newScreen(terminal).colours != want {
			t.Errorf("NO_COLOR=%q: colours are %v", value, !want)
		}
	}
}
