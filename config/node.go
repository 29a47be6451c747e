package config

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// node is a value in a file, whichever syntax it was written in. A labelled
// block is an object inside an object: `a "b" {}` is `a = { b = {} }`.
type node struct {
	kind   nodeKind
	at     hcl.Range
	text   string // of a scalar, as written: 1.0 stays "1.0"
	items  []*node
	fields []field // in order, repeats included
	call   string  // the env() or file() of which this is the result
}

type nodeKind int

const (
	nullNode nodeKind = iota
	stringNode
	numberNode
	boolNode
	listNode
	objectNode
)

func (k nodeKind) String() string {
	return [...]string{"null", "a string", "a number", "a boolean", "a list", "a block"}[k]
}

type field struct {
	name  string
	at    hcl.Range
	value *node
	owner *node // tells a repeat within one block from an override by a later block
}

func (n *node) add(name string, at hcl.Range, value *node) {
	n.fields = append(n.fields, field{name: name, at: at, value: value, owner: n})
}

func (n *node) scalar() bool { return n.kind != nullNode && n.kind < listNode }

// blank reports whether a value says nothing: null, an empty string, or a list
// or block of nothing else.
func (n *node) blank() bool {
	says := func(f field) bool { return f.value.kind == objectNode || !f.value.blank() } // a label says something
	return n.text == "" && !slices.ContainsFunc(n.fields, says) &&
		!slices.ContainsFunc(n.items, func(item *node) bool { return !item.blank() })
}

// single takes a list of one for its item, and an empty list for no value.
func (n *node) single() *node {
	switch {
	case n == nil || n.kind != listNode || len(n.items) > 1:
		return n
	case len(n.items) == 0:
		return nil
	}
	return n.items[0]
}

// labelled wraps body in one object for each label.
func labelled(body *node, labels []string, at []hcl.Range) *node {
	for i := len(labels) - 1; i >= 0; i-- {
		outer := &node{kind: objectNode, at: at[i]}
		outer.add(labels[i], at[i], body)
		body = outer
	}
	return body
}

// grouped returns an object's values by name. Repeated
// blocks become a list; of repeated attributes the last wins.
func (n *node) grouped() map[string]*node {
	values := map[string]*node{}
	repeated := map[string]bool{}
	for _, f := range n.fields {
		earlier, seen := values[f.name]
		switch {
		case !seen:
			values[f.name] = f.value
		case f.value.kind == objectNode && repeated[f.name]:
			earlier.items = append(earlier.items, f.value)
		case f.value.kind == objectNode && earlier.kind == objectNode:
			values[f.name] = &node{kind: listNode, at: earlier.at, items: []*node{earlier, f.value}}
			repeated[f.name] = true
		default:
			values[f.name], repeated[f.name] = f.value, false
		}
	}
	return values
}

// value converts a node whose shape Lockstep does not know.
func (n *node) value() cty.Value {
	switch n.kind {
	case stringNode:
		return cty.StringVal(n.text)
	case numberNode:
		if number, err := parseNumber(n.text); err == nil {
			return number
		}
		return cty.StringVal(n.text)
	case boolNode:
		return cty.BoolVal(n.text == "true")
	case listNode:
		items := make([]cty.Value, len(n.items))
		for i, item := range n.items {
			items[i] = item.value()
		}
		return cty.TupleVal(items)
	case objectNode:
		nodes := n.grouped()
		attributes := make(map[string]cty.Value, len(nodes))
		for name, value := range nodes {
			attributes[name] = value.value()
		}
		return cty.ObjectVal(attributes)
	default:
		return cty.NullVal(cty.DynamicPseudoType)
	}
}

// MarshalJSON writes JSON that decodes to the same settings as n.
func (n *node) MarshalJSON() ([]byte, error) {
	switch n.kind {
	case stringNode, numberNode, boolNode:
		if n.kind != stringNode && json.Valid([]byte(n.text)) {
			return []byte(n.text), nil
		}
		return json.Marshal(n.text)
	case listNode:
		return json.Marshal(append([]*node{}, n.items...))
	case objectNode:
		return json.Marshal(n.grouped())
	default:
		return []byte("null"), nil
	}
}

// asWritten returns a copy in which each env() and file() has the text of the
// call, and not the value that it gave this time.
func (n *node) asWritten() *node {
	written := &node{kind: n.kind, text: cmp.Or(n.call, n.text)}
	for _, item := range n.items {
		written.items = append(written.items, item.asWritten())
	}
	for _, f := range n.fields {
		written.add(f.name, f.at, f.value.asWritten())
	}
	return written
}

// walk visits every scalar below n, with the name of the nearest field.
func (n *node) walk(name string, visit func(name string, scalar *node)) {
	if n.scalar() {
		visit(name, n)
	}
	for _, item := range n.items {
		item.walk(name, visit)
	}
	for _, f := range n.fields {
		f.value.walk(f.name, visit)
	}
}

// sameName compares the names of settings as CTS does, and lets the API's
// consul_kv stand for the file's consul-kv.
func sameName(a, b string) bool {
	return len(a) == len(b) && strings.EqualFold(strings.ReplaceAll(a, "-", "_"), strings.ReplaceAll(b, "-", "_"))
}

func listOf(texts []string) *node {
	list := &node{kind: listNode}
	for _, text := range texts {
		list.items = append(list.items, &node{kind: stringNode, text: text})
	}
	return list
}
