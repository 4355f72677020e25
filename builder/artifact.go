package builder

import (
	"context"
	"fmt"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
)

// BuilderID names Drover's artifacts to post-processors.
const BuilderID = "drover.template"

// artifact is a promoted build.
type artifact struct {
	build backend.Build
	data  map[string]any
	open  func(context.Context) (backend.Factory, error)
	// reused is set if skip_unchanged found the build, which is then not this run's to destroy.
	reused bool
}

func (a *artifact) BuilderId() string { return BuilderID }
func (a *artifact) Files() []string   { return nil }
func (a *artifact) Id() string        { return a.build.Ref() }

func (a *artifact) String() string {
	copies := make([]string, len(a.build.Copies))
	for i, c := range a.build.Copies {
		copies[i] = c.ID + " on " + c.Host
	}
	text := fmt.Sprintf("Template %s: %s", a.build.Ref(), strings.Join(copies, ", "))
	if a.reused {
		text += " (unchanged)"
	}
	return text
}

func (a *artifact) State(name string) any {
	if name == "generated_data" {
		return a.data
	}
	return nil
}

// Destroy deletes the build, unless it has come into use.
func (a *artifact) Destroy() error {
	if a.reused {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	factory, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer factory.Close()
	stock, err := factory.Stock(ctx)
	if err != nil {
		return err
	}
	b := stock.Find(a.build.Name, a.build.Build)
	if b == nil {
		return nil
	}
	if why := whyKept(b, stock); why != "" {
		return fmt.Errorf("%s is kept: %s", b.Ref(), why)
	}
	return remove(ctx, factory, b.Copies)
}

// generatedData is what provisioners and post-processors see as build.NAME.
func generatedData(b backend.Build, sudo string) map[string]any {
	var first backend.Instance
	if len(b.Copies) > 0 {
		first = b.Copies[0]
	}
	return map[string]any{
		"TemplateName": b.Name, "TemplateBuild": b.Build, "TemplateRef": b.Ref(), "TemplateID": first.ID, "TemplateHost": first.Host,
		"Distro": b.Distro, "Release": b.Release, "SourceImage": b.Source, "SourceDigest": b.SourceDigest, "Sudo": sudo,
	}
}
