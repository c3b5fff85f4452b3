package manifest

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// parseJSON reads the stream of JSON values that starts at an offset in d's text.
func parseJSON(d Document, start int) ([]*Document, error) {
	reader := newJSONReader(d.text[start:])
	reader.line = lineAt(d.text, start)
	var docs []*Document
	for {
		node, err := reader.value(0)
		if errors.Is(err, io.EOF) {
			return docs, nil
		}
		if err != nil {
			line := reader.line
			if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
				line, err = lineAt(d.text, start+int(syntax.ByteOffset)), syntax.Err
			}
			return nil, d.at(line).Errorf("invalid JSON: %v", err)
		}
		docs = append(docs, &Document{file: d.file, linesBefore: d.linesBefore, crlf: d.crlf, parsed: node, root: node})
	}
}

// jsonReader builds YAML nodes from JSON, with their lines.
type jsonReader struct {
	data    []byte
	decoder *jsontext.Decoder
	counted int
	line    int
}

func newJSONReader(data []byte) *jsonReader {
	return &jsonReader{data: data, decoder: jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))}
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	token, err := r.decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	if depth > maxDepth {
		return nil, errTooDeep
	}
	offset := int(r.decoder.InputOffset())
	r.line, r.counted = r.line+bytes.Count(r.data[r.counted:offset], []byte("\n")), offset
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String()}
	switch token.Kind() {
	case '"':
		node = textNode(node.Value)
	case '0':
		node.Tag = intTag
		if strings.ContainsAny(node.Value, ".eE") {
			node.Tag = floatTag
		}
	case '{':
		node = &yaml.Node{Kind: yaml.MappingNode}
	case '[':
		node = &yaml.Node{Kind: yaml.SequenceNode}
	default: // true, false and null read the same in YAML
	}
	node.Line = r.line
	if node.Kind == yaml.ScalarNode {
		return node, nil
	}
	for r.decoder.PeekKind() != '}' && r.decoder.PeekKind() != ']' {
		child, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = r.decoder.ReadToken()
	return node, err
}
