package tfmodule

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// Reach says which parts of a task's module a change of its instances can touch. A part is
// one of the module's own resources or data sources, or one of its calls of other modules.
type Reach struct {
	// PerInstance has the resources of which each object is made from one key's instances, and from no other.
	PerInstance map[string]KeyRule
	// Shared are the other parts that depend on the instances, a data source or the clock, and the
	// data sources themselves: one that nothing refers to is there to commit, or to refuse a plan.
	Shared []string
	// Stamped are the parts that depend on the clock, so a check can't tell whether they follow from the drift that it has found.
	Stamped []string
	// Validates means that a variable or an output has a condition on the instances, which targets may leave out.
	Validates bool
	// Triggered must be whole in every plan: they commit in each run, or have a
	// replace_triggered_by, which only the plan that changes its trigger acts on.
	Triggered []string
	// HasOutputs means that the module has any, and BehindOutputs are the parts that they are made from.
	HasOutputs    bool
	BehindOutputs []string
}

// KeyRule gives the for_each key that an entry of the services variable has, if it has one.
type KeyRule func(key string, instance cty.Value) (_ string, known bool)

// Reach analyses the module that the root calls by some name. It is not known if a file can't be read, or a provider depends on the instances.
func (t Tree) Reach(call string) (r Reach, known bool) {
	g, prefix := t.graph(), prefixOf(call)
	services := prefix + "var.services"
	r.PerInstance = map[string]KeyRule{}
	for key, module := range t.Modules {
		if key == "" {
			continue
		}
		readsServices := func(block *hcl.Block) bool {
			return slices.Contains(g.reachedBy(referencesInBody(prefixOf(key), block.Body)), services)
		}
		if !module.Complete || slices.ContainsFunc(module.Blocks("provider", "name"), readsServices) {
			return r, false
		}
		r.Validates = r.Validates || slices.ContainsFunc(module.conditions(), readsServices)
	}
	for address := range g {
		if g.isDataSource(address) {
			r.Shared = append(r.Shared, partOf(prefix, address))
		}
	}

	resources := t.Blocks("resource")
	for address, blocks := range resources {
		part, reached := partOf(prefix, address), g.reachedFrom(address)
		rule := KeyRule(nil)
		if part == address && len(blocks) == 1 {
			rule = t.Modules[call].keyRule(g, prefix, blocks[0])
		}
		if slices.Contains(reached, clock) {
			r.Stamped = append(r.Stamped, part)
		}
		switch {
		case slices.ContainsFunc(blocks, isTriggered), isBuiltIn(blocks[0]) && slices.Contains(reached, clock):
			r.Triggered = append(r.Triggered, part)
		case rule != nil:
			r.PerInstance[address] = rule
		case slices.Contains(reached, services), slices.Contains(reached, clock), slices.ContainsFunc(reached, g.isDataSource):
			r.Shared = append(r.Shared, part)
		}
	}
	for _, output := range t.Modules[call].Blocks("output", "name") {
		r.HasOutputs = true
		for _, address := range g.reachedFrom(prefix + "output." + output.Labels[0]) {
			if resources[address] != nil || g.isDataSource(address) {
				r.BehindOutputs = append(r.BehindOutputs, partOf(prefix, address))
			}
		}
	}
	return r, true
}

// conditions returns the validations and preconditions of a module's variables and outputs.
func (m Module) conditions() (found hcl.Blocks) {
	for kind, condition := range map[string]string{"variable": "validation", "output": "precondition"} {
		for _, block := range m.Blocks(kind, "name") {
			found = append(found, Blocks(block.Body, condition)...)
		}
	}
	return found
}

func partOf(prefix, address string) string {
	if below, isCalled := strings.CutPrefix(address, prefix+"module."); isCalled {
		call, _, _ := strings.Cut(below, ".")
		return prefix + "module." + call
	}
	return address
}

func isTriggered(resource *hcl.Block) bool {
	return slices.ContainsFunc(Blocks(resource.Body, "lifecycle"), func(lifecycle *hcl.Block) bool { return Attribute(lifecycle, "replace_triggered_by") != nil })
}

// keyRule is nil unless the instances come into a resource only through a for_each that takes them one by one.
func (m Module) keyRule(g graph, prefix string, resource *hcl.Block) KeyRule {
	body, isNative := resource.Body.(*hclsyntax.Body)
	if !isNative || body.Attributes["for_each"] == nil {
		return nil
	}
	rest := *body
	rest.Attributes = maps.Clone(body.Attributes)
	delete(rest.Attributes, "for_each")
	delete(rest.Attributes, "depends_on") // which gives it no value

	forEach, services := m.resolveLocal(body.Attributes["for_each"].Expr), prefix+"var.services"
	inputs := references(prefix, &hcl.Attribute{Expr: forEach})
	if collection := slices.Index(inputs, services); collection >= 0 {
		inputs = slices.Delete(inputs, collection, collection+1)
	}
	if slices.Contains(g.reachedBy(append(inputs, referencesInBody(prefix, &rest)...)), services) {
		return nil
	}
	return keyRuleOf(forEach)
}

// resolveLocal returns the definition of a local value, and any other expression as it is.
func (m Module) resolveLocal(expression hcl.Expression) hcl.Expression {
	name, isLocal := strings.CutPrefix(referenceIn(expression), "local.")
	var definitions []hcl.Expression
	for _, block := range m.Blocks("locals") {
		if defined := Attribute(block, name); isLocal && defined != nil {
			definitions = append(definitions, defined)
		}
	}
	if len(definitions) != 1 {
		return expression
	}
	return definitions[0]
}

// referenceIn is empty unless an expression is just two names, such as var.services.
func referenceIn(expression hcl.Expression) string {
	if reference, is := expression.(*hclsyntax.ScopeTraversalExpr); is && len(reference.Traversal) == 2 {
		return strings.Join(namesOf(reference.Traversal), ".")
	}
	return ""
}

// keyRuleOf knows var.services, { for k, s in var.services : KEY => … } and toset([for k, s in var.services : KEY]).
// A KEY that calls a function, or refers to anything but k and s, is not known.
func keyRuleOf(forEach hcl.Expression) KeyRule {
	if referenceIn(forEach) == "var.services" {
		return func(key string, _ cty.Value) (string, bool) { return key, true }
	}
	if call, is := forEach.(*hclsyntax.FunctionCallExpr); is && call.Name == "toset" && len(call.Args) == 1 {
		forEach = call.Args[0]
	}
	loop, is := forEach.(*hclsyntax.ForExpr)
	if !is || referenceIn(loop.CollExpr) != "var.services" {
		return nil
	}
	keyExpression := loop.KeyExpr
	if keyExpression == nil {
		keyExpression = loop.ValExpr
	}
	return func(key string, instance cty.Value) (string, bool) {
		value, problems := keyExpression.Value(&hcl.EvalContext{Variables: map[string]cty.Value{loop.KeyVar: cty.StringVal(key), loop.ValVar: instance}})
		text, err := convert.Convert(value, cty.String)
		if problems.HasErrors() || err != nil || !text.IsKnown() || text.IsNull() {
			return "", false
		}
		return text.AsString(), true
	}
}
