// Package rules checks request parameters and property strings as Proxmox
// does, in Proxmox's words.
package rules

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Rule describes one parameter, or one key of a property string.
type Rule struct {
	Type     string // string, integer, number, boolean or array
	Required bool
	Enum     []string
	Min, Max *float64
	MaxLen   int
	Pattern  *regexp.Regexp
	Format   func(string) error
	Props    *Props // set if the value is a property string
	Requires string // another parameter that must come with this one
	Slots    int    // for a name that ends in [n]: how many there are
	Only     int    // the one major version that knows it, or 0 for both
}

// Set holds the rules of one route by parameter name.
type Set map[string]Rule

// The plain types, from which the methods below derive stricter rules.
var (
	Str   = Rule{Type: "string"}
	Int   = Rule{Type: "integer"}
	Num   = Rule{Type: "number"}
	Bool  = Rule{Type: "boolean"}
	Array = Rule{Type: "array"}
)

// Enum allows the given space-separated words.
func Enum(words string) Rule { return Rule{Type: "string", Enum: strings.Fields(words)} }

// Match allows strings that the pattern matches whole.
func Match(pattern string) Rule { return Rule{Type: "string", Pattern: whole(pattern)} }

// Must makes the parameter required.
func (r Rule) Must() Rule { r.Required = true; return r }

// From sets a minimum.
func (r Rule) From(low float64) Rule { r.Min = &low; return r }

// In sets a minimum and a maximum.
func (r Rule) In(low, high float64) Rule { r.Min, r.Max = &low, &high; return r }

// Len sets the most characters allowed.
func (r Rule) Len(n int) Rule { r.MaxLen = n; return r }

// With names a parameter that must be sent too.
func (r Rule) With(other string) Rule { r.Requires = other; return r }

// On limits the parameter to one major version of Proxmox.
func (r Rule) On(version int) Rule { r.Only = version; return r }

func (r Rule) times(n int) Rule { r.Slots = n; return r }

func whole(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

// Plus returns the union of two sets.
func (s Set) Plus(more Set) Set {
	all := Set{}
	for _, set := range []Set{s, more} {
		for name, rule := range set {
			all[name] = rule
		}
	}
	return all
}

// Family strips the slot number from a name such as scsi3.
func Family(name string) string { return strings.TrimRight(name, "0123456789") }

// Find returns the rule for a parameter in the given version of Proxmox.
func (s Set) Find(name string, version int) (Rule, bool) {
	rule, ok := s[name]
	if !ok {
		family := Family(name)
		slot, err := strconv.Atoi(name[len(family):])
		rule = s[family+"[n]"]
		ok = err == nil && slot < rule.Slots && name == family+strconv.Itoa(slot)
	}
	return rule, ok && (rule.Only == 0 || rule.Only == version)
}

const unknownProperty = "property is not defined in schema and the schema does not allow additional properties"

// Check returns the parameters as text, and what is wrong with them by name.
// An array's items are joined by NUL.
func (s Set) Check(params map[string]any, version int) (values, faults map[string]string) {
	values, faults = map[string]string{}, map[string]string{}
	for name, raw := range params {
		rule, ok := s.Find(name, version)
		if !ok {
			faults[name] = unknownProperty
			continue
		}
		if raw == nil {
			continue
		}
		value, err := rule.text(raw)
		if err == nil {
			err = rule.check(name, value, version)
		}
		if _, sent := params[rule.Requires]; err == nil && rule.Requires != "" && !sent {
			name, err = rule.Requires, fmt.Errorf("missing property - '%s' requires this property", name)
		}
		if err != nil {
			faults[name] = err.Error()
		}
		values[name] = value
	}
	for name, rule := range s {
		if rule.Required && params[name] == nil {
			faults[name] = "property is missing and it is not optional"
		}
	}
	return values, faults
}

func (r Rule) text(raw any) (string, error) {
	switch v := raw.(type) {
	case string:
		return v, nil
	case json.Number:
		return v.String(), nil
	case bool:
		if v {
			return "1", nil
		}
		return "0", nil
	case []any:
		if r.Type != "array" {
			return "", fmt.Errorf("type check ('%s') failed - got ARRAY", r.Type)
		}
		items := make([]string, len(v))
		for i, item := range v {
			items[i] = fmt.Sprint(item)
		}
		return strings.Join(items, "\x00"), nil
	}
	return "", fmt.Errorf("type check ('%s') failed - got HASH", r.Type)
}

var typePatterns = map[string]*regexp.Regexp{
	"boolean": whole(`[01]`),
	"integer": whole(`[+-]?\d+`),
	"number":  whole(`[+-]?(\d+\.\d+|\d+\.|\.\d+|\d+)([eE][+-]?\d+)?`),
}

func (r Rule) check(name, value string, version int) error {
	if pattern := typePatterns[r.Type]; pattern != nil && !pattern.MatchString(value) {
		return fmt.Errorf("type check ('%s') failed - got '%s'", r.Type, value)
	}
	if r.Format != nil {
		if err := r.Format(value); err != nil {
			return fmt.Errorf("invalid format - %w\n", err) //nolint:staticcheck // Proxmox's text
		}
	}
	if r.Props != nil {
		if err := r.Props.check(name, value, version); err != nil {
			return fmt.Errorf("invalid format - %w\n", err) //nolint:staticcheck // Proxmox's text
		}
	}
	number, _ := strconv.ParseFloat(value, 64)
	switch {
	case r.Enum != nil && !slices.Contains(r.Enum, value):
		return fmt.Errorf("value '%s' does not have a value in the enumeration '%s'", value, strings.Join(r.Enum, ", "))
	case r.Pattern != nil && !r.Pattern.MatchString(value):
		return errors.New("value does not match the regex pattern")
	case r.MaxLen > 0 && utf8.RuneCountInString(value) > r.MaxLen:
		return fmt.Errorf("value may only be %d characters long", r.MaxLen)
	case r.Min != nil && number < *r.Min:
		return fmt.Errorf("value must have a minimum value of %.0f", *r.Min)
	case r.Max != nil && number > *r.Max:
		return fmt.Errorf("value must have a maximum value of %.0f", *r.Max)
	}
	return nil
}
