// Package input is what the module and the command line share: it reads a deployment from YAML,
// JSON or HCL, and words a result in the terms of those files.
package input

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/hcl"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Source holds the options that take a deployment from HCL.
type Source struct {
	// An HCL file, or a folder of them, in place of `name` and `sets`. Options beside it override its own, field by field.
	Src string `json:"src"`
	// Values for its variables. They override those of `var_files`.
	Variables map[string]any `json:"variables"`
	// Variable files: `.tfvars`, `.pkrvars.hcl` or JSON.
	VarFiles []string `json:"var_files"`
}

// Input is one deployment as the user gave it.
type Input struct {
	// Tree is in the module's shape. It may be changed until Decode.
	Tree map[string]any

	config *hcl.Config
	// beside are the options that were given beside src.
	beside map[string]any
	// file and text are those of YAML or JSON.
	file       string
	text       []byte
	deployment *spec.Deployment
}

// FromFile reads a file by its extension, or a folder as HCL.
func FromFile(path string, values hcl.Values) (*Input, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	parse := spec.ParseYAML
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case info.IsDir() || extension == ".hcl" || extension == ".tf":
		return fromHCL(path, values, nil)
	case extension == ".tfvars":
		return nil, fmt.Errorf("%s holds only variables: name the HCL file, and give this one with --var-file", path)
	case extension == ".json":
		parse = spec.ParseJSON
	}
	text, err := spec.Read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	tree, err := parse(text)
	if faults, ok := errors.AsType[spec.Faults](err); ok {
		faults[0].Path = path
		return nil, faults
	}
	in, err := FromOptions(tree, filepath.Dir(path), values)
	if err == nil {
		in.file, in.text = path, text
	}
	return in, err
}

// FromOptions takes the module's options. Their relative paths start from dir.
func FromOptions(options map[string]any, dir string, values hcl.Values) (*Input, error) {
	var source Source
	own, options := map[string]any{}, maps.Clone(options)
	for _, o := range spec.Options(reflect.TypeFor[Source]()) {
		own[o.Name] = options[o.Name]
		delete(options, o.Name)
	}
	if faults := spec.DecodeInto(own, &source, ""); len(faults) > 0 {
		return nil, faults
	}
	from := func(name string) string {
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(dir, name)
	}
	for _, name := range slices.Backward(source.VarFiles) {
		values.Files = slices.Insert(values.Files, 0, from(name))
	}
	anchor(options, dir)
	if values.Tree = source.Variables; source.Src != "" {
		return fromHCL(from(source.Src), values, options)
	}
	if len(values.Files)+len(values.Assignments)+len(values.Tree) > 0 {
		return nil, spec.Faults{{Path: "src", Problem: "variables are given, and only HCL has variables", Remedy: "name an HCL file, or drop them"}}
	}
	return &Input{Tree: options}, nil
}

func fromHCL(path string, values hcl.Values, beside map[string]any) (*Input, error) {
	values.Environ = os.Environ()
	config, err := hcl.Load(path, values)
	if err != nil {
		return nil, err
	}
	anchor(config.Tree, config.Dir)
	return &Input{Tree: overlay(config.Tree, beside), config: config, beside: beside}, nil
}

// overlay is base with the values of over in their places. Maps combine key by key.
func overlay(base, over map[string]any) map[string]any {
	out := maps.Clone(base)
	for key, value := range over {
		inner, isMap := value.(map[string]any)
		if earlier, was := out[key].(map[string]any); was && isMap {
			out[key] = overlay(earlier, inner)
		} else if _, had := out[key]; !had || value != nil && value != "" {
			out[key] = value
		}
	}
	return out
}

// anchor points a connection's files at the copies beside the deployment's file, where there are any.
// Other paths start from the working folder, as one typed after --var should.
func anchor(tree map[string]any, dir string) {
	for key, value := range tree {
		switch value := value.(type) {
		case map[string]any:
			if key != "sets" && key != "defaults" {
				anchor(value, dir)
			}
		case string:
			if strings.HasSuffix(key, "_file") || key == "known_hosts" || key == "kubeconfig" {
				if info, err := os.Stat(filepath.Join(dir, value)); err == nil && !info.IsDir() && !filepath.IsAbs(value) {
					tree[key] = filepath.Join(dir, value)
				}
			}
		}
	}
}

// Decode is spec.Decode. With a deployment, the faults are for apply.Options.
func (in *Input) Decode() (*spec.Deployment, spec.Faults) {
	d, err := spec.Decode(in.Tree)
	faults, _ := errors.AsType[spec.Faults](err)
	in.deployment = d
	return d, faults
}

// DecodeConnection decodes all but the sets, for what only looks at the platform.
func (in *Input) DecodeConnection() (*spec.Deployment, error) {
	tree := maps.Clone(in.Tree)
	for _, key := range []string{"sets", "defaults", "state"} {
		delete(tree, key)
	}
	return spec.Decode(tree)
}
