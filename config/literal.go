package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// ParseValue reads the HCL text of a literal value, as in Task.Variables.
func ParseValue(text string) (cty.Value, error) {
	src := []byte(text + "\n")
	if _, ok := withinDepth("", src); !ok {
		return cty.NilVal, fmt.Errorf("the value is nested deeper than the limit of %d", maxDepth)
	}
	expr, diags := hclsyntax.ParseExpression(src, "", hcl.InitialPos)
	if diags.HasErrors() || !isLiteral(expr) {
		return cty.NilVal, errors.New(`expected an HCL value such as 5, true, "text" with its quotes, ["a"] or { a = 1 }`)
	}
	value, diags := expr.Value(nil)
	if diags.HasErrors() {
		return cty.NilVal, errors.New(diags[0].Summary)
	}
	return value, checkNumbers(value)
}

// isLiteral reports whether an expression is plain data, with nothing to work out.
func isLiteral(expr hclsyntax.Expression) bool {
	all := func(parts []hclsyntax.Expression) bool {
		return !slices.ContainsFunc(parts, func(part hclsyntax.Expression) bool { return !isLiteral(part) })
	}
	switch expr := expr.(type) {
	case *hclsyntax.LiteralValueExpr:
		return checkNumbers(expr.Val) == nil
	case *hclsyntax.UnaryOpExpr:
		return expr.Op == hclsyntax.OpNegate && isLiteral(expr.Val)
	case *hclsyntax.TemplateExpr:
		return all(expr.Parts)
	case *hclsyntax.TupleConsExpr:
		return all(expr.Exprs)
	case *hclsyntax.ObjectConsKeyExpr:
		return hcl.ExprAsKeyword(expr.Wrapped) != "" || isLiteral(expr.Wrapped)
	case *hclsyntax.ObjectConsExpr:
		return !slices.ContainsFunc(expr.Items, func(item hclsyntax.ObjectConsItem) bool {
			return !isLiteral(item.KeyExpr) || !isLiteral(item.ValueExpr)
		})
	}
	return false
}

// checkNumbers refuses a number such as 1e999999999, whose digits would fill the memory.
func checkNumbers(value cty.Value) error {
	const maxExponent = 1024
	return cty.Walk(value, func(_ cty.Path, v cty.Value) (bool, error) {
		if v.Type() == cty.Number && v.IsKnown() && !v.IsNull() {
			if f := v.AsBigFloat(); f.IsInf() || f.MantExp(nil) > maxExponent || f.MantExp(nil) < -maxExponent {
				return false, errors.New("a number is out of range")
			}
		}
		return true, nil
	})
}

func parseNumber(text string) (cty.Value, error) {
	number, err := cty.ParseNumberVal(text)
	if err != nil {
		return cty.NilVal, err
	}
	return number, checkNumbers(number)
}
