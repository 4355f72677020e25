package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/input"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/internal/versions"
)

// addTemplates adds `templates`, with its subcommands.
func (a *app) addTemplates(root *cobra.Command) {
	list := a.command(root, "templates [FILE]", "List the template builds, and the VMs that use them", a.listBuilds)
	a.addStandingCommand(list, "retire", "Take a build out of use, so that its name stands for the build before it", mark.Retired)
	a.addStandingCommand(list, "promote", "Let a retired build, or one built with promote = false, be reached by its name", mark.Promoted)
}

// addStandingCommand adds a command that takes a pin in front of the usual file.
func (a *app) addStandingCommand(parent *cobra.Command, verb, short string, standing mark.Standing) {
	var pin string
	cmd := a.command(parent, verb+" NAME@BUILD [FILE]", short, func(ctx context.Context, in *input.Input) {
		result, err := a.setStanding(ctx, in, pin, standing)
		if err != nil {
			a.end(in.Fail(err))
			return
		}
		if !a.json {
			a.out.notice(plain, "", result.Msg)
		}
		a.end(result)
	})
	checkFile, run := cmd.Args, cmd.Run
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || !strings.Contains(strings.Trim(args[0], "@"), "@") {
			return errors.New("name one build as NAME@BUILD; `drover templates` lists them")
		}
		return checkFile(cmd, args[1:])
	}
	cmd.Run = func(cmd *cobra.Command, args []string) {
		pin = args[0]
		run(cmd, args[1:])
	}
}

// withStock connects to the input's platform, and reads its builds for use.
func (a *app) withStock(ctx context.Context, in *input.Input, use func(backend.Factory, *backend.Stock) error) error {
	d, err := in.DecodeConnection()
	if err != nil {
		return err
	}
	defer a.err.busy("Reading the templates")()
	factory, err := a.Factory(ctx, d)
	if err != nil {
		return err
	}
	defer factory.Close()
	stock, err := backend.ReadStock(ctx, factory)
	if err != nil {
		return err
	}
	return use(factory, stock)
}

func stockResult(stock *backend.Stock) *apply.Result {
	return &apply.Result{Warnings: append([]string{}, stock.Unreadable...), Plan: []plan.Change{}, Nodes: []apply.Node{}}
}

func (a *app) setStanding(ctx context.Context, in *input.Input, pin string, standing mark.Standing) (result *apply.Result, err error) {
	err = a.withStock(ctx, in, func(factory backend.Factory, stock *backend.Stock) error {
		build := stock.Find(pin)
		if build == nil {
			problem := strings.Join(append([]string{"there is no finished build " + pin}, stock.Unreadable...), "; ")
			return spec.Fault{Problem: problem, Remedy: stock.Remedy(pin)}
		}
		result = stockResult(stock)
		result.Changed = build.Standing() != standing
		warnings, err := versions.SetStanding(ctx, factory, build, standing)
		result.Warnings = append(result.Warnings, warnings...)
		describeStanding(result, stock, build)
		return err
	})
	return result, err
}

// describeStanding says what has become of a build, and what its name now stands for.
func describeStanding(result *apply.Result, stock *backend.Stock, build *backend.Build) {
	result.Msg = fmt.Sprintf("%s is now %s.", build.Ref(), build.Standing())
	if !result.Changed {
		result.Msg = fmt.Sprintf("%s was %s already.", build.Ref(), build.Standing())
	}
	if newest := stock.Find(build.Name); newest != nil {
		result.Msg += fmt.Sprintf(" The name %s stands for %s.", build.Name, newest.Ref())
	} else {
		result.Warnings = append(result.Warnings, fmt.Sprintf("no build of %s is promoted, so no node can be made from that name", build.Name))
	}
	if build.Standing() == mark.Retired && len(build.Users) > 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("it is still used by %s; a node leaves it when it is replaced", spec.Names(build.Users)))
	}
}

// listedBuild is a build as `templates --json` prints it.
type listedBuild struct {
	*backend.Build
	// State is newest or older for a promoted build, and otherwise its standing.
	State string `json:"state"`
}

func (a *app) listBuilds(ctx context.Context, in *input.Input) {
	var stock *backend.Stock
	err := a.withStock(ctx, in, func(_ backend.Factory, read *backend.Stock) error {
		stock = read
		return nil
	})
	if err != nil {
		a.end(in.Fail(err))
		return
	}
	builds := []listedBuild{}
	for _, build := range stock.Builds {
		builds = append(builds, listedBuild{build, stateOfBuild(stock, build).text})
	}
	if !a.json {
		showBuilds(a.out, stock)
	}
	result := stockResult(stock)
	result.Msg = count(len(builds), "build")
	a.endWith(result, struct {
		*apply.Result
		Builds []listedBuild `json:"builds"`
	}{result, builds})
}

func stateOfBuild(stock *backend.Stock, build *backend.Build) cell {
	switch {
	case build.Standing() != mark.Promoted:
		return cell{string(build.Standing()), yellow}
	case stock.Find(build.Name) == build:
		return cell{"newest", green}
	}
	return cell{"older", faint}
}

func showBuilds(out *screen, stock *backend.Stock) {
	if len(stock.Builds) == 0 {
		out.line("There is no build yet. `packer build` makes one.")
		return
	}
	rows := [][]cell{heading("BUILD", "STATE", "DISTRO", "VMS", "HOSTS")}
	for _, build := range stock.Builds {
		distro := cmp.Or(strings.TrimSpace(build.Distro+" "+build.Release), "-")
		rows = append(rows, []cell{{text: build.Ref()}, stateOfBuild(stock, build), {text: distro}, {text: fmt.Sprint(len(build.Users))}, {text: ranges(build.Hosts())}})
	}
	for _, line := range out.table(rows) {
		out.line(line)
	}
}
