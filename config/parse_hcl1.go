package config

import (
	"errors"
	"fmt"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/token"
	"github.com/hashicorp/hcl/v2"
)

// hcl1 converts the older syntax's tree.
type hcl1 struct {
	filename string
	last     token.Pos // of the latest token read
}

func parseHCL1(name string, src []byte) (root *node, failure *problem) {
	p := &hcl1{filename: name}
	defer func() {
		// The library panics on a token that it scanned and can't convert.
		if cause := recover(); cause != nil {
			root, failure = nil, &problem{p.at(p.last), "this value can't be read"}
		}
	}()
	file, err := parser.ParseDontErrorOnDuplicateKeys(append(src[:len(src):len(src)], '\n'))
	if err != nil {
		if placed, ok := errors.AsType[*parser.PosError](err); ok {
			return nil, &problem{p.at(placed.Pos), placed.Err.Error()}
		}
		return nil, &problem{hcl.Range{Filename: name}, err.Error()}
	}
	return p.object(file.Node.(*ast.ObjectList), token.Pos{Line: 1, Column: 1}), nil
}

func (p *hcl1) at(pos token.Pos) hcl.Range {
	start := hcl.Pos{Line: pos.Line, Column: pos.Column, Byte: pos.Offset}
	return hcl.Range{Filename: p.filename, Start: start, End: start}
}

func (p *hcl1) text(t token.Token) string {
	p.last = t.Pos
	if t.Type == token.STRING || t.Type == token.HEREDOC {
		return fmt.Sprint(t.Value())
	}
	return t.Text
}

func (p *hcl1) object(list *ast.ObjectList, pos token.Pos) *node {
	object := &node{kind: objectNode, at: p.at(pos)}
	for _, item := range list.Items {
		names, places := make([]string, len(item.Keys)), make([]hcl.Range, len(item.Keys))
		for i, key := range item.Keys {
			names[i], places[i] = p.text(key.Token), p.at(key.Pos())
		}
		object.add(names[0], places[0], labelled(p.value(item.Val), names[1:], places[1:]))
	}
	return object
}

func (p *hcl1) value(value ast.Node) *node {
	n := &node{at: p.at(value.Pos())}
	switch value := value.(type) {
	case *ast.ObjectType:
		return p.object(value.List, value.Pos())
	case *ast.ListType:
		n.kind = listNode
		for _, item := range value.List {
			n.items = append(n.items, p.value(item))
		}
	case *ast.LiteralType:
		n.kind, n.text = stringNode, p.text(value.Token)
		switch value.Token.Type {
		case token.NUMBER, token.FLOAT:
			n.kind = numberNode
		case token.BOOL:
			n.kind = boolNode
		}
	}
	return n
}
