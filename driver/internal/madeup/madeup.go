// Package madeup makes up values for `lockstep module test`: those that only a device knows, and
// the variables that the operator has not given.
package madeup

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// textPrefix begins each made-up text that needs no particular form.
const textPrefix = "mock-"

// Value returns a value of a type, for the attribute or variable of that name. Equal
// arguments give equal values. A list has one element, so that it can be indexed.
func Value(kind cty.Type, name, seed string) cty.Value {
	switch {
	case kind == cty.Number:
		return cty.NumberIntVal(1)
	case kind == cty.Bool:
		return cty.True
	case kind.IsListType():
		return cty.ListVal([]cty.Value{Value(kind.ElementType(), name, seed)})
	case kind.IsSetType():
		return cty.SetVal([]cty.Value{Value(kind.ElementType(), name, seed)})
	case kind.IsMapType():
		return cty.MapValEmpty(kind.ElementType())
	case kind.IsTupleType():
		var elements []cty.Value
		for _, element := range kind.TupleElementTypes() {
			elements = append(elements, Value(element, name, seed))
		}
		return cty.TupleVal(elements)
	case kind.IsObjectType():
		attributes := map[string]cty.Value{}
		for attribute, inner := range kind.AttributeTypes() {
			attributes[attribute] = Value(inner, attribute, seed+name)
		}
		return cty.ObjectVal(attributes)
	}
	return cty.StringVal(text(name, seed))
}

// text suits the name, so that the functions which modules commonly call on such a value work.
func text(name, seed string) string {
	sum, words := sha256.Sum256([]byte(seed+name)), strings.Split(name, "_")
	switch {
	case slices.Contains(words, "cidr") || slices.Contains(words, "cidrs"):
		return "198.18.0.0/16"
	case slices.Contains([]string{"ip", "ips", "address", "addresses", "addrs"}, words[len(words)-1]):
		return fmt.Sprintf("198.18.%d.%d", sum[0], sum[1])
	case slices.Contains(words, "json"):
		return fmt.Sprintf(`{"id":"%s%.4x"}`, textPrefix, sum)
	}
	return fmt.Sprintf("%s%.4x", textPrefix, sum)
}

// IsIn reports whether a text has a made-up one in it, of those that have no particular form.
func IsIn(text string) bool { return strings.Contains(text, textPrefix) }

// Hide makes unknown each string that has a made-up text in it, so that a provider's checks pass it over.
func Hide(value cty.Value) cty.Value {
	hidden, _ := cty.Transform(value, func(_ cty.Path, v cty.Value) (cty.Value, error) { // it fails only if this does
		if v.Type() == cty.String && v.IsKnown() && !v.IsNull() && IsIn(v.AsString()) {
			return cty.UnknownVal(cty.String), nil
		}
		return v, nil
	})
	return hidden
}
