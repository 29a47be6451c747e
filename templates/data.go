package templates

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Terraform takes quadratic time to convert a map of objects to its declared
// type. So a large one is passed in many variables, and merged in the root module.
const (
	maxWhole = 256
	partSize = 64
)

var variableTypes = map[string]string{
	"catalog_services": "map(list(string))",
	"consul_kv":        "map(string)",
	"nodes":            "any",
	"intentions":       "any",
	"services": `map(object({
    id        = string
    name      = string
    kind      = string
    address   = string
    port      = number
    meta      = map(string)
    tags      = list(string)
    namespace = string
    status    = string

    node                  = string
    node_id               = string
    node_address          = string
    node_datacenter       = string
    node_tagged_addresses = map(string)
    node_meta             = map(string)

    cts_user_defined_meta = map(string)
  }))`,
}

// VariableBlock is the declaration that a module needs to receive a variable.
func VariableBlock(name string) string {
	kind, known := variableTypes[name]
	if !known {
		kind = "any"
	}
	return fmt.Sprintf("variable %q {\n  type = %s\n}\n", name, kind)
}

// writeData declares, fills and passes Consul's variables. It returns the file
// of parts, if the services need one.
func writeData(files map[string]*hclwrite.Body, module *hclwrite.Body, s snapshot.Snapshot, declared Module) (parts []byte, err error) {
	data, types := map[string]any{}, maps.Clone(variableTypes)
	s.Services = withWeights(s.Services, declared.TakesWeights())
	if declared.TakesWeights() {
		types["services"] = strings.Replace(types["services"], "}))", "  weights = object({ passing = number, warning = number })\n  }))", 1)
	}
	if len(s.Services) <= maxWhole {
		data["services"] = s.Services
	} else {
		var references []string
		values := map[string]map[string]snapshot.Instance{}
		for i, part := range split(s.Services) {
			name := fmt.Sprint("services_parts_", i)
			setCode(newBlock(files[variablesFile], "variable", name), "type", types["services"])
			values[name], references = part, append(references, "var."+name)
		}
		setCode(module, "services", "merge("+strings.Join(references, ", ")+")")
		if parts, err = json.Marshal(values); err != nil {
			return nil, err
		}
	}
	if s.Catalog != nil {
		data["catalog_services"] = s.Catalog
	}
	if s.KV != nil {
		data["consul_kv"] = s.KV
	}
	if s.Nodes != nil && declared.Has("nodes") {
		data["nodes"] = s.Nodes
	}
	if s.Intentions != nil && declared.Has("intentions") {
		data["intentions"] = s.Intentions
	}

	for _, name := range slices.Sorted(maps.Keys(data)) {
		value, err := toValue(data[name])
		if err != nil {
			return nil, fmt.Errorf("rendering %s: %w", name, err)
		}
		setCode(newBlock(files[variablesFile], "variable", name), "type", types[name])
		setValue(files[dataFile], name, value)
		setCode(module, name, "var."+name)
	}
	return parts, nil
}

// withWeights gives every instance its weights, or none.
func withWeights(services map[string]snapshot.Instance, wanted bool) map[string]snapshot.Instance {
	result := make(map[string]snapshot.Instance, len(services))
	for key, instance := range services {
		if instance.Weights = cmp.Or(instance.Weights, snapshot.DefaultWeights); !wanted {
			instance.Weights = snapshot.Weights{}
		}
		result[key] = instance
	}
	return result
}

func split(services map[string]snapshot.Instance) []map[string]snapshot.Instance {
	var parts []map[string]snapshot.Instance
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(services)), partSize) {
		part := make(map[string]snapshot.Instance, len(keys))
		for _, key := range keys {
			part[key] = services[key]
		}
		parts = append(parts, part)
	}
	return parts
}

// toValue goes by way of JSON, so that both forms of the services variable
// take their attributes from the same tags.
func toValue(data any) (cty.Value, error) {
	encoded, err := json.Marshal(data)
	if err != nil {
		return cty.NilVal, err
	}
	var decoded any
	if err := json.Unmarshal(encoded, &decoded); err != nil || decoded == nil {
		return cty.EmptyObjectVal, err
	}
	return fromJSON(decoded), nil
}

// fromJSON is several times as quick as cty's own decoder, and every change waits for it.
func fromJSON(decoded any) cty.Value {
	switch v := decoded.(type) {
	case string:
		return cty.StringVal(v)
	case float64:
		return cty.NumberFloatVal(v)
	case bool:
		return cty.BoolVal(v)
	case []any:
		items := make([]cty.Value, len(v))
		for i, item := range v {
			items[i] = fromJSON(item)
		}
		return cty.TupleVal(items)
	case map[string]any:
		attributes := make(map[string]cty.Value, len(v))
		for name, attribute := range v {
			attributes[name] = fromJSON(attribute)
		}
		return cty.ObjectVal(attributes)
	}
	return cty.NullVal(cty.DynamicPseudoType)
}
