package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
)

// pipedAnswer is how long an answer may take that no person types.
const pipedAnswer = 3 * time.Second

// AskBeforeLoss is for a module that a person has started: it shows a plan that would destroy
// something, and asks. It is nil unless there is a terminal to read from and one to write to.
func AskBeforeLoss(ctx context.Context, stdin io.Reader, outputs ...io.Writer) func(*apply.Result) bool {
	shown := slices.IndexFunc(outputs, func(w io.Writer) bool { return isTerminal(w) })
	if !isTerminal(stdin) || shown < 0 {
		return nil
	}
	view := newScreen(outputs[shown])
	a := &app{stdin: stdin, out: view, err: view}
	return func(preview *apply.Result) bool {
		if !destroys(preview) {
			return true
		}
		a.warn([]string{"without a command, drover applies the file as the Ansible module does; `drover plan FILE` only looks"})
		a.showPlan(view, preview)
		return a.ask(ctx, view, preview)
	}
}

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func destroys(r *apply.Result) bool {
	return slices.ContainsFunc(r.Plan, func(c plan.Change) bool { return sectionOf(c) == destructive })
}

// ask wants the whole word where data would be lost.
func (a *app) ask(ctx context.Context, view *screen, preview *apply.Result) bool {
	question, accepted := "Make these changes? [y/N] ", []string{"y", "yes"}
	if destroys(preview) {
		question, accepted = "Disks will be deleted. Type yes to go on: ", []string{"yes"}
	}
	_, _ = fmt.Fprint(view.w, "\n"+view.paint(bold, question))
	typed := isTerminal(a.stdin)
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
