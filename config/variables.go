package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// reservedVariables are those that Lockstep fills, and those that a module
// block reads as its own settings.
var reservedVariables = []string{
	"services", "catalog_services", "consul_kv",
	"source", "version", "providers", "count", "for_each", "depends_on", "lifecycle", "locals",
}

// decodeVariables merges variable_files, in order, and then variables.
func (c *Config) decodeVariables(b *block, t *Task) {
	set := func(at hcl.Range, name string, value cty.Value) {
		b.checkIdentifier(at, name)
		if slices.Contains(reservedVariables, name) || strings.HasPrefix(name, "services_parts_") {
			b.errorf(at, "a task's variable can't be called %q", name)
		}
		if t.Variables == nil {
			t.Variables = map[string]string{}
		}
		t.Variables[name] = hcltext.Value(value)
	}

	var files []string
	b.list("variable_files", &files)
	for _, path := range files {
		b.readVariableFile(path, set)
	}
	fromFiles := maps.Clone(t.Variables)
	b.child("variables", func(entries *block) {
		for _, f := range entries.rest().fields {
			value := f.value.value()
			// A string holds an HCL value, as in the API. One that makes no attempt
			// at that, such as an address, is taken as text.
			if f.value.kind == stringNode && f.value.call == "" {
				parsed, err := ParseValue(f.value.text)
				if err == nil {
					value = parsed
				} else if !plainText(f.value.text) {
					b.errorf(f.at, "variable %q: %v", f.name, err)
				}
			}
			if earlier, clash := fromFiles[f.name]; clash && earlier != hcltext.Value(value) {
				b.warnf(f.at, "variable %q is also set in variable_files; this value is used, where CTS would use the file's", f.name)
			}
			set(f.at, f.name, value)
		}
	})
}

func plainText(text string) bool {
	return !strings.ContainsAny(text, "\"[]{}()\n")
}

func (b *block) readVariableFile(path string, set func(hcl.Range, string, cty.Value)) {
	if isJSON(path) {
		if root := b.parseFile(path); root != nil {
			for _, f := range root.fields {
				set(f.at, f.name, f.value.value())
			}
		}
		return
	}
	// A .tfvars file is Terraform's own HCL, where $${ is an escape.
	src, err := ReadText(path)
	if err != nil {
		b.errorf(b.where("variable_files"), "reading %s: %v", path, err)
		return
	}
	if !b.checkLength(path, src) || !b.checkDepth(path, src) {
		return
	}
	file, diags := hclsyntax.ParseConfig(append(src, '\n'), path, hcl.InitialPos)
	if b.diagnostics(diags); diags.HasErrors() {
		return
	}
	attributes, diags := file.Body.JustAttributes()
	b.diagnostics(diags)
	for name, attribute := range attributes {
		value, diags := attribute.Expr.Value(nil)
		if b.diagnostics(diags); diags.HasErrors() {
			continue
		}
		if err := checkNumbers(value); err != nil {
			b.errorf(attribute.Range, "%v", err)
			continue
		}
		set(attribute.NameRange, name, value)
	}
}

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
