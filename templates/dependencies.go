package templates

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
	"github.com/lockstep-sync/lockstep/state"
)

// writeDependencies passes the sensitive outputs in a variable of their own, so that the rest can be used in a for_each.
func writeDependencies(files map[string]*hclwrite.Body, module *hclwrite.Body, in Input) error {
	if in.Dependencies == nil {
		return nil
	}
	plain, secret := &typedValues{variable: "dependencies--plain"}, &typedValues{variable: "dependencies--secret"}
	var argument strings.Builder
	for _, task := range slices.Sorted(maps.Keys(in.Dependencies)) {
		fmt.Fprintf(&argument, "    %s = {\n", hcltext.Quote(task))
		for _, name := range slices.Sorted(maps.Keys(in.Dependencies[task])) {
			output, values := in.Dependencies[task][name], plain
			value, err := decodeOutput(output)
			if err != nil {
				return fmt.Errorf("the output %q of task %q: %w", name, task, err)
			}
			if output.Sensitive {
				values = secret
			}
			fmt.Fprintf(&argument, "      %s = %s\n", hcltext.Quote(name), values.add(value))
		}
		argument.WriteString("    }\n")
	}
	plain.write(files, false)
	secret.write(files, in.Sensitive)
	setCode(module, "dependencies", "{\n"+argument.String()+"  }")
	return nil
}

func decodeOutput(output state.OutputValue) (_ cty.Value, err error) {
	kind := output.Type
	if kind == cty.NilType {
		if kind, err = ctyjson.ImpliedType(output.Value); err != nil {
			return cty.NilVal, err
		}
	}
	return ctyjson.Unmarshal(output.Value, kind)
}

// typedValues is a root variable that carries values with their types. A literal
// alone can't: it makes a tuple of every list and set, and an object of every map.
type typedValues struct {
	variable string
	values   []cty.Value
	types    []string
}

// add returns an expression for a value. No part of the value is in it.
func (t *typedValues) add(value cty.Value) string {
	kind := value.Type()
	constraint, writable := constraintFor(kind)
	if writable || value.IsNull() || value.LengthInt() == 0 {
		t.values, t.types = append(t.values, value), append(t.types, constraint)
		return fmt.Sprintf("var.%s[%d]", t.variable, len(t.values)-1)
	}

	// So the value is put together again from its parts.
	keyed := kind.IsObjectType() || kind.IsMapType()
	var parts []string
	for key, element := range value.Elements() {
		if keyed {
			parts = append(parts, "("+t.add(key)+") = "+t.add(element))
		} else {
			parts = append(parts, t.add(element))
		}
	}
	list := strings.Join(parts, ", ")
	switch {
	case kind.IsObjectType():
		return "{ " + list + " }"
	case kind.IsMapType():
		return "tomap({ " + list + " })"
	case kind.IsListType():
		return "tolist([" + list + "])"
	case kind.IsSetType():
		return "toset([" + list + "])"
	}
	return "[" + list + "]"
}

// constraintFor returns the type constraint that gives a literal some type. There is none
// for a collection in or of an object with a key that is no identifier, as an instance's is.
func constraintFor(kind cty.Type) (constraint string, writable bool) {
	if !kind.IsPrimitiveType() && !hasCollection(kind) {
		return "any", true
	}
	constraint = typeexpr.TypeString(kind)
	expression, problems := hclsyntax.ParseExpression([]byte(constraint), "", hcl.InitialPos)
	if !problems.HasErrors() {
		_, problems = typeexpr.TypeConstraint(expression)
	}
	if problems.HasErrors() {
		return "any", false
	}
	return constraint, true
}

func hasCollection(kind cty.Type) bool {
	switch {
	case kind.IsObjectType():
		return slices.ContainsFunc(slices.Collect(maps.Values(kind.AttributeTypes())), hasCollection)
	case kind.IsTupleType():
		return slices.ContainsFunc(kind.TupleElementTypes(), hasCollection)
	}
	return kind.IsCollectionType()
}

func (t *typedValues) write(files map[string]*hclwrite.Body, sensitive bool) {
	writeSecret(files, t.variable, "tuple(["+strings.Join(t.types, ", ")+"])", cty.TupleVal(t.values), sensitive)
}
