package hcl

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/agext/levenshtein"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// A secret on a line with a typo is under no name that the options know, so these go by its looks.

var secretWords = []string{"token", "password", "passwd", "passphrase", "secret", "private_key", "client_key", "kubeconfig_data"}

// namesSecret reports whether a name, or its last words, is a secret's or one slip away from it.
func namesSecret(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "-", "_")
	return slices.ContainsFunc(secretWords, func(word string) bool {
		for _, length := range []int{len(word) - 1, len(word), len(word) + 1} {
			ending := name[max(len(name)-length, 0):]
			if levenshtein.Distance(ending, word, nil) <= 1 {
				return true
			}
		}
		return sameLetters(name[max(len(name)-len(word), 0):], word)
	})
}

// sameLetters finds a word with letters swapped.
func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}

var (
	// keyAndSign finds each name on a line that a value follows, with or without its = or :.
	keyAndSign = regexp.MustCompile(`([\w-]+)"?(?:\s*[:=]+\s*|\s+\B)`)
	// reference is a value that only says where the secret is.
	reference    = regexp.MustCompile(`^(?:(?:var|local|each)\.[\w.-]+|(?:file|trimspace\(file)\("[^"]*"\)+)\s*(?:[,}]|$)`)
	blockHeader  = regexp.MustCompile(`^\s*(?:[\w-]+(?:\s+"[\w.-]*"?)*\s*\{\s*)?[\s\]}),]*$`)
	numberOrFlag = regexp.MustCompile(`^(?:\d{1,5}|true|false)$`)
)

// setsSecret reports whether a line gives a value to what looks like a secret's name.
func setsSecret(line string) bool {
	return slices.ContainsFunc(keyAndSign.FindAllStringSubmatchIndex(line, -1), func(at []int) bool {
		name, value := line[at[2]:at[3]], line[at[1]:]
		return namesSecret(name) && !reference.MatchString(value)
	})
}

// plainlyHarmless reports whether a line that cannot be parsed is a block's, a known option's, or
// an expression without any text in it.
func plainlyHarmless(line string) bool {
	lead := leadingKey.FindString(line)
	if lead == "" {
		return blockHeader.MatchString(line)
	}
	value := strings.TrimPrefix(line, lead)
	computes := strings.ContainsAny(value, "([{") && !strings.ContainsAny(value, `"'`)
	return computes || optionNames()[strings.Trim(lead, ` "=:`)]
}

var optionNames = sync.OnceValue(func() map[string]bool {
	known := map[string]bool{}
	var visit func(reflect.Type)
	visit = func(kind reflect.Type) {
		for _, o := range spec.Options(kind) {
			known[o.Name] = true
			if inner := blockOf(o); inner != nil {
				visit(inner)
			}
		}
	}
	visit(reflect.TypeFor[spec.Deployment]())
	return known
})
