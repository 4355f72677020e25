// Package module is Drover as an Ansible module: one JSON object in, and one out.
package module

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/hcl"
	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/input"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Main runs `drover [module] [info] [FILE]`, and returns the exit code.
// The result is one line on stdout, whatever the input. Progress goes to stderr.
func Main(ctx context.Context, open backend.Opener, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	result := run(ctx, open, args, stdin, stderr)
	if err := json.NewEncoder(stdout).Encode(result); err != nil || result.Failed {
		return 1
	}
	return 0
}

func run(ctx context.Context, open backend.Opener, args []string, stdin io.Reader, stderr io.Writer) *apply.Result {
	_, args = cut(args, "module")
	info, args := cut(args, "info")
	if len(args) > 1 {
		return apply.Fail(errors.New("usage: drover module [info] [FILE]"))
	}
	if len(args) == 1 {
		file, err := os.Open(args[0])
		if err != nil {
			return apply.Fail(err)
		}
		defer file.Close()
		stdin = file
	}
	req, err := read(stdin)
	if err != nil {
		return apply.Fail(err)
	}
	in, err := input.FromOptions(req.options, ".", hcl.Values{})
	if err != nil {
		return apply.Fail(err)
	}
	if info {
		// The sets are left unread, so that one set of module_defaults serves both modules.
		d, err := in.DecodeConnection()
		if err != nil {
			return in.Fail(err)
		}
		return in.Finish(apply.Inspect(ctx, open, d))
	}
	d, faults := in.Decode()
	if d == nil {
		return in.Fail(faults)
	}
	progress := newProgress(stderr)
	defer progress.stop()
	return in.Finish(apply.Run(ctx, open, d, apply.Options{Check: req.check, Faults: faults, Progress: progress.note}))
}

func cut(args []string, word string) (found bool, rest []string) {
	if len(args) > 0 && args[0] == word {
		return true, args[1:]
	}
	return false, args
}

// request is what Ansible sends.
type request struct {
	options map[string]any
	check   bool
}

func read(r io.Reader) (request, error) {
	text, err := spec.Read(r)
	if err != nil {
		return request{}, fmt.Errorf("read the module's arguments: %w", err)
	}
	tree, err := spec.ParseJSON(text)
	if err != nil {
		return request{}, err
	}
	if wrapped, ok := tree["ANSIBLE_MODULE_ARGS"].(map[string]any); ok {
		delete(tree, "ANSIBLE_MODULE_ARGS")
		maps.Copy(tree, wrapped)
	}
	// Read strictly: a check mode that is not understood must not become a real run.
	var check bool
	if faults := spec.DecodeInto(tree["_ansible_check_mode"], &check, "_ansible_check_mode"); len(faults) > 0 {
		return request{}, faults
	}
	maps.DeleteFunc(tree, func(key string, _ any) bool { return strings.HasPrefix(key, "_ansible_") })
	return request{options: tree, check: check}, nil
}
