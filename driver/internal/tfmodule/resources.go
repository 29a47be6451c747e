package tfmodule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
)

// Resource is what a state keeps of a resource's block, for the time when an object has left the configuration.
type Resource struct {
	Provider            string   `json:"provider,omitempty"` // the address of its configuration; empty if that differs by instance
	Dependencies        []string `json:"dependencies,omitempty"`
	CreateBeforeDestroy bool     `json:"create_before_destroy,omitempty"`
	Provisioned         bool     `json:"provisioned,omitempty"` // as it is created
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

// ProviderSources returns the sources of the providers that a file requires, by their local names.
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
