package config

import (
	"bytes"
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Strings never interpolate, and HCL 2 has no switch for that. So the parser is
// shown stand-ins of the same length for the marks that open a template.
var (
	hideTemplates    = strings.NewReplacer("${", "\x01{", "%{", "\x02{")
	restoreTemplates = strings.NewReplacer("\x01{", "${", "\x02{", "%{")
)

// parseHCL reads HCL 2, or else the older syntax that CTS reads.
func (r *report) parseHCL(name string, src []byte) *node {
	plain := []byte(hideTemplates.Replace(string(src)) + "\n")
	if !r.checkLength(name, plain) || !r.checkDepth(name, plain) {
		return nil
	}
	file, diags := parseAllowingRepeats(name, plain)
	if !diags.HasErrors() {
		return r.fromBody(file.Body.(*hclsyntax.Body))
	}
	older, failure := parseHCL1(name, src)
	if failure == nil {
		return older
	}

	// The parser that got further is the one that the file was written for.
	worst := problem{at: *cmp.Or(diags[0].Subject, &hcl.Range{Filename: name}), message: diags[0].Summary + ": " + diags[0].Detail}
	if failure.at.Start.Line > worst.at.Start.Line && failure.at.Start.Byte < len(bytes.TrimSpace(src)) {
		worst = *failure
	}
	if bare := bareQuotes.FindSubmatch(lineOf(src, worst.at.Start.Line)); bare != nil {
		worst.message = `the quotes inside a template need backslashes, as in "{{ ` + string(bare[1]) + ` \"NAME\" }}"`
	}
	r.errorf(worst.at, "%s", worst.message)
	return nil
}

// parseAllowingRepeats parses HCL 2, which would drop an attribute that is set
// again. So each repeat gets another first letter in src, and fromBody reads the
// names from the original.
func parseAllowingRepeats(name string, src []byte) (*hcl.File, hcl.Diagnostics) {
	for letter := byte('A'); ; letter++ {
		file, diags := hclsyntax.ParseConfig(src, name, hcl.InitialPos)
		other := func(d *hcl.Diagnostic) bool { return d.Summary != "Attribute redefined" }
		if len(diags) == 0 || slices.ContainsFunc(diags, other) || letter > 'D' {
			return file, diags
		}
		for _, d := range diags {
			src[d.Subject.Start.Byte] = letter
		}
	}
}

var bareQuotes = regexp.MustCompile(`\{\{-?\s*([a-zA-Z ]*[a-zA-Z]) +"`)

func lineOf(src []byte, number int) []byte {
	for line := range bytes.Lines(src) {
		if number--; number == 0 {
			return line
		}
	}
	return nil
}

func (r *report) fromBody(body *hclsyntax.Body) *node {
	object := &node{kind: objectNode, at: body.SrcRange}
	for _, attribute := range body.Attributes {
		name := string(attribute.NameRange.SliceBytes(r.sources[attribute.NameRange.Filename]))
		object.add(name, attribute.NameRange, r.fromExpression(attribute.Expr))
	}
	for _, block := range body.Blocks {
		for i, label := range block.Labels {
			block.Labels[i] = restoreTemplates.Replace(label)
		}
		object.add(block.Type, block.TypeRange, labelled(r.fromBody(block.Body), block.Labels, block.LabelRanges))
	}
	slices.SortFunc(object.fields, func(a, b field) int { return cmp.Compare(a.at.Start.Byte, b.at.Start.Byte) })
	return object
}

func (r *report) fromExpression(expr hclsyntax.Expression) *node {
	n := &node{at: expr.Range()}
	switch expr := expr.(type) {
	case *hclsyntax.TupleConsExpr:
		n.kind = listNode
		for _, item := range expr.Exprs {
			n.items = append(n.items, r.fromExpression(item))
		}
	case *hclsyntax.ObjectConsExpr:
		n.kind = objectNode
		for _, item := range expr.Items {
			n.add(r.keyName(item.KeyExpr), item.KeyExpr.Range(), r.fromExpression(item.ValueExpr))
		}
	case *hclsyntax.FunctionCallExpr:
		r.call(expr, n)
	default:
		if !isLiteral(expr) {
			r.errorf(n.at, "a value is a quoted string, a number, true, false, a list, a block, env(...) or file(...)")
			break
		}
		value, diags := expr.Value(nil)
		r.diagnostics(diags)
		n = scalarNode(value, n.at, r.sources[n.at.Filename])
		n.text = restoreTemplates.Replace(n.text)
	}
	return n
}

// keyName also takes an unquoted key with dots, which HCL 1 reads as text.
func (r *report) keyName(key hclsyntax.Expression) string {
	inner := key.(*hclsyntax.ObjectConsKeyExpr).Wrapped
	if _, quoted := inner.(*hclsyntax.TemplateExpr); quoted {
		return r.fromExpression(inner).text
	}
	return string(key.Range().SliceBytes(r.sources[key.Range().Filename]))
}

func scalarNode(value cty.Value, at hcl.Range, src []byte) *node {
	switch {
	case value.IsNull() || !value.IsKnown():
		return &node{at: at}
	case value.Type() == cty.String:
		return &node{kind: stringNode, at: at, text: value.AsString()}
	case value.Type() == cty.Bool:
		return &node{kind: boolNode, at: at, text: string(at.SliceBytes(src))}
	default:
		return &node{kind: numberNode, at: at, text: string(at.SliceBytes(src))}
	}
}

func (r *report) call(expr *hclsyntax.FunctionCallExpr, result *node) {
	if expr.Name != "env" && expr.Name != "file" {
		r.errorf(expr.NameRange, "there is no function %q, only env and file", expr.Name)
		return
	}
	var argument *node
	if len(expr.Args) == 1 {
		argument = r.fromExpression(expr.Args[0])
	}
	if argument == nil || argument.kind != stringNode {
		r.errorf(expr.NameRange, "%s takes one string", expr.Name)
		return
	}
	result.kind, result.call = stringNode, expr.Name+"("+argument.text+")"
	if expr.Name == "env" {
		var set bool
		if result.text, set = os.LookupEnv(argument.text); !set {
			r.warnf(expr.NameRange, "the environment variable %s is not set", argument.text)
		}
		return
	}
	content, err := ReadText(argument.text)
	if err != nil {
		r.errorf(expr.NameRange, "reading %s: %v", argument.text, err)
	}
	// The newline that an editor adds is no part of a token or password.
	if result.text = string(content); strings.Count(result.text, "\n") == 1 {
		result.text = strings.TrimSuffix(result.text, "\n")
	}
}
