package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errLayout = errors.New("the document's layout cannot be followed")

// splicer writes an edited document by copying the lines of every entry that no
// edit touched. A YAML encoder would reflow them and lose the blank lines.
type splicer struct {
	doc   *Document
	lines []string
	out   []string
	// indentedLists is whether the document's dashes stand right of their key.
	indentedLists bool
}

// block is where a block mapping's or sequence's entries lie in the source.
type block struct {
	indent int
	starts []int
}

func (d *Document) splice() ([]byte, error) {
	// The parser counts these as line ends too.
	if bytes.ContainsAny(d.text, "\u0085\u2028\u2029") {
		return nil, errLayout
	}
	s := &splicer{doc: d, lines: slices.Collect(strings.Lines(string(endLine(d.text))))}
	s.indentedLists, _ = s.listsAreIndented(d.parsed)
	end := len(s.lines)
	if isMarker([]byte(s.lines[end-1]), "...") {
		end--
	}
	if !s.spliceable(d.root, d.parsed) {
		return nil, errLayout
	}
	if err := s.collection(d.root, d.parsed, 0, end); err != nil {
		return nil, err
	}
	return []byte(strings.Join(append(s.out, s.lines[end:]...), "")), nil
}

func isBlock(node *yaml.Node) bool { return len(node.Content) > 0 && node.Style&yaml.FlowStyle == 0 }

func (s *splicer) spliceable(edited, parsed *yaml.Node) bool {
	return s.doc.origin[edited] == parsed && isBlock(parsed) && isBlock(edited)
}

func stride(node *yaml.Node) int {
	if node.Kind == yaml.MappingNode {
		return 2
	}
	return 1
}

func (s *splicer) locate(node *yaml.Node) (block, bool) {
	var b block
	for entry := range slices.Chunk(node.Content, stride(node)) {
		line, column := entry[0].Line-1, entry[0].Column-1
		if line >= len(s.lines) || column > len(s.lines[line]) {
			return b, false
		}
		if node.Kind == yaml.SequenceNode {
			// The dash is left of the item, or on a line above it.
			column = strings.LastIndexByte(s.lines[line][:column], '-')
			for column < 0 && line > 0 {
				line--
				if strings.HasPrefix(strings.TrimSpace(s.lines[line]), "-") {
					column = indentOf(s.lines[line])
				}
			}
		}
		if column < 0 || len(b.starts) > 0 && (column != b.indent || line <= b.starts[len(b.starts)-1]) {
			return b, false
		}
		b.indent = column
		b.starts = append(b.starts, line)
	}
	return b, true
}

func (s *splicer) listsAreIndented(node *yaml.Node) (indented, found bool) {
	for i, value := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 1 && value.Kind == yaml.SequenceNode && isBlock(value) {
			b, ok := s.locate(value)
			return ok && b.indent >= node.Content[i-1].Column, true
		}
		if indented, found = s.listsAreIndented(value); found {
			return indented, true
		}
	}
	return false, false
}

// collection writes edited in place of parsed, which lies in lines[from:to].
func (s *splicer) collection(edited, parsed *yaml.Node, from, to int) error {
	b, ok := s.locate(parsed)
	if !ok || b.starts[0] < from || b.starts[len(b.starts)-1] >= to {
		return errLayout
	}
	s.out = append(s.out, s.lines[from:b.starts[0]]...)
	// The first entry may share its line with a dash, which stays first whatever moves.
	first, dash := len(s.out), s.lines[b.starts[0]][:b.indent]
	s.lines[b.starts[0]] = strings.Repeat(" ", b.indent) + s.lines[b.starts[0]][b.indent:]

	ends, gaps := s.spans(b, to)
	n := stride(parsed)
	source := s.sources(edited, parsed)
	kept := make([]bool, len(b.starts))
	for _, i := range source {
		if i >= 0 {
			kept[i] = true
		}
	}
	for i := 1; i < len(gaps); i++ {
		if !kept[i-1] { // the comments above a removed entry stay, above the next
			gaps[i] = slices.Concat(gaps[i-1], gaps[i])
		}
	}
	for place, i := range source {
		entry := edited.Content[place*n : (place+1)*n]
		var err error
		if i < 0 {
			err = s.encode(edited.Kind, entry, b.indent)
		} else {
			s.out = append(s.out, gaps[i]...)
			err = s.entry(edited.Kind, entry, parsed.Content[(i+1)*n-1], b.indent, b.starts[i], ends[i])
		}
		if err != nil {
			return err
		}
	}
	s.out = append(s.out, gaps[len(b.starts)]...)
	if i := slices.IndexFunc(s.out[first:], func(line string) bool { return !isGap(line) }); i >= 0 && len(s.out[first+i]) > len(dash) {
		s.out[first+i] = dash + s.out[first+i][len(dash):]
	}
	return nil
}

// spans returns where each entry ends, and the comments and blank lines above
// each entry and below the last.
func (s *splicer) spans(b block, to int) (ends []int, gaps [][]string) {
	gaps = [][]string{nil}
	for i, start := range b.starts {
		next := to
		if i+1 < len(b.starts) {
			next = b.starts[i+1]
		}
		end := next
		// A deeper "#" may be the text of a block scalar.
		for end > start+1 && isGap(s.lines[end-1]) && (indentOf(s.lines[end-1]) <= b.indent || strings.TrimSpace(s.lines[end-1]) == "") {
			end--
		}
		ends = append(ends, end)
		gaps = append(gaps, s.lines[end:next])
	}
	return ends, gaps
}

// sources returns, for each entry of edited, its place in parsed or -1.
func (s *splicer) sources(edited, parsed *yaml.Node) []int {
	n, places := stride(parsed), map[*yaml.Node]int{}
	for i := 0; i < len(parsed.Content); i += n {
		places[parsed.Content[i]] = i / n
	}
	var source []int
	for entry := range slices.Chunk(edited.Content, n) {
		i, found := places[cmp.Or(s.doc.origin[entry[0]], entry[0])]
		if !found {
			i = -1
		}
		source = append(source, i)
	}
	return source
}

func (s *splicer) entry(kind yaml.Kind, entry []*yaml.Node, parsed *yaml.Node, indent, from, to int) error {
	switch value := entry[len(entry)-1]; {
	case value == parsed:
		s.out = append(s.out, s.lines[from:to]...)
		return nil
	case s.spliceable(value, parsed):
		return s.collection(value, parsed, from, to)
	default:
		return s.encode(kind, entry, indent)
	}
}

func (s *splicer) encode(kind yaml.Kind, entry []*yaml.Node, indent int) error {
	wrapper := &yaml.Node{Kind: kind}
	for _, node := range entry {
		bare := *node
		bare.HeadComment, bare.FootComment = "", "" // they are in the gaps
		wrapper.Content = append(wrapper.Content, &bare)
	}
	data, err := encodeYAML(wrapper, s.indentedLists)
	for line := range strings.Lines(string(data)) {
		if line != "\n" {
			line = strings.Repeat(" ", indent) + line
		}
		s.out = append(s.out, line)
	}
	return err
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " ")) }

func isGap(line string) bool {
	trimmed := strings.TrimSpace(line)
	return trimmed == "" || trimmed[0] == '#'
}
