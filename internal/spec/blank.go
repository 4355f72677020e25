package spec

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
)

// BlankRemedy ends each message about a blank. An unset variable renders as "", so a blank is never a decision.
const BlankRemedy = "is a variable unset? Give it a value, or write null to leave it out"

// blank notes a "" in the input. It counts as left out, unless that would widen what a run destroys.
func (d *decoder) blank(path string, tag reflect.StructTag) {
	d.blanks = append(d.blanks, path)
	if tag.Get("blank") == "refuse" {
		d.faults.Add(path, "it is blank", BlankRemedy)
	}
}

// withoutBlanks notes a list's blank entries, and gives them as nil so that the others keep their positions.
func (d *decoder) withoutBlanks(items []any, path string, tag reflect.StructTag) []any {
	items = slices.Clone(items)
	for i, item := range items {
		holdsNoKey := tag.Get("format") == "ssh-key" && len(keyLines(items[i:i+1])) == 0
		if !unset(item) && !holdsNoKey {
			continue
		}
		items[i] = nil
		entry := fmt.Sprintf("%s[%d]", path, i)
		d.blank(entry, tag)
		if len(d.warnings) < MaxFaults {
			d.warnings = append(d.warnings, entry+" is blank and is left out; is a variable unset?")
		}
	}
	return items
}

var listPosition = regexp.MustCompile(`\[\d+\]`)

// NoteBlank records a "" that was given for an option, where a front has let an earlier value stand.
func (d *Deployment) NoteBlank(path string) { d.blanks = append(d.blanks, path) }

// Blank finds a "" that has decided one of the node's fields: one in the field's place, in its list, or in the place
// of a block around it. Fields are given without list positions. It returns that blank's path, or "".
func (n *Node) Blank(fields ...string) string {
	for _, field := range fields {
		for _, layer := range n.layers() {
			for _, blank := range n.Deployment.blanks {
				if Within(layer+"."+field, listPosition.ReplaceAllString(blank, "")) {
					return blank
				}
			}
			if n.Deployment.declared[layer+"."+field] {
				break // it overrides the layers below
			}
		}
	}
	return ""
}
