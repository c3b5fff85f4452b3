package manifest

import (
	"bytes"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	syntaxMessage = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

func (d *Document) syntaxError(err error) error {
	parts := syntaxMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	message := parts[2]
	if anchor := unknownAnchor.FindStringSubmatch(message); anchor != nil {
		line = lineAt(d.text, max(0, bytes.Index(d.text, []byte("*"+anchor[1]))))
	} else if strings.HasPrefix(message, "did not find expected") || strings.HasPrefix(message, "found a tab") {
		line = d.firstLineGiving(err, line)
	}
	return d.at(line).Errorf("invalid YAML: %s%s", message, d.hint(line))
}

// hint points out invisible or pasted characters, which the parser's message does not mention.
func (d *Document) hint(line int) string {
	lines := bytes.Split(d.text, []byte("\n"))
	for _, near := range lines[min(max(line-2, 0), len(lines)):min(max(line, 1)+1, len(lines))] {
		switch {
		case bytes.HasPrefix(bytes.TrimLeft(near, " "), []byte("\t")):
			return "; indent with spaces, not tabs"
		case bytes.ContainsRune(near, '\u00A0'):
			return "; there is a no-break space here, where a plain one belongs"
		case bytes.HasPrefix(near, []byte("```")):
			return "; remove the Markdown fence"
		}
	}
	return ""
}

// firstLineGiving finds the line that causes err. For these errors the parser names the
// line that opens the enclosing block, which can be far above.
func (d *Document) firstLineGiving(err error, from int) int {
	const maxSearchedBytes = 1 << 20
	if len(d.text) > maxSearchedBytes {
		return from
	}
	lines := bytes.SplitAfter(d.text, []byte("\n"))
	return from + sort.Search(max(0, len(lines)-from), func(n int) bool {
		again := yaml.Unmarshal(bytes.Join(lines[:from+n], nil), &yaml.Node{})
		return again != nil && again.Error() == err.Error()
	})
}
