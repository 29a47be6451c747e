package providerhost

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// schemaLayout describes the answer of a method that returns schemas.
type schemaLayout struct {
	method      string
	diagnostics protowire.Number
	byType      []protowire.Number // the maps whose keys are type names
}

var (
	// Resources, data sources, ephemeral resources, list resources and actions.
	// Functions are few, and all stay.
	providerSchema  = schemaLayout{method: methodSchema, diagnostics: 4, byType: []protowire.Number{2, 3, 8, 9, 11}}
	identitySchemas = schemaLayout{method: methodIdentities, diagnostics: 2, byType: []protowire.Number{1}}
)

// cut leaves out the types that are not in use. With nil, any may be.
func (l schemaLayout) cut(answer []byte, inUse words) []byte {
	all, err := parseFields(answer)
	if err != nil || inUse == nil {
		return answer
	}
	return slices.DeleteFunc(all, func(f field) bool {
		return slices.Contains(l.byType, f.number) && !inUse.mayName(string(fieldOf(f.bytes, fieldMapKey).bytes))
	}).encode()
}

// loadSchema returns a kept answer. Many environments share one, so the key
// leads to a digest, and the digest to the answer.
func (c *cache) loadSchema(p *providerProcess, l schemaLayout) ([]byte, bool) {
	name, ok := c.get(p.answerKey(l.method))
	if !ok {
		return nil, false
	}
	return c.get(string(name))
}

// storeSchema keeps an answer, unless it has a warning or an error.
func (c *cache) storeSchema(p *providerProcess, l schemaLayout, answer []byte) {
	all, err := parseFields(answer)
	if err != nil || slices.ContainsFunc(all, func(f field) bool { return f.number == l.diagnostics }) {
		return
	}
	// A provider sends its maps in a new order each time.
	slices.SortStableFunc(all, func(a, b field) int {
		return cmp.Or(cmp.Compare(a.number, b.number), bytes.Compare(a.bytes, b.bytes))
	})
	answer = all.encode()
	name := fmt.Sprintf("%x", sha256.Sum256(answer))
	if _, ok := c.get(name); !ok {
		c.put(name, answer)
	}
	if kept, _ := c.get(p.answerKey(l.method)); string(kept) != name {
		c.put(p.answerKey(l.method), []byte(name))
	}
}

// prime makes a new process ready for any call. Unless a provider says that it
// needs none, Terraform begins with a call for the schema, and some set
// themselves up in that.
func (c *cache) prime(ctx context.Context, p *providerProcess) error {
	kept, ok := c.loadSchema(p, providerSchema)
	if ok && fieldOf(fieldOf(kept, fieldSchemaCapabilities).bytes, fieldSchemaIsOptional).integer != 0 {
		return nil
	}
	answer, err := p.invoke(ctx, schemaPath(p.protocol), nil)
	if err != nil {
		return fmt.Errorf("reading its schema: %w", err)
	}
	c.storeSchema(p, providerSchema, answer)
	return nil
}

// Schema is what a state needs of a resource type's schema.
type Schema struct {
	Version   uint64
	Sensitive []string // attributes at its top
}

// schemasIn reads the schemas of a provider's resources, by type.
func schemasIn(answer []byte) map[string]Schema {
	schemas := map[string]Schema{}
	for _, entry := range fieldsOf(answer, fieldResources) {
		value := fieldOf(entry.bytes, fieldMapValue).bytes
		schema := Schema{Version: fieldOf(value, fieldSchemaVersion).integer}
		for _, attribute := range fieldsOf(fieldOf(value, fieldSchemaBlock).bytes, fieldBlockAttribute) {
			if fieldOf(attribute.bytes, fieldSensitive).integer != 0 {
				schema.Sensitive = append(schema.Sensitive, string(fieldOf(attribute.bytes, fieldName).bytes))
			}
		}
		schemas[string(fieldOf(entry.bytes, fieldMapKey).bytes)] = schema
	}
	return schemas
}
