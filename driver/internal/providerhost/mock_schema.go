package providerhost

import (
	"slices"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
	"google.golang.org/protobuf/encoding/protowire"
)

// block is what a mock needs of a type's schema.
type block struct {
	kind      cty.Type
	computed  []string // attributes at its top
	writeOnly []string // attributes at any depth, as ".outer.inner"
}

// findBlock reads the schema of a type from one of the maps in a provider's answer.
func findBlock(answer []byte, among protowire.Number, typeName string) block {
	var b block
	for _, entry := range fieldsOf(answer, among) {
		if string(fieldOf(entry.bytes, fieldMapKey).bytes) == typeName {
			b.kind = b.readObject(fieldOf(fieldOf(entry.bytes, fieldMapValue).bytes, fieldSchemaBlock).bytes, fieldBlockAttribute, "")
		}
	}
	return b
}

// readObject returns the type of a block or of an attribute's object, whose attributes are in the given field.
func (b *block) readObject(message []byte, attributes protowire.Number, path string) cty.Type {
	types := map[string]cty.Type{}
	all, _ := parseFields(message)
	for _, f := range all {
		name := string(fieldOf(f.bytes, fieldName).bytes)
		switch {
		case f.number == attributes:
			types[name] = b.readAttribute(f.bytes, path+"."+name)
			if path == "" && fieldOf(f.bytes, fieldComputed).integer != 0 {
				b.computed = append(b.computed, name)
			}
		case f.number == fieldBlockNested && attributes == fieldBlockAttribute:
			kind := nested(b.readObject(fieldOf(f.bytes, fieldNestedBlock).bytes, fieldBlockAttribute, path+"."+name), f.bytes)
			if (kind.IsListType() || kind.IsMapType()) && kind.HasDynamicTypes() {
				kind = cty.DynamicPseudoType // its elements may differ in type
			}
			types[name] = kind
		}
	}
	return cty.Object(types)
}

func (b *block) readAttribute(attribute []byte, path string) cty.Type {
	if fieldOf(attribute, fieldWriteOnly5).integer != 0 || fieldOf(attribute, fieldWriteOnly6).integer != 0 {
		b.writeOnly = append(b.writeOnly, path)
	}
	if kind, err := ctyjson.UnmarshalType(fieldOf(attribute, fieldType).bytes); err == nil {
		return kind
	}
	object := fieldOf(attribute, fieldObject).bytes
	return nested(b.readObject(object, fieldObjectAttribute, path), object)
}

// nested returns the collection of an element that a message's nesting asks for.
func nested(element cty.Type, message []byte) cty.Type {
	switch fieldOf(message, fieldNesting).integer {
	case nestingList:
		return cty.List(element)
	case nestingSet:
		return cty.Set(element)
	case nestingMap:
		return cty.Map(element)
	}
	return element
}

// withoutWriteOnly makes null the arguments that no plan or state may hold.
func (b block) withoutWriteOnly(config cty.Value) cty.Value {
	kept, _ := cty.Transform(config, func(path cty.Path, v cty.Value) (cty.Value, error) { // it fails only if this does
		names := ""
		for _, step := range path {
			if attribute, is := step.(cty.GetAttrStep); is {
				names += "." + attribute.Name
			}
		}
		if slices.Contains(b.writeOnly, names) {
			return cty.NullVal(v.Type()), nil
		}
		return v, nil
	})
	return kept
}

// withOptionalSettings lets a provider go without the settings that a task would give it.
func withOptionalSettings(answer []byte) []byte {
	return rewrite(answer, fieldSettings, func(schema []byte) []byte {
		return rewrite(schema, fieldSchemaBlock, func(settings []byte) []byte {
			// Of two values for a field, the later counts.
			settings = rewrite(settings, fieldBlockAttribute, func(attribute []byte) []byte {
				if fieldOf(attribute, fieldRequired).integer == 0 {
					return attribute
				}
				return appendInteger(appendInteger(attribute, fieldRequired, 0), fieldOptional, 1)
			})
			return rewrite(settings, fieldBlockNested, func(nested []byte) []byte { return appendInteger(nested, fieldMinItems, 0) })
		})
	})
}
