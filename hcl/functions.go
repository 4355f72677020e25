package hcl

import (
	"errors"
	"fmt"
	"path/filepath"
	"unicode/utf8"

	"github.com/hashicorp/go-cty-funcs/filesystem"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/mitchellh/go-homedir"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/drover-infra/packer-plugin-drover/internal/funcs"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// functions are the shared ones, and those that read files or handle marks.
func (c *Config) functions() map[string]function.Function {
	table := funcs.Table()
	table["abspath"] = filesystem.AbsPathFunc
	table["pathexpand"] = filesystem.PathExpandFunc
	table["fileexists"] = filesystem.MakeFileExistsFunc(c.Dir)
	table["fileset"] = filesystem.MakeFileSetFunc(c.Dir)
	table["filebase64"] = filesystem.MakeFileFunc(c.Dir, true)
	table["file"] = funcs.New(func(args []cty.Value) (cty.Value, error) {
		name, err := c.readText(args[0].AsString())
		text := cty.StringVal(c.files[name])
		c.loaded[text.AsString()] = name
		return text, err
	}, cty.String)
	table["sensitive"] = remark(func(v cty.Value) cty.Value { return v.Mark(sensitive) })
	table["nonsensitive"] = remark(func(v cty.Value) cty.Value { v, _ = v.UnmarkDeep(); return v })

	depth := 0
	table["templatefile"] = funcs.New(func(args []cty.Value) (cty.Value, error) {
		if depth++; depth > 16 {
			depth--
			return cty.NilVal, errors.New("templates include each other more than 16 deep")
		}
		defer func() { depth-- }()
		return c.templateFile(args[0].AsString(), args[1], table)
	}, cty.String, cty.DynamicPseudoType)
	return table
}

func remark(change func(cty.Value) cty.Value) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "value", Type: cty.DynamicPseudoType, AllowMarked: true, AllowNull: true, AllowDynamicType: true}},
		Type:   func(args []cty.Value) (cty.Type, error) { return args[0].Type(), nil },
		Impl:   func(args []cty.Value, _ cty.Type) (cty.Value, error) { return change(args[0]), nil },
	})
}

// readText puts a file's text into c.files, under the name that it returns.
func (c *Config) readText(name string) (string, error) {
	name, err := homedir.Expand(name)
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(c.Dir, name)
	}
	if _, read := c.files[name]; read {
		return name, nil
	}
	text, err := readFile(name)
	if err == nil && !utf8.Valid(text) {
		err = fmt.Errorf("%s is not UTF-8 text; save it as UTF-8, or use filebase64", name)
	}
	if err == nil {
		c.files[name] = string(text)
	}
	return name, err
}

// templateFile is Terraform's. It renders at once, and so knows nothing of any node.
func (c *Config) templateFile(name string, vars cty.Value, table map[string]function.Function) (cty.Value, error) {
	if !vars.Type().IsObjectType() && !vars.Type().IsMapType() {
		return cty.NilVal, function.NewArgErrorf(1, "the variables must be a map")
	}
	name, err := c.readText(name)
	if err != nil {
		return cty.NilVal, err
	}
	text := []byte(c.files[name])
	if fault, deep := errors.AsType[spec.Fault](funcs.CheckDepth(text, true)); deep {
		return cty.NilVal, fmt.Errorf("%s: %w", name, fault)
	}
	expr, diags := hclsyntax.ParseTemplate(text, name, hcl.InitialPos)
	if diags.HasErrors() {
		return cty.NilVal, diags[:1]
	}
	scope := &hcl.EvalContext{Variables: map[string]cty.Value{}, Functions: table}
	for key, v := range vars.AsValueMap() {
		scope.Variables[key] = v
	}
	result, diags := expr.Value(scope)
	if diags.HasErrors() {
		return cty.NilVal, diags
	}
	return result, nil
}

// templateFaults are the faults inside the template that a failed templatefile call rendered.
func templateFaults(d *hcl.Diagnostic) hcl.Diagnostics {
	call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](d)
	if !ok {
		return nil
	}
	inner, _ := errors.AsType[hcl.Diagnostics](call.FunctionCallError())
	if readsSensitive(d) {
		for _, fault := range inner {
			fault.Detail = "" // it may quote a value, whose mark the call took off
		}
	}
	return inner
}
