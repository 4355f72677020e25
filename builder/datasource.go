package builder

import (
	"context"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hcldec"
	"github.com/hashicorp/packer-plugin-sdk/hcl2helper"
	"github.com/hashicorp/packer-plugin-sdk/template/config"
	"github.com/zclconf/go-cty/cty"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Template is the data source `drover-template`.
type Template struct {
	Open backend.FactoryOpener

	query TemplateQuery
}

// ConfigSpec describes the options to Packer.
func (d *Template) ConfigSpec() hcldec.ObjectSpec { return d.query.FlatMapstructure().HCL2Spec() }

// OutputSpec describes the result to Packer.
func (d *Template) OutputSpec() hcldec.ObjectSpec {
	return new(TemplateFacts).FlatMapstructure().HCL2Spec()
}

// Configure checks the options, without a server.
func (d *Template) Configure(raws ...any) error {
	if err := config.Decode(&d.query, nil, raws...); err != nil {
		return err
	}
	if d.query.Proxmox.hideSecrets(); d.query.Name == "" {
		return spec.Fault{Path: "name", Problem: "is missing", Remedy: "give a template's name, or name@build"}
	}
	return nil
}

// Execute finds the build.
func (d *Template) Execute() (cty.Value, error) {
	none := cty.NullVal(cty.EmptyObject)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	factory, err := d.Open(ctx, d.query.Proxmox.spec())
	if err != nil {
		return none, err
	}
	defer factory.Close()
	stock, err := factory.Stock(ctx)
	if err != nil {
		return none, err
	}
	name, version, _ := strings.Cut(d.query.Name, "@")
	b := stock.Find(name, version)
	if b == nil {
		problem := strings.Join(append([]string{"there is no build " + d.query.Name}, stock.Blind...), "; ")
		return none, spec.Fault{Path: "name", Problem: problem, Remedy: spec.Suggest(d.query.Name, stock.Refs())}
	}
	facts := TemplateFacts{Ref: b.Ref(), Build: b.Build, ID: b.Copies[0].ID, IDs: map[string]string{}, Time: b.Time.Format(time.RFC3339),
		Distro: b.Distro, Release: b.Release, Packages: append([]string{}, b.Packages...), Source: b.Source, SourceDigest: b.SourceDigest}
	for _, c := range b.Copies {
		facts.IDs[c.Host] = c.ID
	}
	return hcl2helper.HCL2ValueFromConfig(facts, d.OutputSpec()), nil
}
