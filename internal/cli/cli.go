// Package cli is the `drover` command.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-infra/packer-plugin-drover/hcl"
	"github.com/drover-infra/packer-plugin-drover/internal/apply"
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/input"
	"github.com/drover-infra/packer-plugin-drover/internal/plan"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
	"github.com/drover-infra/packer-plugin-drover/internal/version"
)

// Platforms connect to the platform that a deployment names.
type Platforms struct {
	Open backend.Opener
	// Factory gives nil for a platform whose builds cannot be listed.
	Factory func(context.Context, *spec.Deployment) (backend.Factory, error)
}

// The exit codes. Changes is given only with --detailed-exitcode.
const (
	exitFailed  = 1
	exitChanges = 2
)

// app is one run of the command.
type app struct {
	Platforms
	stdin    io.Reader
	out, err *screen
	code     int

	values hcl.Values
	allow  []string
	outDir string

	json, yes, unfold, destroys, detailed, list bool
}

// Main runs the command and returns its exit code.
func Main(ctx context.Context, platforms Platforms, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{Platforms: platforms, stdin: stdin, out: newScreen(stdout), err: newScreen(stderr)}
	root := a.commands()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	if cmd, err := root.ExecuteContextC(ctx); err != nil {
		a.end(apply.Fail(fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath())))
	}
	return a.code
}

var allowable = []string{plan.Restart, plan.Replace, plan.Remove}

func (a *app) commands() *cobra.Command {
	root := &cobra.Command{
		Use: "drover", Version: version.Version, SilenceUsage: true, SilenceErrors: true,
		Long: "Drover deploys sets of VMs from cloud-init templates, and keeps them as described.\n\n" +
			"FILE is an HCL file or a folder of them, or YAML or JSON in the shape of the\nAnsible module's options.",
	}
	root.SetVersionTemplate("drover {{.Version}}\n")
	planning := a.command(root, "plan FILE", "Show what apply would do", a.plan)
	applying := a.command(root, "apply FILE", "Create and change nodes, and wait until they are ready", a.apply)
	destroying := a.command(root, "destroy FILE", "Remove the nodes of the file's sets", func(ctx context.Context, in *input.Input) {
		a.destroys = true
		a.apply(ctx, in)
	})
	a.command(root, "status FILE", "Show the nodes by host, with their builds and changes", a.status)
	rendering := a.command(root, "render FILE", "Write each node's cloud-init files, without a server", a.render)
	listing := a.command(root, "inventory FILE", "Print the nodes as an Ansible inventory", a.inventory)
	a.command(root, "doctor [FILE]", "Check the platform, and print the commands that mend it", a.doctor)
	a.command(root, "templates [FILE]", "List the template builds, and the VMs that use them", a.templates)

	for _, cmd := range []*cobra.Command{planning, applying} {
		cmd.Flags().StringSliceVar(&a.allow, "allow", nil, "allow `CHANGES` in this run: "+strings.Join(allowable, ","))
		_ = cmd.RegisterFlagCompletionFunc("allow", cobra.FixedCompletions(allowable, cobra.ShellCompDirectiveNoFileComp))
		cmd.PreRunE = func(*cobra.Command, []string) error { return a.checkAllow() }
	}
	for _, cmd := range []*cobra.Command{planning, applying, destroying} {
		cmd.Flags().BoolVar(&a.unfold, "unfold", false, "show each node on its own")
	}
	for _, cmd := range []*cobra.Command{applying, destroying} {
		cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask first")
	}
	planning.Flags().BoolVar(&a.detailed, "detailed-exitcode", false, "exit with 2 if any change is due or pending")
	planning.Flags().BoolVar(&a.destroys, "destroy", false, "show what destroy would do")
	listing.Flags().BoolVar(&a.list, "list", false, "print the JSON of an inventory script")
	rendering.Flags().StringVarP(&a.outDir, "out", "o", "", "write to `DIR`/<node>/")
	_ = errors.Join(rendering.MarkFlagRequired("out"), rendering.MarkFlagDirname("out")) // they fail only for a flag that is not there

	root.AddCommand(
		&cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, Run: func(*cobra.Command, []string) {
			a.out.line("drover " + version.Version)
		}},
		// main serves these two. They are here for the help and the completion.
		&cobra.Command{Use: "lab", Short: "Serve a Proxmox API on this machine, to try things out", Run: func(cmd *cobra.Command, _ []string) { _ = cmd.Help() }},
		&cobra.Command{Use: "module", Short: "Run as the Ansible module: JSON in, JSON out", Run: func(cmd *cobra.Command, _ []string) { _ = cmd.Help() }},
	)
	return root
}

// command adds a command that reads a deployment.
func (a *app) command(root *cobra.Command, use, short string, run func(context.Context, *input.Input)) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 0 && !strings.HasSuffix(use, "]") {
				return errors.New("name one file, or one folder of HCL files")
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions([]string{"hcl", "yml", "yaml", "json"}, cobra.ShellCompDirectiveFilterFileExt),
		Run: func(cmd *cobra.Command, args []string) {
			// Without a file, the connection comes from the environment.
			in, err := input.FromOptions(map[string]any{"name": cmd.Name()}, ".", a.values)
			if len(args) == 1 {
				in, err = input.FromFile(args[0], a.values)
			}
			if err != nil {
				a.end(apply.Fail(err))
				return
			}
			run(cmd.Context(), in)
		},
	}
	cmd.Flags().StringArrayVar(&a.values.Assignments, "var", nil, "set an HCL variable, as `NAME=VALUE`")
	cmd.Flags().StringArrayVar(&a.values.Files, "var-file", nil, "read HCL variables from `FILE`")
	cmd.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
	root.AddCommand(cmd)
	return cmd
}

func (a *app) checkAllow() error {
	for i, word := range a.allow {
		if a.allow[i] = strings.ToLower(strings.TrimSpace(word)); !slices.Contains(allowable, a.allow[i]) {
			return fmt.Errorf("--allow: %q is not a kind of change; %s", word, spec.Suggest(word, allowable))
		}
	}
	return nil
}

// end reports a finished result: all of it as JSON, or else its warnings and its failure.
func (a *app) end(r *apply.Result) { a.endWith(r, r) }

// endWith is end for a command whose JSON has more than the result.
func (a *app) endWith(r *apply.Result, whole any) {
	if r.Failed {
		a.code = exitFailed
	}
	if a.json {
		a.printJSON(whole)
		return
	}
	a.warn(r.Warnings)
	switch {
	case len(r.Faults) > 0:
		for _, f := range r.Faults {
			source := f.Source
			f.Source = ""
			if a.err.notice(red, "Error: ", f.Error()); source != "" {
				a.err.line(printable(source))
			}
		}
	case r.Failed:
		a.err.notice(red, "Error: ", r.Msg)
	}
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.err.notice(yellow, "Warning: ", warning)
	}
}

func (a *app) printJSON(v any) {
	enc := json.NewEncoder(a.out.w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	if enc.Encode(v) != nil {
		a.code = exitFailed
	}
}
