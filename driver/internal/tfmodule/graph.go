package tfmodule

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// graph has what each thing in a configuration refers to, by address. A module's own address stands for
// all that is in it, and its prefix for what all of that waits for: its call's count and depends_on.
type graph map[string][]string

func (t Tree) graph() graph {
	g := graph{}
	for key, module := range t.Modules {
		g.addModule(prefixOf(key), module)
	}
	return g
}

func (g graph) addModule(prefix string, m Module) {
	add := func(name string, references []string) {
		g[prefix+name] = slices.Concat(g[prefix+name], references, []string{prefix})
		whole := strings.TrimSuffix(prefix, ".")
		if prefix != "" {
			g[whole] = append(g[whole], prefix+name)
		}
	}
	for kind, lead := range addressLeads {
		for _, block := range m.Blocks(kind, "type", "name") {
			add(lead+strings.Join(block.Labels, "."), referencesInBody(prefix, block.Body))
		}
	}
	for _, block := range m.Blocks("output", "name") {
		add("output."+block.Labels[0], referencesInBody(prefix, block.Body))
	}
	for _, block := range m.Blocks("locals") {
		values, _ := block.Body.JustAttributes()
		for name, value := range values {
			add("local."+name, references(prefix, value))
		}
	}
	for _, block := range m.Blocks("module", "name") {
		call := "module." + block.Labels[0]
		add(call, nil)
		g[prefix+call+"."] = append(g[prefix+call+"."], prefix)
		arguments, _ := block.Body.JustAttributes()
		for name, argument := range arguments {
			target := prefix + call + "."
			if name != "count" && name != "for_each" && name != "depends_on" {
				target += "var." + name
			}
			g[target] = append(g[target], references(prefix, argument)...)
		}
	}
}

func (g graph) reachedFrom(address string) []string {
	reached := map[string]bool{}
	for next := slices.Clone(g[address]); len(next) > 0; next = next[1:] {
		if !reached[next[0]] {
			reached[next[0]], next = true, append(next, g[next[0]]...)
		}
	}
	return slices.Sorted(maps.Keys(reached))
}

// reachedBy returns some addresses, with all that they reach.
func (g graph) reachedBy(addresses []string) []string {
	reached := slices.Clone(addresses)
	for _, address := range addresses {
		reached = append(reached, g.reachedFrom(address)...)
	}
	return reached
}

func (g graph) isDataSource(address string) bool {
	names := strings.Split(address, ".")
	return g[address] != nil && len(names)%2 == 1 && len(names) >= 3 && names[len(names)-3] == "data"
}

func referencesInBody(prefix string, body hcl.Body) (found []string) {
	attributes, _ := body.JustAttributes() // in JSON, that takes in the blocks
	for _, attribute := range attributes {
		found = append(found, references(prefix, attribute)...)
	}
	if native, is := body.(*hclsyntax.Body); is {
		for _, block := range native.Blocks {
			found = append(found, referencesInBody(prefix, block.Body)...)
		}
	}
	return found
}

func references(prefix string, attribute *hcl.Attribute) (found []string) {
	traversals := attribute.Expr.Variables()
	if attribute.Name == "depends_on" { // which in JSON is bare strings
		items, _ := hcl.ExprList(attribute.Expr)
		for _, item := range items {
			steps, _ := hcl.AbsTraversalForExpr(item)
			traversals = append(traversals, steps)
		}
	}
	if callsClock(attribute.Expr) {
		found = append(found, clock)
	}
	for _, steps := range traversals {
		switch names := namesOf(steps); {
		case len(names) < 2:
		case len(names) > 2 && names[0] == "module":
			found = append(found, prefix+"module."+names[1]+".output."+names[2])
		case len(names) > 2 && (names[0] == "data" || names[0] == "ephemeral"):
			found = append(found, prefix+strings.Join(names[:3], "."))
		default:
			found = append(found, prefix+strings.Join(names[:2], "."))
		}
	}
	return found
}

func namesOf(steps hcl.Traversal) (names []string) {
	for _, step := range steps {
		switch step := step.(type) {
		case hcl.TraverseRoot:
			names = append(names, step.Name)
		case hcl.TraverseAttr:
			names = append(names, step.Name)
		}
	}
	return names
}

// clock stands in the graph for the functions that give another value in each run.
const clock = "timestamp()"

var clockCall = regexp.MustCompile(`\b(timestamp|plantimestamp|uuid|bcrypt)\(`)

func callsClock(expression hcl.Expression) (calls bool) {
	native, isNative := expression.(hclsyntax.Expression)
	if !isNative {
		templates, _ := expression.Value(nil) // which leaves JSON's strings as they are written
		return clockCall.MatchString(templates.GoString())
	}
	_ = hclsyntax.VisitAll(native, func(node hclsyntax.Node) hcl.Diagnostics {
		call, isCall := node.(*hclsyntax.FunctionCallExpr)
		calls = calls || isCall && clockCall.MatchString(call.Name+"(")
		return nil
	})
	return calls
}
