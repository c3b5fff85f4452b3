package manifest

import (
	"fmt"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Set writes a JSON value at path, creating the mappings on the way.
func (o *Object) Set(path []string, value []byte) error {
	return o.write(path, value, false)
}

// Insert puts a JSON value into a list, before the item at path or at the list's end.
func (o *Object) Insert(path []string, value []byte) error {
	return o.write(path, value, true)
}

// write sets the value at path. With insert, a list item goes before the one at path instead of replacing it.
func (o *Object) write(path []string, value []byte, insert bool) error {
	node, err := newJSONReader(value).value(0)
	if err != nil {
		return fmt.Errorf("writing %v: %w", path, err)
	}
	parent, last, err := o.parentOf(path)
	if err != nil {
		return err
	}
	if i, err := strconv.Atoi(last); err == nil && insert && parent.Kind == yaml.SequenceNode && i >= 0 && i <= len(parent.Content) {
		parent.Content = slices.Insert(parent.Content, i, node)
		return nil
	}
	slot := o.doc.slot(parent, last)
	if slot == nil {
		return o.badPathError(path)
	}
	if old := *slot; old != nil && node.Kind == yaml.ScalarNode {
		node.LineComment = old.LineComment
	}
	*slot = node
	return nil
}

// Remove deletes the value at path, if there is one.
func (o *Object) Remove(path []string) error {
	if o.node(path...) == nil {
		return nil
	}
	parent, last, err := o.parentOf(path)
	if err != nil {
		return err
	}
	if parent.Kind == yaml.SequenceNode {
		i, _ := strconv.Atoi(last)
		parent.Content = slices.Delete(parent.Content, i, i+1)
		return nil
	}
	// A key that comes from a YAML merge cannot be removed, so the merge is expanded.
	var content []*yaml.Node
	for _, e := range entries(parent) {
		if e.inherited {
			e.key, e.value = clone(e.key), clone(e.value)
		}
		if e.name() != last {
			content = append(content, e.key, e.value)
		}
	}
	parent.Content = content
	return nil
}

// Move takes the list item at position from and puts it at path.
func (o *Object) Move(path []string, from int) error {
	parent, last, err := o.parentOf(path)
	if err != nil {
		return err
	}
	to, err := strconv.Atoi(last)
	if err != nil || parent.Kind != yaml.SequenceNode || min(from, to) < 0 || max(from, to) >= len(parent.Content) {
		return o.badPathError(path)
	}
	item := parent.Content[from]
	parent.Content = slices.Insert(slices.Delete(parent.Content, from, from+1), to, item)
	return nil
}

func (o *Object) badPathError(path []string) error {
	return o.Position("").Errorf("%s has no place for %v", o, path)
}

// parentOf makes every node above path editable, and returns the last of them.
func (o *Object) parentOf(path []string) (parent *yaml.Node, last string, err error) {
	d, whole := o.doc, slices.Concat(o.path, path)
	parent = d.editable(&d.root)
	for _, step := range whole[:len(whole)-1] {
		slot := d.slot(parent, step)
		if slot == nil {
			return nil, "", o.badPathError(path)
		}
		parent = d.editable(slot)
	}
	return parent, whole[len(whole)-1], nil
}

// editable replaces the node in slot with a copy that an edit may change. The
// copy has no anchor, so aliases still refer to the original.
func (d *Document) editable(slot **yaml.Node) *yaml.Node {
	node := *slot
	if _, copied := d.origin[node]; copied {
		return node
	}
	if d.origin == nil {
		d.origin = map[*yaml.Node]*yaml.Node{}
	}
	switch {
	case isNull(node):
		*slot = &yaml.Node{Kind: yaml.MappingNode}
	case node.Kind == yaml.AliasNode:
		*slot = clone(node)
	default:
		*slot = new(*node)
		(*slot).Anchor, (*slot).Content = "", slices.Clone(node.Content)
	}
	if len((*slot).Content) == 0 {
		(*slot).Style = 0 // {} and [] say nothing about the style that their author prefers
	}
	d.origin[*slot] = node
	return *slot
}

// slot returns where an editable node keeps a child, adding the key if need be.
func (d *Document) slot(parent *yaml.Node, step string) **yaml.Node {
	if parent.Kind == yaml.SequenceNode {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(parent.Content) {
			return &parent.Content[i]
		}
	}
	if parent.Kind != yaml.MappingNode {
		return nil
	}
	found := -1
	for i := len(parent.Content) - 2; i >= 0; i -= 2 {
		if key := parent.Content[i]; !isMerge(key) && resolve(key).Value == step {
			if found >= 0 {
				parent.Content = slices.Delete(parent.Content, found, found+2) // a repeat would contradict the edit
			}
			found = i
		}
	}
	if found < 0 {
		value := &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag}
		if inherited := child(parent, step); inherited != nil {
			value = clone(inherited)
		}
		found = len(parent.Content)
		parent.Content = append(parent.Content, textNode(step), value)
	}
	return &parent.Content[found+1]
}

// expandStaleAliases expands each alias whose anchor an edit has changed, moved or removed.
func (d *Document) expandStaleAliases(node *yaml.Node, anchors map[string]*yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode && anchors[node.Value] != node.Alias {
		expanded := clone(node)
		expanded.LineComment = node.LineComment
		return expanded
	}
	parsed := node
	for i := range node.Content {
		if expanded := d.expandStaleAliases(node.Content[i], anchors); expanded != node.Content[i] {
			d.editable(&node).Content[i] = expanded
		}
	}
	if parsed.Anchor != "" {
		anchors[parsed.Anchor] = node
	}
	return node
}
