package recovery

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
)

// This file works out the ID that a planned object would have.

// maxSiblings is how many objects of a type are asked how its IDs are made.
const maxSiblings = 20

// idByRule fills in an adopt rule. The ID is empty while an attribute in it is not known.
func idByRule(rule string, planned Change) (string, error) {
	template, diagnostics := hclsyntax.ParseTemplate([]byte(rule), "id", hcl.InitialPos)
	if diagnostics.HasErrors() {
		return "", diagnostics
	}
	variables := map[string]cty.Value{}
	for _, reference := range template.Variables() {
		name := reference.RootName()
		value, set := planned.After[name]
		if value == nil {
			if !set && !planned.isUnknown(name) {
				return "", fmt.Errorf("it has no attribute %q", name)
			}
			return "", nil
		}
		text, _ := json.Marshal(value) // it came from JSON
		var decoded ctyjson.SimpleJSONValue
		if err := decoded.UnmarshalJSON(text); err != nil {
			return "", err
		}
		variables[name] = decoded.Value
	}
	value, diagnostics := template.Value(&hcl.EvalContext{Variables: variables})
	if diagnostics.HasErrors() {
		return "", diagnostics
	}
	value, err := convert.Convert(value, cty.String)
	if err != nil || value.IsNull() {
		return "", err
	}
	return value.AsString(), nil
}

// IDByRule returns the ID that an adopt rule gives an object which exists, or "".
func IDByRule(rule string, attributes map[string]any) string {
	id, _ := idByRule(rule, Change{After: attributes})
	return id
}

// pattern is how an ID follows from attributes.
type pattern []part

// part is an attribute's value, or else some text.
type part struct{ attribute, text string }

func (p pattern) fill(attributes map[string]any) string {
	var id strings.Builder
	for _, part := range p {
		value, _ := object.Text(attributes[part.attribute])
		id.WriteString(part.text + value)
	}
	return id.String()
}

// idBySiblings returns an ID that is made as those of the type's other objects are.
func idBySiblings(planned Change, current statefile.State) string {
	var siblings []map[string]any
	ids := map[string]bool{}
	for _, address := range slices.Sorted(maps.Keys(current.Objects)) {
		if o := current.Objects[address]; o.Type() == planned.Type && len(siblings) < maxSiblings {
			siblings, ids[o.ID()] = append(siblings, object.Attributes(o.Attributes)), true
		}
	}
	for _, sibling := range siblings {
		p := patternOf(sibling, planned.After)
		fitsAll := !slices.ContainsFunc(siblings, func(other map[string]any) bool { return p.fill(other) != idOf(other) })
		hasAttribute := slices.ContainsFunc(p, func(part part) bool { return part.attribute != "" })
		// Words in one ID may have been made by the device. In two different ones, they are a fixed part.
		hasWords := slices.ContainsFunc(p, func(part part) bool { return strings.ContainsFunc(part.text, isLetterOrDigit) })
		if fitsAll && hasAttribute && (!hasWords || len(ids) > 1) {
			return p.fill(planned.After)
		}
	}
	return ""
}

// patternOf finds in an object's ID the values of those attributes that are known for the planned one.
func patternOf(sibling, planned map[string]any) (p pattern) {
	values := map[string]string{}
	for name := range planned {
		theirs, _ := object.Text(sibling[name])
		if ours, _ := object.Text(planned[name]); name != "id" && theirs != "" && ours != "" {
			values[name] = theirs
		}
	}
	// The longest value is tried first. Of equal ones, the name is the likeliest.
	names := slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(values[b]), len(values[a])), cmp.Compare(nameRank(a), nameRank(b)), cmp.Compare(a, b))
	})
	for rest := idOf(sibling); rest != ""; {
		if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(rest, values[name]) }); i >= 0 {
			p, rest = append(p, part{attribute: names[i]}), rest[len(values[names[i]]):]
		} else {
			p, rest = append(p, part{text: rest[:1]}), rest[1:]
		}
	}
	return p
}

func nameRank(attribute string) int {
	if attribute == "name" {
		return 0
	}
	return 1
}

func idOf(attributes map[string]any) string {
	id, _ := object.Text(attributes["id"])
	return id
}

func nameOf(attributes map[string]any) string {
	name, _ := object.Text(attributes["name"])
	return name
}

func isLetterOrDigit(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
