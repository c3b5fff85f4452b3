package manifest

import (
	"errors"
	"io"
	"unicode"
	"unicode/utf8"
)

// budget counts how many more nodes and documents the input may have.
type budget struct {
	nodes, documents int
	// exceeded is set once a file has been refused for passing a limit.
	exceeded bool
}

func newBudget() *budget { return &budget{nodes: maxNodes, documents: maxObjects} }

func (b *budget) tooManyNodes(at Position) error {
	b.exceeded = true
	return at.Errorf("the input passes the limit of %d million keys and values here", maxNodes/1_000_000)
}

func tooManyObjects(at Position) error {
	return at.Errorf("the input passes the limit of %d documents or objects here", maxObjects)
}

// spendDocuments counts a file's documents before any of them is parsed.
func (b *budget) spendDocuments(file string, data []byte) error {
	offset := 0
	for text := range split(data) {
		if b.documents--; b.documents < 0 {
			b.exceeded = true
			return tooManyObjects(Position{file, lineAt(data, offset)})
		}
		offset += len(text)
	}
	return nil
}

// spendJSON counts the nodes of the stream of JSON values at an offset in d's text, without building
// them. It charges nothing for text that is not JSON, and leaves the error to the parser.
func (b *budget) spendJSON(d *Document, start int) error {
	decoder := newJSONReader(d.text[start:]).decoder
	for nodes, values := 0, 0; ; {
		parent, _ := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			b.nodes, b.documents = b.nodes-nodes, b.documents-(values-1)
		}
		if err != nil {
			return nil //nolint:nilerr // see above
		}
		switch kind := token.Kind(); {
		case parent == '[' && (kind == 'n' || kind == '{' && decoder.PeekKind() == '}'):
			nodes += emptyItemNodes
		case kind != '}' && kind != ']':
			nodes++
		}
		if decoder.StackDepth() == 0 {
			values++
		}
		if nodes <= b.nodes && values-1 <= b.documents {
			continue
		}
		at := d.at(lineAt(d.text, start+int(decoder.InputOffset())))
		if nodes > b.nodes {
			return b.tooManyNodes(at)
		}
		b.exceeded = true
		return tooManyObjects(at)
	}
}

// checkPunctuation refuses a YAML document that could have more nodes than are left. The parser builds
// a whole document before anything can be counted, but it makes a node only at one of these characters.
// They also occur within text, so the sum is an upper bound.
func (b *budget) checkPunctuation(d *Document) error {
	nodes := 0
	for offset, char := range d.text {
		switch char {
		case ':', '?', '{': // a mapping, a key and a value
			nodes += 3
		case ',', '[': // a key and a value, or a list and an item
			nodes += 2
		case '-':
			if offset+1 < len(d.text) && !isAlphanumeric(d.text[offset+1]) {
				nodes += 2
			}
		case '#': // the parser keeps as much for a comment as for a node
			nodes++
		}
		if nodes > b.nodes {
			return b.tooManyNodes(d.at(lineAt(d.text, offset)))
		}
	}
	return nil
}

func isAlphanumeric(char byte) bool {
	return char < utf8.RuneSelf && (unicode.IsLetter(rune(char)) || unicode.IsDigit(rune(char)))
}
