package templates

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	tfjson "github.com/hashicorp/terraform-json"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// writeProviders returns the module's providers argument, which it needs only if it has several of one name.
func writeProviders(files map[string]*hclwrite.Body, in Input) string {
	count := map[string]int{}
	for _, p := range in.Providers {
		count[p.Name]++
	}
	var passed []string
	for _, p := range in.Providers {
		if count[p.Name] == 1 {
			p.Alias = "" // as in CTS, it is then the module's default
		}
		writeProvider(files, p, in.Schemas[p.Name], in.Sensitive)
		passed = append(passed, p.ID()+" = "+p.ID())
	}
	if len(count) == len(in.Providers) {
		return ""
	}
	return "{ " + strings.Join(passed, ", ") + " }"
}

// writeProvider writes a provider block that reads every argument from a
// variable of the provider's name, so that main.tf holds no secret of it.
func writeProvider(files map[string]*hclwrite.Body, p config.Provider, schema *tfjson.SchemaBlock, sensitive bool) {
	name, block := p.Name, newBlock(files[mainFile], "provider", p.Name)
	if p.Alias != "" {
		name += "--" + p.Alias
		setValue(block, "alias", cty.StringVal(p.Alias))
	}
	writeSecret(files, name, "any", writeArguments(block, "var."+name, p.Args, schema), sensitive)
}

// writeSecret declares and fills a variable, which it marks as sensitive if the engine knows that.
func writeSecret(files map[string]*hclwrite.Body, name, constraint string, value cty.Value, sensitive bool) {
	variable := newBlock(files[variablesFile], "variable", name)
	setCode(variable, "type", constraint)
	if sensitive {
		setValue(variable, "sensitive", cty.True)
	}
	setValue(files[providerValuesFile], name, value)
}

// writeArguments fills body with references into the value at path, and
// returns that value in the shape that the references expect.
func writeArguments(body *hclwrite.Body, path string, args map[string]cty.Value, schema *tfjson.SchemaBlock) cty.Value {
	if schema == nil {
		schema = &tfjson.SchemaBlock{}
	}
	shaped := map[string]cty.Value{}
	var blocks []string
	for _, name := range slices.Sorted(maps.Keys(args)) {
		switch {
		case !hclsyntax.ValidIdentifier(name):
			// No provider has such an argument, and as a name it would be code.
			shaped[name] = args[name]
			setCode(body, "invalid_argument_name", hcltext.Quote(name))
		case schema.NestedBlocks[name] != nil:
			blocks = append(blocks, name)
		default:
			shaped[name] = shape(args[name], attributeType(schema.Attributes[name]))
			setCode(body, name, path+"."+name)
		}
	}

	for _, name := range blocks {
		nested := schema.NestedBlocks[name]
		var items []cty.Value
		write := func(item cty.Value, labels ...string) {
			if isObject(item) {
				at := fmt.Sprintf("%s.%s[%d]", path, name, len(items))
				items = append(items, writeArguments(newBlock(body, name, labels...), at, item.AsValueMap(), nested.Block))
			} else {
				setCode(body, name, "null") // Terraform then says that a block is wanted
			}
		}
		for _, item := range list(args[name]) {
			if nested.NestingMode != tfjson.SchemaNestingModeMap || !isObject(item) {
				write(item)
				continue
			}
			for label, labelled := range item.Elements() {
				write(single(labelled), label.AsString())
			}
		}
		shaped[name] = cty.TupleVal(items)
	}
	return cty.ObjectVal(shaped)
}

func attributeType(attribute *tfjson.SchemaAttribute) cty.Type {
	switch {
	case attribute == nil:
		return cty.DynamicPseudoType
	case attribute.AttributeNestedType == nil:
		return attribute.AttributeType
	}
	fields := map[string]cty.Type{}
	for name, field := range attribute.AttributeNestedType.Attributes {
		fields[name] = attributeType(field)
	}
	switch object := cty.Object(fields); attribute.AttributeNestedType.NestingMode {
	case tfjson.SchemaNestingModeList, tfjson.SchemaNestingModeSet:
		return cty.List(object)
	case tfjson.SchemaNestingModeMap:
		return cty.Map(object)
	default:
		return object
	}
}

// shape adds or removes the lists that loosely typed configs leave in doubt.
// Terraform does every other conversion, and reports what does not fit.
func shape(value cty.Value, want cty.Type) cty.Value {
	switch {
	case value.IsNull() || want == cty.NilType || want == cty.DynamicPseudoType || want.IsTupleType():
		return value
	case want.IsListType() || want.IsSetType():
		items := list(value)
		for i, item := range items {
			items[i] = shape(item, want.ElementType())
		}
		return cty.TupleVal(items)
	}
	if value = single(value); !isObject(value) || want.IsPrimitiveType() {
		return value
	}
	fields := value.AsValueMap()
	for name, field := range fields {
		if want.IsMapType() {
			fields[name] = shape(field, want.ElementType())
		} else if want.HasAttribute(name) {
			fields[name] = shape(field, want.AttributeType(name))
		}
	}
	return cty.ObjectVal(fields)
}

func isObject(value cty.Value) bool { return !value.IsNull() && value.Type().IsObjectType() }

func list(value cty.Value) []cty.Value {
	switch {
	case value.IsNull():
		return nil
	case value.Type().IsTupleType():
		return value.AsValueSlice()
	}
	return []cty.Value{value}
}

// single unwraps a list of one, and merges a list of objects.
func single(value cty.Value) cty.Value {
	items := list(value)
	if len(items) == 1 {
		return items[0]
	}
	merged := map[string]cty.Value{}
	for _, item := range items {
		if !isObject(item) {
			return value
		}
		maps.Copy(merged, item.AsValueMap())
	}
	return cty.ObjectVal(merged)
}

// RefreshProviders takes a root module that was rendered earlier, and returns the one file
// that changes if its providers get the arguments of in. All else stays as it was.
// fits is false if the module has other provider blocks than in would have.
func RefreshProviders(in Input, read func(name string) ([]byte, error)) (name string, content []byte, fits bool) {
	fresh := map[string]*hclwrite.Body{}
	for _, name := range []string{mainFile, variablesFile, providerValuesFile} {
		fresh[name] = hclwrite.NewEmptyFile().Body()
	}
	writeProviders(fresh, in)

	main, _ := read(mainFile) // a missing one has no block
	for _, block := range fresh[mainFile].Blocks() {
		if !bytes.Contains(main, hclwrite.Format(block.BuildTokens(nil).Bytes())) {
			return "", nil, false
		}
	}
	old, err := read(providerValuesFile)
	values, problems := hclwrite.ParseConfig(old, providerValuesFile, hcl.InitialPos)
	if err != nil || problems.HasErrors() {
		return "", nil, false
	}
	for variable, attribute := range fresh[providerValuesFile].Attributes() {
		values.Body().SetAttributeRaw(variable, attribute.Expr().BuildTokens(nil))
	}
	return providerValuesFile, values.Bytes(), true
}
