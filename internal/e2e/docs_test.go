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

// page is a Markdown file, split into its examples and the rest.
type page struct {
	path, prose string
	blocks      []block
}

func pages(t *testing.T) (all []page) {
	u := &User{Dir: Path(), Env: os.Environ(), t: t}
	for _, name := range strings.Fields(u.Run("git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md")) {
		p, indent := page{path: name}, ""
		var open *block
		for i, line := range slices.Collect(strings.Lines(u.Read(name))) {
			before, label, fence := strings.Cut(line, "```")
			switch fence = fence && strings.TrimSpace(before) == ""; {
			case fence && open == nil:
				open, indent = &block{place: fmt.Sprintf("%s:%d", name, i+1), label: strings.TrimSpace(label)}, before
			case fence:
				p.blocks, open = append(p.blocks, *open), nil
			case open != nil:
				open.text += strings.TrimPrefix(line, indent)
			default:
				p.prose += line
			}
		}
		if open != nil {
			t.Errorf("%s: the block is not closed", open.place)
		}
		all = append(all, p)
	}
	return all
}

func TestEveryExampleInTheDocsIsValid(t *testing.T) {
	t.Parallel()
	Need(t, "shellcheck")
	var blocks []block
	for _, p := range pages(t) {
		blocks = append(blocks, p.blocks...)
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
			text := regexp.MustCompile(`ssh-ed25519 AAAA\w*\.\.\.`).ReplaceAllString(b.text, key)
			switch b.label {
			case "yaml":
				if play := checkYAML(u, text); play != "" {
					plays = append(plays, installed.Write(strings.ReplaceAll(b.place, "/", "-")+".yml", play))
				}
			case "json":
				checkJSON(u, text)
			case "hcl":
				checkHCL(u, text)
			case "sh":
				checkShell(u, text)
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

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	t.Parallel()
	all, anchors := pages(t), map[string]bool{}
	for _, p := range all {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(p.prose, -1) {
			words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
			anchors[p.path+"#"+strings.ReplaceAll(words, " ", "-")] = true
		}
	}
	for _, p := range all {
		for _, link := range regexp.MustCompile(`\]\(([^):#\s]*)(#[^)]+)?\)`).FindAllStringSubmatch(p.prose, -1) {
			target := p.path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(p.path), link[1])
			}
			if _, err := os.Stat(Path(target)); err != nil || link[2] != "" && !anchors[target+link[2]] {
				t.Errorf("%s: there is no %s%s", p.path, target, link[2])
			}
		}
	}
}
