package templates

import (
	"bytes"
	"encoding/json"
	"errors"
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
	if output.Unknown != nil {
		return decodePartly(output.Value, output.Unknown)
	}
	kind := output.Type
	if kind == cty.NilType {
		if kind, err = ctyjson.ImpliedType(output.Value); err != nil {
			return cty.NilVal, err
		}
	}
	return ctyjson.Unmarshal(output.Value, kind)
}

// decodePartly takes a planned value, which leaves out what is unknown, and the marks that say where that is.
func decodePartly(value, unknown json.RawMessage) (_ cty.Value, err error) {
	switch {
	case string(unknown) == "true":
		return cty.DynamicVal, nil
	case bytes.HasPrefix(unknown, []byte("{")):
		var values, marks map[string]json.RawMessage
		err = errors.Join(json.Unmarshal(value, &values), json.Unmarshal(unknown, &marks))
		parts := map[string]cty.Value{}
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(values)), maps.Keys(marks)) {
			if err == nil {
				parts[key], err = decodePartly(values[key], marks[key])
			}
		}
		if err != nil {
			return cty.NilVal, err
		}
		return cty.ObjectVal(parts), nil
	case bytes.HasPrefix(unknown, []byte("[")):
		var values, marks []json.RawMessage
		if err := errors.Join(json.Unmarshal(value, &values), json.Unmarshal(unknown, &marks)); err != nil {
			return cty.NilVal, err
		}
		parts := make([]cty.Value, min(len(values), len(marks)))
		for i := range parts {
			if parts[i], err = decodePartly(values[i], marks[i]); err != nil {
				return cty.NilVal, err
			}
		}
		return cty.TupleVal(parts), nil
	}
	return decodeOutput(state.OutputValue{Value: value})
}

// unknownValue has no known value or type in a plan. No variable can carry such a one.
const unknownValue = "jsondecode(timestamp())"

// typedValues is a root variable that carries values with their types. A literal
// alone can't: it makes a tuple of every list and set, and an object of every map.
type typedValues struct {
	variable string
	values   []cty.Value
	types    []string
}

// add returns an expression for a value. No part of the value is in it.
func (t *typedValues) add(value cty.Value) string {
	if !value.IsKnown() {
		return unknownValue
	}
	kind := value.Type()
	constraint, writable := constraintFor(kind)
	if writable && value.IsWhollyKnown() || value.IsNull() || value.LengthInt() == 0 {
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
