package manifest

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	strTag   = "!!str"
	intTag   = "!!int"
	floatTag = "!!float"
	boolTag  = "!!bool"
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// legacyBool reads the YAML 1.1 booleans, as kubectl does.
func legacyBool(text string) (value, ok bool) {
	switch text {
	case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
		return true, true
	case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
		return false, true
	}
	return false, false
}

// ambiguous matches strings that our encoder does not quote, but that other parsers read
// as another type: base-60 numbers, and the merge and value keys.
var ambiguous = regexp.MustCompile(`^(?:[-+]?[0-9][0-9_]*(?::[0-5]?[0-9])+(?:\.[0-9_]*)?|<<|=)$`)

// textNode returns a node that every YAML parser reads as this text.
func textNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: strTag, Value: text}
	_, isBool := legacyBool(text)
	// A block scalar cannot keep every kind of space at its edges.
	needsQuotes := strings.ContainsAny(text, "\u0085\u2028\u2029") ||
		strings.Contains(text, "\n") && (strings.TrimLeft(text, " \t\n") != text || strings.HasSuffix(text, "\n\n"))
	if isBool || needsQuotes || ambiguous.MatchString(text) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func resolve(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	node = resolve(node)
	return node == nil || node.Kind == yaml.ScalarNode && node.ShortTag() == nullTag
}

func isKind(node *yaml.Node, kind yaml.Kind) bool {
	return node != nil && resolve(node).Kind == kind
}

func isMerge(key *yaml.Node) bool { return key.Tag == mergeTag }

// mergeSources returns what the value of a "<<" key refers to, best first.
func mergeSources(value *yaml.Node) []*yaml.Node {
	if value = resolve(value); value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}

type entry struct {
	key, value *yaml.Node
	inherited  bool
}

func (e entry) name() string { return resolve(e.key).Value }

// entries lists a mapping's own entries, repeats included, and those it merges in.
func entries(mapping *yaml.Node) []entry {
	if !isKind(mapping, yaml.MappingNode) {
		return nil
	}
	content := resolve(mapping).Content
	list := make([]entry, 0, len(content)/2)
	var taken map[string]bool
	for pair := range slices.Chunk(content, 2) {
		if !isMerge(pair[0]) {
			list = append(list, entry{key: pair[0], value: pair[1]})
			continue
		}
		if taken == nil {
			taken = map[string]bool{}
			for own := range slices.Chunk(content, 2) {
				taken[resolve(own[0]).Value] = true
			}
		}
		for _, source := range mergeSources(pair[1]) {
			for _, e := range entries(source) {
				if !taken[e.name()] {
					taken[e.name()], e.inherited = true, true
					list = append(list, e)
				}
			}
		}
	}
	return list
}

// child returns a mapping's value or a sequence's item, or nil.
func child(node *yaml.Node, step string) *yaml.Node {
	if isKind(node, yaml.SequenceNode) {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(resolve(node).Content) {
			return resolve(node).Content[i]
		}
	}
	for _, e := range entries(node) {
		if e.name() == step {
			return e.value
		}
	}
	return nil
}

func descend(node *yaml.Node, path ...string) *yaml.Node {
	for _, step := range path {
		node = child(node, step)
	}
	return node
}

func text(node *yaml.Node) string {
	if !isKind(node, yaml.ScalarNode) || isNull(node) {
		return ""
	}
	return resolve(node).Value
}

// clone returns a deep copy of node with its aliases expanded, and without comments or anchors.
func clone(node *yaml.Node) *yaml.Node {
	node = resolve(node)
	copied := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value, Line: node.Line}
	if node.Kind == yaml.MappingNode {
		for _, e := range entries(node) {
			copied.Content = append(copied.Content, clone(e.key), clone(e.value))
		}
		return copied
	}
	for _, item := range node.Content {
		copied.Content = append(copied.Content, clone(item))
	}
	return copied
}
