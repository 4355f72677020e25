package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/input"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// run decodes the input as the flags change it, and runs it.
func (a *app) run(ctx context.Context, in *input.Input, opts apply.Options) *apply.Result {
	if a.destroys {
		in.Tree["state"] = spec.Absent
	}
	d, faults := in.Decode()
	if d == nil {
		return in.Fail(faults)
	}
	for _, g := range d.Groups {
		for _, action := range a.allow {
			switch action {
			case plan.Restart:
				g.Update.Restart = new(true)
			case plan.Replace:
				g.Update.Replace = spec.AllCauses
			case plan.Remove:
				g.Update.Remove = new(true)
			}
		}
	}
	opts.Faults = faults
	return in.Finish(apply.Run(ctx, a.Open, d, opts))
}

func (a *app) plan(ctx context.Context, in *input.Input) {
	stop := a.err.busy("Planning")
	r := a.run(ctx, in, apply.Options{Check: true})
	stop()
	if a.detailed && (r.Changed || len(r.Plan) > 0) {
		a.code = exitChanges
	}
	if !a.json && len(r.Faults) == 0 && (!r.Failed || len(r.Plan) > 0) {
		a.showPlan(a.out, r)
	}
	a.end(r)
}

func (a *app) apply(ctx context.Context, in *input.Input) {
	view := a.out
	if a.json {
		view = a.err
	}
	var progress *progress
	var warned []string
	stop := a.err.busy("Planning")
	r := a.run(ctx, in, apply.Options{
		Confirm: func(raw *apply.Result) bool {
			stop()
			preview := in.Finish(raw)
			if warned = slices.Clone(preview.Warnings); !a.json || !a.yes {
				a.showPlan(view, preview)
				a.warn(preview.Warnings)
			}
			if !a.yes && !a.ask(ctx, view, preview) {
				return false
			}
			progress = startProgress(view, preview.Plan)
			return true
		},
		Progress: func(e apply.Event) {
			if progress != nil {
				progress.note(e)
			}
		},
	})
	if stop(); progress != nil {
		progress.stop()
	}
	switch {
	case a.json:
	case progress != nil || r.Changed:
		r.Warnings = slices.DeleteFunc(r.Warnings, func(w string) bool { return slices.Contains(warned, w) })
		if !r.Failed {
			view.line("")
			view.notice(green, "Done: ", r.Msg)
		}
	case r.Failed:
		r.Warnings = slices.DeleteFunc(r.Warnings, func(w string) bool { return slices.Contains(warned, w) })
	default:
		a.showPlan(view, r)
	}
	if !a.json {
		showOutputs(view, r.Outputs)
	}
	a.end(r)
}

// pipedAnswer is how long an answer may take that no person types.
const pipedAnswer = 3 * time.Second

// ask wants the whole word where data would be lost.
func (a *app) ask(ctx context.Context, view *screen, preview *apply.Result) bool {
	question, accepted := "Make these changes? [y/N] ", []string{"y", "yes"}
	if slices.ContainsFunc(preview.Plan, func(c plan.Change) bool { return sectionOf(c) == destructive }) {
		question, accepted = "Disks will be deleted. Type yes to go on: ", []string{"yes"}
	}
	_, _ = fmt.Fprint(view.w, "\n"+view.paint(bold, question))
	file, _ := a.stdin.(*os.File)
	typed := file != nil && term.IsTerminal(int(file.Fd()))
	if !typed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pipedAnswer)
		defer cancel()
	}
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // no answer is a no
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !typed || !strings.HasSuffix(answer, "\n") {
		view.line("")
	}
	if !typed && answer == "" {
		a.warn([]string{"there is no terminal to ask on; --yes skips the question"})
	}
	return slices.Contains(accepted, strings.ToLower(strings.TrimSpace(answer)))
}

func showOutputs(s *screen, outputs map[string]any) {
	if len(outputs) > 0 {
		s.line("\n" + s.paint(bold, "Outputs"))
	}
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		if text, _ := outputs[name].(string); strings.Count(text, "\n") > 3 {
			s.hang(plain, "  "+name+" = ", faint, fmt.Sprintf("(%s; --json shows them)", count(strings.Count(text, "\n"), "line")))
			continue
		}
		text, _ := json.MarshalIndent(outputs[name], "", "") // a tree of plain values cannot fail
		s.notice(plain, "  "+name+" = ", strings.NewReplacer(",\n", ", ", "\n", "").Replace(string(text)))
	}
}
