package tfmodule

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Resource is what a state keeps of a resource's block, for the time when an object has left the configuration.
type Resource struct {
	Provider            string   `json:"provider,omitempty"` // the address of its configuration; empty if that differs by instance
	Dependencies        []string `json:"dependencies,omitempty"`
	CreateBeforeDestroy bool     `json:"create_before_destroy,omitempty"`
	Provisioned         bool     `json:"provisioned,omitempty"` // as it is created
}

// Tree is a root module and all below it.
type Tree struct {
	Modules  map[string]Module // by their keys in the manifest
	Registry string            // the host of a provider whose source names none
}

// Resources describes each managed resource, by an address that has no keys.
func (t Tree) Resources() map[string]Resource {
	resources, graph := map[string]Resource{}, t.graph()
	for key, module := range t.Modules {
		for _, block := range module.Blocks("resource", "type", "name") {
			address := prefixOf(key) + strings.Join(block.Labels, ".")
			r, overrides := resources[address]
			if chosen := Attribute(block, "provider"); chosen != nil {
				r.Provider = t.providerOf(key, ProviderName(chosen))
			} else if !overrides {
				implied, _, _ := strings.Cut(block.Labels[0], "_")
				r.Provider = t.providerOf(key, implied)
			}
			for _, lifecycle := range Blocks(block.Body, "lifecycle") {
				if flag := Attribute(lifecycle, "create_before_destroy"); flag != nil {
					_ = gohcl.DecodeExpression(flag, nil, &r.CreateBeforeDestroy) // Terraform has checked it
				}
			}
			r.Provisioned = r.Provisioned || slices.ContainsFunc(Blocks(block.Body, "provisioner", "type"), runsOnCreate)
			resources[address] = r
		}
	}
	forced := map[string]bool{} // Terraform hands create_before_destroy on to what a resource depends on
	for address, r := range resources {
		for _, other := range graph.reachedFrom(address) {
			if _, managed := resources[other]; managed && other != address {
				r.Dependencies, forced[other] = append(r.Dependencies, other), forced[other] || r.CreateBeforeDestroy
			}
		}
		resources[address] = r
	}
	for address, r := range resources {
		r.CreateBeforeDestroy = r.CreateBeforeDestroy || forced[address]
		resources[address] = r
	}
	return resources
}

func runsOnCreate(provisioner *hcl.Block) bool {
	when := Attribute(provisioner, "when")
	return when == nil || hcl.ExprAsKeyword(when) != "destroy"
}

// prefixOf is what the addresses in a module begin with.
func prefixOf(key string) string {
	if key == "" {
		return ""
	}
	return "module." + strings.ReplaceAll(key, ".", ".module.") + "."
}

// ProviderName reads NAME or NAME.ALIAS. It is empty for one of OpenTofu's that has an instance key.
func ProviderName(expression hcl.Expression) string {
	steps, _ := hcl.AbsTraversalForExpr(expression)
	if names := namesOf(steps); len(names) == len(steps) {
		return strings.Join(names, ".")
	}
	return ""
}

// providerOf follows a module's name for a provider's configuration up to the block that it stands for.
func (t Tree) providerOf(key, name string) string {
	if name == "" {
		return ""
	}
	local, alias, _ := strings.Cut(name, ".")
	source := t.sourceOf(key, local)
	is := func(name string) bool {
		otherLocal, otherAlias, _ := strings.Cut(name, ".")
		return otherAlias == alias && t.sourceOf(key, otherLocal) == source
	}
	for key != "" {
		dot := strings.LastIndex(key, ".")
		parent := key[:max(dot, 0)]
		for _, call := range t.Modules[parent].Blocks("module", "name") {
			if passed := Attribute(call, "providers"); passed != nil && call.Labels[0] == key[dot+1:] {
				pairs, _ := hcl.ExprMap(passed)
				if i := slices.IndexFunc(pairs, func(pair hcl.KeyValuePair) bool { return is(ProviderName(pair.Key)) }); i >= 0 {
					return t.providerOf(parent, ProviderName(pairs[i].Value))
				}
			}
		}
		if slices.ContainsFunc(t.Modules[key].Blocks("provider", "name"), func(block *hcl.Block) bool {
			own, _ := Constant(Attribute(block, "alias"))
			return is(block.Labels[0] + "." + own)
		}) {
			break
		}
		key = parent
	}
	return strings.TrimSuffix(fmt.Sprintf("%sprovider[%q].%s", prefixOf(key), source, alias), ".")
}

func (t Tree) sourceOf(key, localName string) string {
	source := localName
	for _, file := range t.Modules[key].files {
		if given, is := ProviderSources(file)[localName]; is {
			source = given
		}
	}
	parts := strings.Split(strings.ToLower(source), "/")
	return strings.Join(append([]string{t.Registry, "hashicorp"}[:max(0, 3-len(parts))], parts...), "/")
}

// ProviderSources returns those that a file requires, by their local names.
func ProviderSources(file hcl.Body) map[string]string {
	sources := map[string]string{}
	for _, settings := range Blocks(file, "terraform") {
		for _, required := range Blocks(settings.Body, "required_providers") {
			entries, _ := required.Body.JustAttributes()
			for name, entry := range entries {
				pairs, _ := hcl.ExprMap(entry.Expr)
				for _, pair := range pairs {
					if key, _ := Constant(pair.Key); key == "source" {
						sources[name], _ = Constant(pair.Value)
					}
				}
			}
		}
	}
	return sources
}

// Constant returns the string that an expression is, which may be nil.
func Constant(expression hcl.Expression) (string, bool) {
	if expression == nil {
		return "", false
	}
	value, diagnostics := expression.Value(nil)
	if diagnostics.HasErrors() || !value.IsKnown() || value.IsNull() || value.Type() != cty.String {
		return "", false
	}
	return value.AsString(), true
}

// graph has what each thing in a configuration refers to, by address. A module's own address stands for
// all that is in it, and its prefix for what all of that waits for: its call's count and depends_on.
type graph map[string][]string

func (g graph) addModule(prefix string, m Module) {
	add := func(name string, references []string) {
		g[prefix+name] = slices.Concat(g[prefix+name], references, []string{prefix})
		whole := strings.TrimSuffix(prefix, ".")
		if prefix != "" {
			g[whole] = append(g[whole], prefix+name)
		}
	}
	for kind, lead := range map[string]string{"resource": "", "data": "data.", "ephemeral": "ephemeral."} {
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
