package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/packer-plugin-sdk/multistep"
	"github.com/hashicorp/packer-plugin-sdk/multistep/commonsteps"
	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/templates"
)

// platform is all that differs between builders.
type platform struct {
	open func(context.Context) (backend.Factory, error)
	// logIn reaches a guest that has been started, or has rebooted.
	logIn func(*guest, context.Context) (packersdk.Communicator, error)
	// agent is the kind of guest agent that recipes install, or empty for none.
	agent string
	// datasources are those that a template's cloud-init may use.
	datasources []string
	// takesOVA is set if an image may be a whole appliance.
	takesOVA bool
	// diskless is set where an image is an archive in the platform's own format, and the platform sizes the file system.
	diskless bool
}

// run is the state of one build. The SDK's own steps get their state bag; ours share this.
type run struct {
	*settings
	platform
	factory backend.Factory
	ui      packersdk.Ui
	bag     multistep.StateBag

	mark   mark.Template
	stock  *backend.Stock
	hosts  []string
	source source
	job    templates.Job
	lease  *lease
	// copies starts with the VM that is built.
	copies []backend.Instance
	guest  *guest
	clone  *guest
	before identity
	result *artifact
}

// steps is the whole build, after the check that writes nothing.
func (r *run) steps() []multistep.Step {
	steps := []multistep.Step{
		&stage{r: r, name: "clear leftovers", do: r.begin, undo: r.end},
		&stage{r: r, name: "get the image", do: r.stageImage},
		&stage{r: r, name: "create the VM", do: r.create},
	}
	if r.boots() {
		steps = append(steps,
			&stage{r: r, name: "boot", do: r.boot},
			&stage{r: r, name: "prepare", do: r.prepare},
			&commonsteps.StepProvision{},
			&stage{r: r, name: "seal", do: r.seal},
		)
	} else {
		steps = append(steps, &stage{r: r, name: "connect", do: r.connectNowhere}, &commonsteps.StepProvision{})
	}
	steps = append(steps, &stage{r: r, name: "convert to a template", do: r.freeze})
	if r.verifies() {
		steps = append(steps, &stage{r: r, name: "verify", do: r.verify})
	}
	return append(steps,
		&stage{r: r, name: "copy to the other hosts", do: r.copy},
		&stage{r: r, name: "promote", do: r.promote},
		&stage{r: r, name: "prune", do: r.prune},
	)
}

func build(ctx context.Context, s *settings, p platform, ui packersdk.Ui, hook packersdk.Hook) (packersdk.Artifact, error) {
	factory, err := p.open(ctx)
	if err != nil {
		return nil, err
	}
	defer factory.Close()
	r := &run{settings: s, platform: p, factory: factory, ui: ui, bag: new(multistep.BasicStateBag)}
	r.bag.Put("ui", ui)
	r.bag.Put("hook", hook)
	if err := r.check(ctx); err != nil {
		return nil, err
	}
	if r.result == nil {
		commonsteps.NewRunnerWithPauseFn(r.steps(), s.PackerConfig, ui, r.bag).Run(ctx, r.bag)
	}
	r.lease.release(false) // -on-error=abort skips the steps' cleanup
	if r.result != nil {
		return r.result, nil
	}
	if err, failed := r.bag.Get("error").(error); failed && ctx.Err() == nil {
		return nil, err
	}
	return nil, errors.New("the build was cancelled")
}

// stage makes one of our functions a Packer step.
type stage struct {
	r    *run
	name string
	do   func(context.Context) error
	undo func()
}

// InnerStepName is what -debug calls the step.
func (s *stage) InnerStepName() string { return s.name }

func (s *stage) Run(ctx context.Context, bag multistep.StateBag) multistep.StepAction {
	bag.Remove("error") // left by an attempt that -on-error=ask repeats
	began := time.Now()
	stop := every(30*time.Second, func() { s.r.ui.Sayf("Still at %q after %s", s.name, time.Since(began).Round(time.Second)) })
	err := s.do(ctx)
	stop()
	if err == nil {
		return multistep.ActionContinue
	}
	if ctx.Err() == nil {
		err = fmt.Errorf("%s: %w", s.name, err)
		s.r.ui.Error(err.Error())
		bag.Put("error", err)
	}
	return multistep.ActionHalt
}

func (s *stage) Cleanup(multistep.StateBag) {
	if s.undo != nil {
		s.undo()
	}
}

// every calls do at intervals until it is stopped. Stopping waits for a call in progress.
func every(interval time.Duration, do func()) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(interval):
				do()
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
}

// poll calls look until it is done or fails. If time runs out, the error says what was awaited.
func poll(ctx context.Context, timeout time.Duration, what string, look func(context.Context) (done bool, err error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("waited %s for %s", timeout, what))
	defer cancel()
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 3*time.Second) {
		if done, err := look(ctx); done || err != nil {
			if err != nil {
				err = cmp.Or(context.Cause(ctx), err)
			}
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func (r *run) create(ctx context.Context) error {
	r.ui.Sayf("Creating the VM of %s@%s on %s", r.mark.Name, r.mark.Build, r.hosts[0])
	vm, err := r.factory.Create(ctx, r.mark)
	if err != nil {
		return err
	}
	r.copies = []backend.Instance{vm}
	r.lease.renewOn(ctx, r.factory, vm)
	r.bag.Put("instance_id", vm.ID)
	r.bag.Put("generated_data", generatedData(backend.Build{Template: r.mark, Copies: r.copies}, r.sudo()))
	return nil
}

func (r *run) freeze(ctx context.Context) error {
	r.ui.Say("Converting the VM to a template")
	return r.factory.Freeze(ctx, r.copies[0])
}

// copy goes host by host: each copy reads the same disk, so in parallel they would only share its speed.
func (r *run) copy(ctx context.Context) error {
	// A write to the template would collide with its cloning. Each new copy is a sign of life instead.
	r.lease.stopRenewing()
	for _, host := range r.hosts[len(r.copies):] {
		r.ui.Sayf("Copying the template to %s", host)
		copied, err := r.factory.Copy(ctx, r.copies[0], host)
		if err != nil {
			return err
		}
		r.copies = append(r.copies, copied)
	}
	return nil
}
