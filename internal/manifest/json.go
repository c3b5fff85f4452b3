package manifest

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// appendJSON converts node as kubectl would, but keeps the order of its keys.
func (d *Document) appendJSON(out []byte, node *yaml.Node) ([]byte, error) {
	var err error
	switch node = resolve(node); node.Kind {
	case yaml.MappingNode:
		unique, err := d.uniqueEntries(node)
		if err != nil {
			return nil, err
		}
		out = append(out, '{')
		for i, e := range unique {
			if i > 0 {
				out = append(out, ',')
			}
			if out, err = d.appendJSON(append(appendText(out, e.name()), ':'), e.value); err != nil {
				return nil, err
			}
		}
		return append(out, '}'), nil
	case yaml.SequenceNode:
		out = append(out, '[')
		for i, item := range node.Content {
			if i > 0 {
				out = append(out, ',')
			}
			if out, err = d.appendJSON(out, item); err != nil {
				return nil, err
			}
		}
		return append(out, ']'), nil
	default:
		return d.appendScalar(out, node)
	}
}

func (d *Document) appendScalar(out []byte, node *yaml.Node) ([]byte, error) {
	if value, ok := legacyBool(node.Value); ok && node.Style == 0 {
		return strconv.AppendBool(out, value), nil
	}
	switch tag := node.ShortTag(); {
	case tag == intTag && isJSONNumber(node.Value):
		return append(out, node.Value...), nil // digit for digit, however long
	case tag == intTag || tag == floatTag || tag == boolTag || tag == nullTag || tag == "!!binary":
		data, err := scalarJSON(node)
		if err != nil {
			return nil, d.at(node.Line).Errorf("JSON cannot hold this %s; quote it to make it text", tag[2:])
		}
		return append(out, data...), nil
	default:
		return appendText(out, node.Value), nil
	}
}

func scalarJSON(node *yaml.Node) ([]byte, error) {
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

func isJSONNumber(text string) bool {
	value := jsontext.Value(text)
	return value.Kind() == '0' && value.IsValid()
}

func appendText(out []byte, text string) []byte {
	// The only error is for invalid UTF-8, which normalize has refused.
	out, _ = jsontext.AppendQuote(out, text)
	return out
}

// uniqueEntries is entries, but refuses a key that is given two different values.
// A plain repeat is common in charts' labels and harms nothing.
func (d *Document) uniqueEntries(mapping *yaml.Node) ([]entry, error) {
	for pair := range slices.Chunk(resolve(mapping).Content, 2) {
		if !isKind(pair[0], yaml.ScalarNode) {
			return nil, d.at(pair[0].Line).Errorf("a key must be text; is this a template that was not rendered?")
		}
		if isMerge(pair[0]) && slices.ContainsFunc(mergeSources(pair[1]), func(n *yaml.Node) bool { return !isKind(n, yaml.MappingNode) }) {
			return nil, d.at(pair[0].Line).Errorf("<< needs a mapping or a list of mappings")
		}
	}
	all := entries(mapping)
	unique, seen := all[:0], make(map[string]entry, len(all))
	for _, e := range all {
		first, repeated := seen[e.name()]
		if !repeated {
			unique = append(unique, e)
			seen[e.name()] = e
		} else if !isKind(e.value, yaml.ScalarNode) || !isKind(first.value, yaml.ScalarNode) || text(e.value) != text(first.value) {
			return nil, d.at(e.key.Line).Errorf("the key %q was already given on line %d", e.name(), d.at(first.key.Line).Line)
		}
	}
	return unique, nil
}
