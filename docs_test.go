package narthex_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownLink = regexp.MustCompile(`\]\(([^):#"\s]*)(?:#([^)\s]+))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation  = regexp.MustCompile(`[^\w\- ]`)
)

func anchors(page []byte) (all []string) {
	for _, match := range heading.FindAllSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(string(match[1])), ""), " ", "-"))
	}
	return all
}

func TestEveryPageIsLinkedAndEveryLinkResolves(t *testing.T) {
	pages := map[string][]byte{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		names, err := fs.Glob(os.DirFS("."), pattern)
		if err != nil || len(names) == 0 {
			t.Fatalf("%s: found %q: %v", pattern, names, err)
		}
		for _, name := range names {
			if pages[name], err = os.ReadFile(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	linked := map[string]bool{"README.md": true}
	for name, page := range pages {
		for _, link := range markdownLink.FindAllStringSubmatch(string(page), -1) {
			target, anchor := name, link[2]
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
				linked[target] = true
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: the link %s leads nowhere", name, link[0])
			}
		}
	}
	for name := range pages {
		if !linked[name] {
			t.Errorf("no page links to %s", name)
		}
	}
}
