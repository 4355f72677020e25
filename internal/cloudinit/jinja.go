package cloudinit

import (
	"regexp"
	"strings"
)

// A Jinja part is rendered in the guest and never changed here. It is only read, one top-level
// key at a time: a key whose lines hold no Jinja has a value that is known already.

// dynamicKey is a top-level key whose value depends on Jinja.
type dynamicKey struct {
	text string
	// certain is set where the key stands outside any `if` or `for`.
	certain bool
	// mayBeNoList is set where the value may turn out to be null, a lone value or a mapping.
	mayBeNoList bool
}

var (
	jinjaComment   = regexp.MustCompile(`(?s)\{#.*?#\}`)
	jinjaStatement = regexp.MustCompile(`(?s)\{%[-+]?\s*(\w+)(.*?)%\}`)
	statementLine  = regexp.MustCompile(`^\s*(\{%([^%]|%[^}])*%\}\s*)+$`)
	// closingOpeners are statements at the end of a key's lines that belong to the next key.
	closingOpeners = regexp.MustCompile(`(\n[ \t]*\{%[-+]?\s*(if|for|set)\b[^%]*%\}\s*)+$`)
	ifBlock        = regexp.MustCompile(`(?s)\{%[-+]?\s*if\b.*?\{%[-+]?\s*endif\s*[-+]?%\}`)
	elseTag        = regexp.MustCompile(`\{%[-+]?\s*else\b`)
	startsList     = regexp.MustCompile(`^[^:]*:(\s|#.*\n)*[-\[]`)
	topLevelKey    = regexp.MustCompile(`^["']?([\w-]+)["']?[ \t]*:(\s|$)`)
)

// readJinja fills in what can be known of a Jinja part.
func (p *part) readJinja() {
	_, body, _ := strings.Cut(strings.TrimSpace(p.body), "\n")
	body = jinjaComment.ReplaceAllString(body, "")
	format := formatOf(jinjaStatement.ReplaceAllString(body, ""))
	if format == scriptType || format == boothookType {
		return
	}
	p.static = mapping()
	p.dynamic = map[string]dynamicKey{}
	sections, understood := splitSections(body)
	p.opaque = !understood || format != cloudConfigType
	depth := 0
	for _, section := range sections {
		if found := topLevelKey.FindStringSubmatch(section); found != nil {
			p.readSection(found[1], closingOpeners.ReplaceAllString(section, "\n"), depth == 0)
		}
		depth += depthChange(section)
	}
}

func (p *part) readSection(key, text string, certain bool) {
	earlier, isDynamic := p.dynamic[key]
	hasJinja := strings.Contains(text, "{{") || strings.Contains(text, "{%")
	if certain && !hasJinja && !isDynamic && !p.opaque {
		// An alias of another key's anchor fails here, and leaves the value unknown.
		if parsed, err := parseMapping(text); err == nil && len(parsed.Content) == 2 {
			set(p.static, key, parsed.Content[1])
			return
		}
	}
	p.dynamic[key] = dynamicKey{text: earlier.text + text, certain: earlier.certain || certain, mayBeNoList: earlier.mayBeNoList || !isList(text)}
}

// isList reports whether a key's text gives a list whichever way its conditions go.
func isList(text string) bool {
	text = ifBlock.ReplaceAllStringFunc(text, func(block string) string {
		if elseTag.MatchString(block) {
			return block
		}
		return ""
	})
	return startsList.MatchString(jinjaStatement.ReplaceAllString(text, ""))
}

// splitSections cuts the text before each top-level key. It is not understood if Jinja, or YAML
// in another style, could bring keys that do not start a line.
func splitSections(body string) (sections []string, understood bool) {
	var section strings.Builder
	understood = true
	for line := range strings.Lines(body) {
		trimmed := strings.TrimSpace(line)
		switch {
		case topLevelKey.MatchString(line):
			sections = append(sections, section.String())
			section.Reset()
		case trimmed == "" || trimmed == "---" || trimmed[0] == '#':
		case statementLine.MatchString(line):
			understood = understood && !strings.Contains(line, "include")
		case len(sections) == 0 || !strings.ContainsAny(line[:1], " \t-"):
			understood = false
		}
		section.WriteString(line)
	}
	return append(sections, section.String()), understood
}

// depthChange counts the blocks that a text opens, less those that it closes.
func depthChange(text string) int {
	change := 0
	for _, statement := range jinjaStatement.FindAllStringSubmatch(text, -1) {
		switch word := statement[1]; {
		case strings.HasPrefix(word, "end"):
			change--
		case word == "set" && strings.Contains(statement[2], "="):
		case word == "elif", word == "else", word == "do", word == "include", word == "import", word == "from":
		default:
			change++
		}
	}
	return change
}
