package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/input"
)

func (a *app) addPlan(root *cobra.Command) {
	var detailed bool
	cmd := a.command(root, "plan FILE", "Show what apply would do", func(ctx context.Context, in *input.Input) {
		r := a.plan(ctx, in)
		if detailed && (r.Changed || len(r.Plan) > 0) {
			a.code = exitChanges
		}
		a.end(r)
	})
	a.addRunFlags(cmd)
	a.addRebuildFlag(cmd)
	cmd.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit with 2 if any change is due or pending")
	cmd.Flags().BoolVar(&a.overrides.destroy, "destroy", false, "show what destroy would do")
}

func (a *app) addApply(root *cobra.Command) {
	cmd := a.command(root, "apply FILE", "Create and change nodes, and wait until they are ready", a.apply)
	a.addRunFlags(cmd)
	a.addRebuildFlag(cmd)
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask first")
}

func (a *app) addDestroy(root *cobra.Command) {
	cmd := a.command(root, "destroy FILE", "Remove the nodes of the file's sets", func(ctx context.Context, in *input.Input) {
		a.overrides.destroy = true
		a.apply(ctx, in)
	})
	a.addRunFlags(cmd)
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask first")
}

// run decodes the input as the flags change it, and runs it.
func (a *app) run(ctx context.Context, in *input.Input, opts apply.Options) *apply.Result {
	in.Edit(a.overrides.edit)
	d, faults := in.Decode()
	if d == nil {
		return in.Fail(faults)
	}
	opts.Faults = faults
	return in.Finish(apply.Run(ctx, a.Open, d, opts))
}

func (a *app) plan(ctx context.Context, in *input.Input) *apply.Result {
	stop := a.err.busy("Planning")
	r := a.run(ctx, in, apply.Options{Check: true})
	stop()
	planned := len(r.Faults) == 0 && (!r.Failed || len(r.Plan) > 0)
	if planned && !a.json {
		a.showPlan(a.out, r)
	}
	return r
}

func (a *app) apply(ctx context.Context, in *input.Input) {
	view := a.out
	if a.json {
		view = a.err
	}
	var progress *progress
	var warned []string
	stop := a.err.busy("Planning")
	confirm := func(raw *apply.Result) bool {
		stop()
		preview := in.Finish(raw)
		warned = slices.Clone(preview.Warnings)
		if !a.json || !a.yes {
			a.showPlan(view, preview)
			a.warn(preview.Warnings)
		}
		if !a.yes && !a.ask(ctx, view, preview) {
			return false
		}
		progress = startProgress(view, preview.Plan)
		return true
	}
	note := func(e apply.Event) {
		if progress != nil {
			progress.note(e)
		}
	}
	r := a.run(ctx, in, apply.Options{Confirm: confirm, Progress: note})
	stop()
	if progress != nil {
		progress.stop()
	}
	if !a.json {
		r.Warnings = slices.DeleteFunc(r.Warnings, func(w string) bool { return slices.Contains(warned, w) })
		a.showOutcome(r, progress != nil)
	}
	a.end(r)
}

// showOutcome ends a run that succeeded. One that had nothing to do has not shown its plan yet.
func (a *app) showOutcome(r *apply.Result, ran bool) {
	switch {
	case r.Failed:
	case ran || r.Changed:
		a.out.line("")
		a.out.notice(green, "Done: ", r.Msg)
	default:
		a.showPlan(a.out, r)
	}
	showOutputs(a.out, r.Outputs)
}

func showOutputs(s *screen, outputs map[string]any) {
	if len(outputs) > 0 {
		s.line("\n" + s.paint(bold, "Outputs"))
	}
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		text, _ := outputs[name].(string)
		if lines := strings.Count(text, "\n"); lines > 3 {
			s.hang(plain, "  "+name+" = ", faint, fmt.Sprintf("(%s; --json shows them)", count(lines, "line")))
			continue
		}
		encoded, _ := json.MarshalIndent(outputs[name], "", "") // a tree of plain values cannot fail
		s.notice(plain, "  "+name+" = ", strings.NewReplacer(",\n", ", ", "\n", "").Replace(string(encoded)))
	}
}
