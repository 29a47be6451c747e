package config

import (
	"bytes"

	"github.com/hashicorp/hcl/v2"
	hcljson "github.com/hashicorp/hcl/v2/json"
)

func (r *report) parseJSON(name string, src []byte) *node {
	if len(bytes.TrimSpace(src)) == 0 {
		return &node{kind: objectNode}
	}
	plain := []byte(hideTemplates.Replace(string(src)))
	if !r.checkLength(name, plain) {
		return nil
	}
	// The check takes longer than the parse, and few brackets can't nest deeply.
	brackets := bytes.Count(src, []byte("{")) + bytes.Count(src, []byte("["))
	if brackets > maxDepth && !r.checkDepth(name, plain) {
		return nil
	}
	expr, diags := hcljson.ParseExpression(src, name)
	if diags.HasErrors() {
		r.diagnostics(diags[:1]) // the rest follow from the first
		return nil
	}
	root := fromJSON(expr, src)
	if root.kind != objectNode {
		r.errorf(root.at, "expected a JSON object, not %s", root.kind)
		return nil
	}
	return root
}

func fromJSON(expr hcl.Expression, src []byte) *node {
	n := &node{at: expr.Range()}
	if pairs, diags := hcl.ExprMap(expr); !diags.HasErrors() {
		n.kind = objectNode
		for _, pair := range pairs {
			// "//" is JSON's customary comment.
			if name := fromJSON(pair.Key, src).text; name != "//" {
				n.add(name, pair.Key.Range(), fromJSON(pair.Value, src))
			}
		}
		return n
	}
	if items, diags := hcl.ExprList(expr); !diags.HasErrors() {
		n.kind = listNode
		for _, item := range items {
			n.items = append(n.items, fromJSON(item, src))
		}
		return n
	}
	value, _ := expr.Value(nil) // with no context, a string is not a template and can't fail
	return scalarNode(value, n.at, src)
}
