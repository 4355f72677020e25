package main

import (
	"fmt"
	"strings"
)

// reference is a page with one table for each block under the roots.
func reference(title, intro string, roots ...*block) string {
	var page strings.Builder
	fmt.Fprintf(&page, "<!-- %s -->\n\n# %s\n\n%s\n", notice, title, intro)
	seen := map[*block]bool{}
	for _, root := range roots {
		for _, b := range reachable(root) {
			if !seen[b] {
				seen[b] = true
				section(&page, b)
			}
		}
	}
	return page.String()
}

func section(page *strings.Builder, b *block) {
	fmt.Fprintf(page, "\n## %s\n\n%s", b.name, b.doc)
	for _, e := range b.embeds {
		fmt.Fprintf(page, " It also takes every option of %s.", link(e))
	}
	page.WriteString("\n\n| Name | Type | Meaning |\n|---|---|---|\n")
	for _, o := range b.options {
		fmt.Fprintf(page, "| `%s` | %s | %s |\n", o.name, typeName(o.shape), strings.ReplaceAll(meaning(o), "|", `\|`))
	}
}

func link(b *block) string { return fmt.Sprintf("[%s](#%s)", b.name, strings.ToLower(b.name)) }

func typeName(s shape) string {
	switch s.kind {
	case kindBlock:
		return link(s.block)
	case kindList, kindMap:
		return s.kind + " of " + typeName(*s.elem)
	}
	return s.label
}

func meaning(o option) string {
	text := o.doc
	if o.required() {
		text = "**Required.** " + text
	}
	if choices := o.choices(); len(choices) > 0 {
		text += " One of `" + strings.Join(choices, "`, `") + "`."
	}
	text += bounds(o)
	if value := o.tag.Get("default"); value != "" {
		text += " Default: `" + value + "`."
	}
	return text
}

// bounds is a sentence on the option's limits, with a space before it, or nothing.
func bounds(o option) string {
	least, most := o.tag.Get("min"), o.tag.Get("max")
	switch inner := o.inner(); {
	case inner.label == "text" && most != "":
		return " At most " + most + " bytes."
	case inner.kind != kindInt || least == "":
		return ""
	case most == "":
		return " At least " + least + "."
	}
	return " From " + least + " to " + most + "."
}
