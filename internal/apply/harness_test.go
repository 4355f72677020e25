package apply_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/contract"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/memory"
)

const (
	three   = `sets: {web: {count: 3}}`
	replace = `defaults: {update: {replace: true}}`
	absent  = `{state: absent, sets: null}`
)

var errBroken = errors.New("the platform broke")

type site struct {
	contract.Site
	cloud *memory.Cloud
}

func newSite(t *testing.T) site {
	t.Helper()
	t.Parallel()
	cloud := memory.New()
	const base = `{timeout: 5s, defaults: {template: base, networks: [{bridge: lan, subnet: 192.0.2.0/24, offset: 10}]}}`
	return site{contract.Site{T: t, Open: cloud.Open, Base: base}, cloud}
}

// publish makes another build the newest, and forgets the calls so far.
func (s site) publish(build string, guest backend.Guest) {
	guest.NoAddresses = true
	s.cloud.Templates["base"].Build, s.cloud.Templates["base"].Guest = build, guest
	s.cloud.Calls = nil
}

func (s site) run(inputs ...string) *apply.Result {
	return s.Try(context.Background(), apply.Options{}, inputs...)
}

// failOn makes one operation on one node fail, such as "swap web-0".
func (s site) failOn(call string) {
	s.cloud.Before = func(operation, node string) error {
		if operation+" "+node == call {
			return errBroken
		}
		return nil
	}
}

// killAt runs the inputs until a call, where the run ends as it would if it were killed.
func (s site) killAt(call string, inputs ...string) {
	s.T.Helper()
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	s.cloud.Before = func(operation, node string) error {
		if operation+" "+node == call {
			kill()
		}
		return nil
	}
	s.Try(ctx, apply.Options{}, inputs...)
	s.cloud.Before = nil
	if ctx.Err() == nil {
		s.T.Fatalf("the run never came to %q: %q", call, s.cloud.Calls)
	}
}

// callsTo lists a node's operations, apart from those that only write its mark.
func (s site) callsTo(node string) string {
	var operations []string
	for _, call := range s.cloud.Calls {
		operation, name, _ := strings.Cut(call, " ")
		if name == node && operation != "update" {
			operations = append(operations, operation)
		}
	}
	return strings.Join(operations, " ")
}

func (s site) called(call string) bool { return slices.Contains(s.cloud.Calls, call) }

func (s site) expectCalls(node, want string) {
	s.T.Helper()
	if got := s.callsTo(node); got != want {
		s.T.Errorf("%s: want %q, got %q", node, want, got)
	}
}

// journal is a file that hooks write to.
type journal string

func newJournal(t *testing.T) journal { return journal(filepath.Join(t.TempDir(), "journal")) }

// hook is a command that writes a word and what it knows of the node.
func (j journal) hook(word string) string {
	return "echo " + word + " $DROVER_ACTION $DROVER_NODE $DROVER_SET $DROVER_ADDRESS >>" + string(j)
}

func (j journal) expect(t *testing.T, lines ...string) {
	t.Helper()
	text, _ := os.ReadFile(string(j))
	if got, want := strings.TrimSpace(string(text)), strings.Join(lines, "\n"); got != want {
		t.Errorf("want:\n%s\ngot:\n%s", want, got)
	}
	_ = os.Remove(string(j))
}
