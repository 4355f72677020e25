package cloudinit

import (
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// setting is what a payload says of one top-level key, once cloud-init has merged its parts.
type setting struct {
	// present is set where the key is sure to be there, even if as null.
	present bool
	// value is what the readable parts give. It is nil for null.
	value *yaml.Node
	// null is set where the readable parts give null.
	null bool
	// unread is set where only the guest can tell the value, as under Jinja or #include.
	unread bool
	// jinja is the key's text in the Jinja parts that leave it unread.
	jinja string
	// mayBeNoList is set where that text may give something other than a list.
	mayBeNoList bool
}

// takesEntries reports whether cloud-init is sure to append a later list to the value. It would
// drop that list for a null, and a lone value for the list.
func (s setting) takesEntries() bool {
	isOtherValue := s.value != nil && s.value.Kind != yaml.SequenceNode
	return !s.mayBeNoList && !s.null && !isOtherValue
}

func (s setting) isAbsent() bool { return !s.present && !s.unread }

// isSurelySet reports whether the key has a value, be that known or not.
func (s setting) isSurelySet() bool { return s.value != nil || (s.present && s.unread) }

// mentioned reports whether the payload shows the key, be its value known or not.
func (s setting) mentioned() bool { return s.value != nil || s.jinja != "" }

func (p *payload) lookup(key string) setting {
	var s setting
	for _, part := range p.parts {
		section, isDynamic := part.dynamic[key]
		if part.opaque || isDynamic {
			s.unread = true
			s.present = s.present || section.certain
			s.jinja += section.text
			s.mayBeNoList = s.mayBeNoList || section.mayBeNoList
			continue
		}
		if !hasKey(part.settings(), key) {
			continue
		}
		next := get(part.settings(), key)
		rule := part.mergeRule()
		if rule.replaces {
			s = setting{present: true, value: next, null: next == nil}
			continue
		}
		if s.value != nil || s.null {
			next = rule.combine(s.value, next)
		}
		s.present = true
		s.value = next
		s.null = next == nil
	}
	return s
}

// get is a key's known value, or nil.
func (p *payload) get(key string) *yaml.Node { return p.lookup(key).value }

func (p *payload) mentions(key string) bool { return p.lookup(key).mentioned() }

// mergeRule is how cloud-init joins a part to those before it, as far as lists are concerned.
type mergeRule struct {
	replaces, entersLists, mergesText bool
	// list are the settings of the list merger.
	list []string
}

// mergeRule reads the part's merge_how or Merge-Type. Without one, each key replaces the earlier one.
func (p *part) mergeRule() mergeRule {
	mergers := map[string][]string{}
	// Of two mergers with one name, cloud-init uses the first, so that one is read last.
	readMergers(mergers, node(p.header.Get("X-Merge-Type")))
	readMergers(mergers, node(p.header.Get("Merge-Type")))
	readMergers(mergers, get(p.settings(), "merge_type"))
	readMergers(mergers, get(p.settings(), "merge_how"))
	return mergeRule{
		replaces:    len(mergers) == 0 || slices.Contains(mergers["dict"], "replace"),
		entersLists: slices.Contains(mergers["dict"], "recurse_list") || slices.Contains(mergers["dict"], "recurse_array"),
		mergesText:  mergers["str"] != nil,
		list:        mergers["list"],
	}
}

// readMergers reads "list(append)+dict()", or the same as a list of names and settings.
func readMergers(mergers map[string][]string, how *yaml.Node) {
	if how != nil && how.Kind == yaml.ScalarNode {
		text := strings.NewReplacer(" ", "", "-", "_", ")", "").Replace(strings.ToLower(how.Value))
		for merger := range strings.SplitSeq(text, "+") {
			name, settings, _ := strings.Cut(merger, "(")
			mergers[name] = strings.Split(settings, ",")
		}
		return
	}
	for _, merger := range items(how) {
		if merger.Kind == yaml.MappingNode {
			mergers[value(merger, "name")] = values(items(get(merger, "settings")))
		} else if words := values(merger.Content); len(words) > 0 {
			mergers[words[0]] = words[1:]
		}
	}
}

// combine is the value that results where a rule that does not replace meets an earlier value.
func (rule mergeRule) combine(earlier, next *yaml.Node) *yaml.Node {
	switch {
	case isKind(earlier, yaml.MappingNode) && isKind(next, yaml.MappingNode):
		joined := shallowCopy(earlier)
		for pair := range slices.Chunk(next.Content, 2) {
			key := pair[0].Value
			if !hasKey(joined, key) {
				set(joined, key, pair[1])
			} else if old := get(joined, key); old != nil {
				set(joined, key, rule.combine(old, pair[1]))
			}
		}
		return joined
	case rule.entersLists && rule.mergesText && isKind(earlier, yaml.ScalarNode) && isKind(next, yaml.SequenceNode):
		return next
	case !rule.entersLists || !isKind(earlier, yaml.SequenceNode) || !isKind(next, yaml.SequenceNode):
		return earlier
	case slices.Contains(rule.list, "append"):
		return sequence(slices.Concat(earlier.Content, next.Content))
	case slices.Contains(rule.list, "prepend"):
		return sequence(slices.Concat(next.Content, earlier.Content))
	case rule.list == nil || slices.Contains(rule.list, "no_replace"):
		return earlier
	}
	overlaid := shallowCopy(earlier)
	copy(overlaid.Content, next.Content)
	return overlaid
}
