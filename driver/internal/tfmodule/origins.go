package tfmodule

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Origin is what an argument is computed from, as far as that can make it sensitive. It errs on the side
// of too much: all that goes into a local or a variable counts for each part of it. It is a stored format.
type Origin struct {
	Marked     bool     `json:"marked,omitempty"`     // by sensitive(), or by a sensitive variable or output
	Blocks     []string `json:"blocks,omitempty"`     // the resources and data sources that it reads
	Attributes []string `json:"attributes,omitempty"` // the names that it looks up, perhaps in those
}

// In a graph of values, these are nodes too, besides the addresses.
const (
	markedNode    = "sensitive()"
	attributeLead = "."
)

// Origins returns the origins of each managed resource's arguments and nested blocks, by its address with no keys.
// It leaves out the arguments that can't be sensitive.
func (t Tree) Origins() map[string]map[string]Origin {
	values, blocks := graph{}, t.Blocks("resource", "data")
	for key, module := range t.Modules {
		values.addValues(prefixOf(key), module)
	}
	origins := map[string]map[string]Origin{}
	for key, module := range t.Modules {
		for _, block := range module.Blocks("resource", "type", "name") {
			address := prefixOf(key) + strings.Join(block.Labels, ".")
			for name, used := range arguments(prefixOf(key), block.Body) {
				node := address + " " + name
				values[node] = append(values[node], used...) // a file may override another
				if origin := originOf(values.reachedFrom(node), blocks); origin.Marked || len(origin.Blocks) > 0 {
					if origins[address] == nil {
						origins[address] = map[string]Origin{}
					}
					origins[address][name] = origin
				}
			}
		}
	}
	return origins
}

func originOf(reached []string, blocks map[string]hcl.Blocks) (origin Origin) {
	if slices.Contains(reached, markedNode) {
		return Origin{Marked: true}
	}
	for _, node := range reached {
		if blocks[node] != nil {
			origin.Blocks = append(origin.Blocks, node)
		} else if name, isAttribute := strings.CutPrefix(node, attributeLead); isAttribute {
			origin.Attributes = append(origin.Attributes, name)
		}
	}
	return origin
}

// addValues adds what hands a value on unchanged: variables, locals and outputs.
func (g graph) addValues(prefix string, m Module) {
	add := func(node string, used ...string) { g[node] = append(g[node], used...) }
	for kind, lead := range map[string]string{"variable": "var.", "output": "output."} {
		for _, block := range m.Blocks(kind, "name") {
			if flag := Attribute(block, "sensitive"); flag != nil {
				if value, _ := flag.Value(nil); value.RawEquals(cty.True) {
					add(prefix+lead+block.Labels[0], markedNode)
				}
			}
		}
	}
	for _, block := range m.Blocks("output", "name") {
		output := prefix + "output." + block.Labels[0]
		add(output, arguments(prefix, block.Body)["value"]...)
		add(strings.TrimSuffix(prefix, "."), output)
	}
	for _, block := range m.Blocks("locals") {
		for name, used := range arguments(prefix, block.Body) {
			add(prefix+"local."+name, used...)
		}
	}
	for _, block := range m.Blocks("module", "name") {
		for name, used := range arguments(prefix, block.Body) {
			add(prefix+"module."+block.Labels[0]+".var."+name, used...)
		}
	}
}

// arguments returns what each of a body's arguments and kinds of nested block uses.
func arguments(prefix string, body hcl.Body) map[string][]string {
	used := map[string][]string{}
	attributes, _ := body.JustAttributes() // in JSON, that takes in the blocks
	for name, attribute := range attributes {
		used[name] = append(references(prefix, attribute), stepsIn(attribute.Expr)...)
	}
	if native, is := body.(*hclsyntax.Body); is {
		for _, block := range native.Blocks {
			name := block.Type
			if name == "dynamic" && len(block.Labels) > 0 {
				name = block.Labels[0]
			}
			for _, inner := range arguments(prefix, block.Body) {
				used[name] = append(used[name], inner...)
			}
		}
	}
	for name := range used {
		if slices.Contains(used[name], prefix+"each.value") {
			used[name] = slices.Concat(used[name], used["for_each"])
		}
	}
	return used
}

// stepsIn returns a node for each attribute that an expression looks up, and for each call of sensitive().
func stepsIn(expression hcl.Expression) (nodes []string) {
	native, isNative := expression.(hclsyntax.Expression)
	if !isNative {
		return stepsInJSON(expression)
	}
	_ = hclsyntax.VisitAll(native, func(node hclsyntax.Node) hcl.Diagnostics {
		var names []string
		switch node := node.(type) {
		case *hclsyntax.FunctionCallExpr:
			if strings.TrimPrefix(node.Name, "core::") == "sensitive" {
				nodes = append(nodes, markedNode)
			}
		case *hclsyntax.ScopeTraversalExpr:
			names = namesOf(node.Traversal)
			if slices.Contains([]string{"var", "local", "each", "count"}, names[0]) { // whose next name is no attribute
				names = names[1:]
			}
			names = names[min(1, len(names)):]
		case *hclsyntax.RelativeTraversalExpr:
			names = namesOf(node.Traversal)
		}
		for _, name := range names {
			nodes = append(nodes, attributeLead+name)
		}
		return nil
	})
	return nodes
}

func stepsInJSON(expression hcl.Expression) (nodes []string) {
	literal, _ := expression.Value(nil) // which leaves its templates as text
	for _, value := range cty.DeepValues(literal) {
		if value.Type() != cty.String || !value.IsKnown() || value.IsNull() {
			continue
		}
		if template, problems := hclsyntax.ParseTemplate([]byte(value.AsString()), "", hcl.InitialPos); !problems.HasErrors() {
			nodes = append(nodes, stepsIn(template)...)
		}
	}
	return nodes
}
