// Package docs holds the manual, and the test of its links.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	heading    = regexp.MustCompile(`(?m)^#+ (.*)`)
	// link matches [text](target "title") and the definition [name]: target.
	link        = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// prose returns the text of each Markdown file, without its code blocks.
func prose(t *testing.T, tree fs.FS) map[string]string {
	pages := map[string]string{}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", ".cache", ".ansible", "dist"}, name) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".md" {
			return nil
		}
		text, err := fs.ReadFile(tree, name)
		pages[name] = fencedCode.ReplaceAllString(string(text), "")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// anchors are those that GitHub gives a page's headings.
func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

// faults lists the relative links that lead nowhere, and the headings that a link could not tell apart.
func faults(t *testing.T, tree fs.FS) (all []string) {
	pages := prose(t, tree)
	for name, page := range pages {
		own := anchors(page)
		for i, anchor := range own {
			if slices.Index(own, anchor) < i {
				all = append(all, fmt.Sprintf("%s: two headings are #%s", name, anchor))
			}
		}
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(page, ""), -1) {
			target := match[1] + match[2]
			if !strings.Contains(target, ":") && !leadsSomewhere(tree, pages, name, target) {
				all = append(all, fmt.Sprintf("%s: there is no %s", name, target))
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func leadsSomewhere(tree fs.FS, pages map[string]string, from, target string) bool {
	relative, anchor, hasAnchor := strings.Cut(target, "#")
	file := from
	if relative != "" {
		file = path.Join(path.Dir(from), relative)
	}
	if hasAnchor {
		return slices.Contains(anchors(pages[file]), anchor)
	}
	_, err := fs.Stat(tree, file)
	return err == nil
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, fault := range faults(t, os.DirFS("..")) {
		t.Error(fault)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	tree := fstest.MapFS{
		"a.md":      {Data: []byte("# A\n[ok](docs/b.md#the-keep-flag) [ok](#a) [ok](docs) [ok](https://example.com) `[code](c)` [bad](c.md) [bad](docs/b.md#comment)")},
		"docs/b.md": {Data: []byte("# The `keep` flag\n```sh\n# comment\n```\n## Diff\n## Diff\n[bad](a.md)")},
	}
	want := []string{"a.md: there is no c.md", "a.md: there is no docs/b.md#comment", "docs/b.md: there is no a.md", "docs/b.md: two headings are #diff"}
	if got := faults(t, tree); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
