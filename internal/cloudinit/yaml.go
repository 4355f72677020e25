package cloudinit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// The user's YAML is kept as nodes and never decoded: cloud-init reads YAML 1.1, where 0644 is
// a number and no is false, so each scalar must go out spelled as it came in.

// parseMapping reads a YAML mapping with its aliases and merge keys expanded. No text is an empty one.
func parseMapping(text string) (*yaml.Node, error) {
	dec := yaml.NewDecoder(strings.NewReader(text))
	var doc, next yaml.Node
	if strings.Count(text, "\n")+strings.Count(text, ",") > spec.MaxValues {
		return nil, errTooBig
	}
	err := dec.Decode(&doc)
	if err == nil {
		if err = dec.Decode(&next); err == nil {
			return nil, spec.Fault{Line: next.Line, Problem: "a second YAML document starts here", Remedy: "cloud-init reads only one: drop the ---"}
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return nil, syntaxFault(err)
	case doc.Kind == 0 || doc.Content[0].Tag == "!!null":
		return mapping(), nil
	case doc.Content[0].Kind != yaml.MappingNode:
		return nil, spec.Fault{Line: doc.Content[0].Line, Problem: "it is not a YAML mapping", Remedy: "write `key: value` lines; give the file's text, not its name"}
	}
	return new(expansion).copy(doc.Content[0], 0)
}

var yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

func syntaxFault(err error) error {
	fault := spec.Fault{Problem: "invalid YAML", Remedy: "indent with spaces, and quote text that has ': ' or starts with a sign"}
	if found := yamlError.FindStringSubmatch(err.Error()); found != nil {
		fault.Line, _ = strconv.Atoi(found[1])
		if strings.HasPrefix(found[2], "unknown anchor") {
			found[2] = "a value starts with * and is no alias" // the name may be a password
		}
		fault.Problem += ": " + found[2]
	}
	return fault
}

var errTooBig = spec.Fault{Problem: fmt.Sprintf("with aliases expanded, it is over the limit of %d values or %s", spec.MaxValues, spec.Size(int64(spec.MaxInput)))}

// expansion counts what a copy has built, so that aliases cannot blow a small file up.
type expansion struct{ values, bytes int }

func (e *expansion) copy(n *yaml.Node, depth int) (*yaml.Node, error) {
	e.values++
	e.bytes += len(n.Value)
	switch {
	case depth > spec.MaxDepth:
		return nil, spec.Fault{Line: n.Line, Problem: fmt.Sprintf("it nests deeper than the limit of %d", spec.MaxDepth)}
	case e.values > spec.MaxValues || e.bytes > spec.MaxInput:
		return nil, errTooBig
	case n.Kind == yaml.AliasNode:
		return e.copy(n.Alias, depth+1)
	}
	out := &yaml.Node{Kind: n.Kind, Style: n.Style &^ yaml.FlowStyle, Tag: n.Tag, Value: n.Value, Line: n.Line}
	if n.Style&(yaml.FoldedStyle|yaml.LiteralStyle) != 0 || strings.Contains(n.Value, "\n") {
		out.Style = n.Style&yaml.TaggedStyle | quoting(n.Value)
	}
	for _, child := range n.Content {
		item, err := e.copy(child, depth+1)
		if err != nil {
			return nil, err
		}
		out.Content = append(out.Content, item)
	}
	if out.Kind == yaml.MappingNode {
		return out, flatten(out)
	}
	return out, nil
}

// flatten resolves a mapping's << keys, and refuses a repeated key, whose first value would be lost.
func flatten(m *yaml.Node) error {
	pairs, seen := m.Content, map[string]bool{}
	var bases []*yaml.Node
	m.Content = nil
	for pair := range slices.Chunk(pairs, 2) {
		switch key := pair[0]; {
		case key.Kind != yaml.ScalarNode:
			return spec.Fault{Line: key.Line, Problem: "a key must be plain text", Remedy: "quote a value that starts with {{, or start the file with `## template: jinja`"}
		case key.Tag == "!!merge":
			bases = append(bases, items(pair[1])...)
		case seen[key.Value]:
			return spec.Fault{Line: key.Line, Problem: fmt.Sprintf("duplicate key %.60q", key.Value), Remedy: "cloud-init would drop the first: join them"}
		default:
			seen[key.Value], m.Content = true, append(m.Content, pair...)
		}
	}
	for _, base := range bases {
		if base.Kind != yaml.MappingNode {
			return spec.Fault{Line: base.Line, Problem: "<< merges only mappings"}
		}
		for pair := range slices.Chunk(base.Content, 2) {
			if !seen[pair[0].Value] {
				seen[pair[0].Value], m.Content = true, append(m.Content, pair...)
			}
		}
	}
	return nil
}

var (
	plainText = regexp.MustCompile(`^[A-Za-z/][\w./@+-]*$`)
	keyword   = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`)
)

// quoting is a style that keeps any text a string, and readable where it has several lines.
func quoting(text string) yaml.Style {
	if strings.Contains(text, "\n") && !strings.ContainsAny(text[:1], " \t\n") && !strings.ContainsAny(text, "\r\u0085\u2028\u2029") {
		return yaml.LiteralStyle
	}
	return yaml.DoubleQuotedStyle
}

// node makes a node of a string, flag, number, list or node. It is nil for nothing to say.
func node(v any) *yaml.Node {
	switch v := v.(type) {
	case *yaml.Node:
		return v
	case string:
		if v == "" {
			return nil
		}
		n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: v}
		if !plainText.MatchString(v) || keyword.MatchString(v) {
			n.Style = quoting(v)
		}
		return n
	case []string:
		return list(v...)
	case []*yaml.Node:
		return list(v...)
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v)}
}

func list[T any](values ...T) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode}
	for _, v := range values {
		if item := node(v); item != nil {
			n.Content = append(n.Content, item)
		}
	}
	if len(n.Content) == 0 {
		return nil
	}
	return n
}

// mapping takes keys and values in turn, and leaves out the empty values.
func mapping(pairs ...any) *yaml.Node {
	m := &yaml.Node{Kind: yaml.MappingNode}
	for pair := range slices.Chunk(pairs, 2) {
		set(m, pair[0].(string), pair[1])
	}
	return m
}

// get is nil where the key is missing or null, or m is no mapping.
func get(m *yaml.Node, key string) *yaml.Node {
	if m == nil || m.Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(m.Content, 2) {
		if pair[0].Value == key && pair[1].Tag != "!!null" {
			return pair[1]
		}
	}
	return nil
}

// value is the text at key, or "".
func value(m *yaml.Node, key string) string {
	if n := get(m, key); n != nil {
		return n.Value
	}
	return ""
}

// set gives key a value. An empty value removes the key.
func set(m *yaml.Node, key string, v any) {
	n := node(v)
	for i := 0; i < len(m.Content); i += 2 {
		if m.Content[i].Value == key {
			if m.Content[i+1] = n; n == nil {
				m.Content = slices.Delete(m.Content, i, i+2)
			}
			return
		}
	}
	if n != nil {
		m.Content = append(m.Content, node(key), n)
	}
}

// items takes a lone value as a list of one.
func items(n *yaml.Node) []*yaml.Node {
	switch {
	case n == nil:
		return nil
	case n.Kind == yaml.SequenceNode:
		return n.Content
	}
	return []*yaml.Node{n}
}

// merge adds ours to theirs: lists are joined, and of two single values theirs stands.
func merge(theirs, ours *yaml.Node) {
	for pair := range slices.Chunk(ours.Content, 2) {
		key, add := pair[0].Value, pair[1]
		switch old := get(theirs, key); {
		case old == nil:
			set(theirs, key, add)
		case old.Kind == yaml.MappingNode && add.Kind == yaml.MappingNode:
			merge(old, add)
		case add.Kind == yaml.SequenceNode:
			set(theirs, key, slices.Concat(items(old), add.Content))
		}
	}
}

func encode(header string, n *yaml.Node) ([]byte, error) {
	out := bytes.NewBufferString(header)
	enc := yaml.NewEncoder(out)
	enc.SetIndent(2)
	err := errors.Join(enc.Encode(n), enc.Close())
	return out.Bytes(), err
}
