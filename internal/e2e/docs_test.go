//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// block is a fenced example.
type block struct {
	place, label, text string
}

func (b block) page() string {
	path, _, _ := strings.Cut(b.place, ":")
	return path
}

// labComment is a note in a guide, hidden from its readers, of what the lab must do at that point.
var labComment = regexp.MustCompile(`^<!-- lab: (.*) -->`)

// blocksOf returns the examples of a Markdown file in order. A labComment is a block with the label "lab".
func blocksOf(t *testing.T, path string) (blocks []block) {
	text, err := os.ReadFile(Path(path))
	must(t, err)
	var open *block
	var indent string
	for i, line := range slices.Collect(strings.Lines(string(text))) {
		place := fmt.Sprintf("%s:%d", path, i+1)
		before, label, hasTicks := strings.Cut(line, "```")
		isFence := hasTicks && strings.TrimSpace(before) == ""
		switch {
		case isFence && open == nil:
			open = &block{place: place, label: strings.TrimSpace(label)}
			indent = before
		case isFence:
			blocks = append(blocks, *open)
			open = nil
		case open != nil:
			open.text += strings.TrimPrefix(line, indent)
		case labComment.MatchString(line):
			blocks = append(blocks, block{place, "lab", labComment.FindStringSubmatch(line)[1]})
		}
	}
	if open != nil {
		t.Errorf("%s: the block is not closed", open.place)
	}
	return blocks
}

var keyFile = regexp.MustCompile(`file\("(\w+\.pub)"\)`)

func TestEveryExampleInTheDocsIsValid(t *testing.T) {
	t.Parallel()
	Need(t, "shellcheck")
	var blocks []block
	checkout := &User{Dir: Path(), Env: os.Environ(), t: t}
	for path := range strings.FieldsSeq(checkout.Run("git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md")) {
		blocks = append(blocks, blocksOf(t, path)...)
	}
	plugins, _ := filepath.Glob(Path("module/collection/plugins/*/*.py"))
	for _, path := range plugins {
		if match := regexp.MustCompile(`(?s)EXAMPLES = r"""(.*?)"""`).FindStringSubmatch(NewUser(t).Read(path)); match != nil {
			blocks = append(blocks, block{strings.TrimPrefix(path, Path()+"/"), "yaml", match[1]})
		}
	}

	installed := Installed(t)
	key := installed.NewKey("key")
	var plays []string
	for _, b := range blocks {
		t.Run(b.place, func(t *testing.T) {
			u := NewUser(t)
			u.Env = installed.Env
			text := shortKey.ReplaceAllString(b.text, key)
			switch b.label {
			case "yaml":
				if play := checkYAML(u, text); play != "" {
					plays = append(plays, installed.Write(strings.ReplaceAll(b.place, "/", "-")+".yml", play))
				}
			case "json":
				checkJSON(u, text)
			case "hcl":
				for _, file := range keyFile.FindAllStringSubmatch(text, -1) {
					u.Write(file[1], key)
				}
				checkHCL(u, text)
			case "sh":
				checkShell(u, text)
			case "console", "diff", "lab":
				if !isFollowed(b.page()) {
					t.Errorf("no test follows %s, so label the block sh, yaml or text", b.page())
				}
			case "text", "mermaid":
			default:
				t.Errorf("label the block yaml, hcl, sh, json or text, not %q", b.label)
			}
		})
	}
	if len(plays) > 0 { // -run may have chosen none
		installed.Run("ansible-playbook", append([]string{"--syntax-check"}, plays...)...)
	}
}

func checkJSON(u *User, text string) {
	var value any
	must(u.t, json.Unmarshal([]byte(text), &value))
	if tree, ok := value.(map[string]any); ok && tree["sets"] != nil {
		checkYAML(u, text)
	}
}

// checkShell runs shellcheck, and looks for each make target, drover command and flag.
func checkShell(u *User, text string) {
	u.Run("shellcheck", "--shell=bash", "--severity=warning", "--exclude=SC2164,SC2155,SC2034,SC2154", u.Write("example.sh", text))
	text = regexp.MustCompile(`\\\n|(?m)(^| )#.*`).ReplaceAllString(text, " ")
	for _, call := range regexp.MustCompile(`(?m)(?:^|[;|&(] *)(?:\w+=\S+ )*(make|(?:bin/)?drover) ([^;|&)\n]*)`).FindAllStringSubmatch(text, -1) {
		words := strings.Fields(call[2])
		if call[1] == "make" {
			for _, target := range slices.DeleteFunc(words, func(word string) bool { return !regexp.MustCompile(`^[a-z-]+$`).MatchString(word) }) {
				Expect(u.t, u.Read(Path("Makefile")), "\n"+target+":")
			}
		} else if words[0] != "module" {
			help := u.Run("drover", words[0], "--help")
			for _, flag := range regexp.MustCompile(` -(-[a-z-]+)`).FindAllStringSubmatch(call[2], -1) {
				Expect(u.t, help, flag[1])
			}
		}
	}
}
