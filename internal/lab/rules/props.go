package rules

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Props describes a property string: comma-separated key=value pairs, of
// which one may leave its key out.
type Props struct {
	Default string
	Keys    Set
}

func props(defaultKey string, keys Set) Rule {
	return Rule{Type: "string", Props: &Props{Default: defaultKey, Keys: keys}}
}

// Parse splits a property string, resolving aliases and the words for booleans.
func (p *Props) Parse(text string) (map[string]string, error) {
	values := map[string]string{}
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		key, value, named := strings.Cut(part, "=")
		switch {
		case !named && p.Default == "":
			return values, errors.New("value without key, but schema does not define a default key")
		case !named:
			key, value = p.Default, part
		case key == "" || value == "":
			return values, errors.New("missing key in comma-separated list property")
		case key == "volume" && p.Default == "file":
			key = "file"
		case p.Default == "model" && slices.Contains(p.Keys["model"].Enum, key):
			values["model"], key = key, "macaddr"
		}
		if _, seen := values[key]; seen {
			return values, fmt.Errorf("duplicate key in comma-separated list property: %s", key)
		}
		if word, ok := booleans[strings.ToLower(value)]; ok && p.Keys[key].Type == "boolean" {
			value = word
		}
		values[key] = value
	}
	return values, nil
}

var booleans = map[string]string{"on": "1", "yes": "1", "true": "1", "off": "0", "no": "0", "false": "0"}

func (p *Props) check(name, text string, version int) error {
	values, err := p.Parse(text)
	if err != nil {
		return err
	}
	params := map[string]any{}
	for key, value := range values {
		params[key] = value
	}
	_, faults := p.Keys.Check(params, version)
	if len(faults) == 0 {
		return nil
	}
	report := "format error"
	for _, key := range slices.Sorted(maps.Keys(faults)) {
		report += "\n" + name + "." + key + ": " + faults[key]
	}
	return errors.New(report)
}

// Split parses the stored, and so valid, value of a VM option.
func Split(option, text string) map[string]string {
	rule, _ := VMOptions.Find(option, 9)
	if rule.Props == nil {
		return map[string]string{}
	}
	values, _ := rule.Props.Parse(text)
	return values
}

// Join writes a property string: head, then the keys not skipped, sorted.
func Join(head string, values map[string]string, skip ...string) string {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(skip, key) {
			head += "," + key + "=" + values[key]
		}
	}
	return head
}

// List splits a value at commas, semicolons and white space.
func List(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",; \t\n\x00", r) })
}
