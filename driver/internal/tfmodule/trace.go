package tfmodule

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// Tracer tells what the expressions of a tree are computed from.
type Tracer struct {
	tree  Tree
	graph graph
}

// Tracer returns a Tracer of the tree.
func (t Tree) Tracer() Tracer { return Tracer{tree: t, graph: t.graph()} }

// Trace is what is known of one expression.
type Trace struct {
	Range hcl.Range
	// Sources has the address, without keys, of everything that it is computed from, by any number of steps.
	Sources []string
	// Table and Key have the sources of the two parts, if it looks a key up in a collection.
	Table, Key []string
}

// IsUsed reports whether anything refers to an address, such as module.NAME.var.services.
func (t Tracer) IsUsed(address string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(t.graph)), func(references []string) bool { return slices.Contains(references, address) })
}

// Trace describes the innermost expression around a range of a file, with the call that it is an
// argument of. Outside any, it describes the block; in JSON, the whole module.
func (t Tracer) Trace(at hcl.Range) Trace {
	trace := Trace{Range: at}
	for key, module := range t.tree.Modules {
		for _, file := range module.files {
			if file.MissingItemRange().Filename != at.Filename {
				continue
			}
			if body, isNative := file.(*hclsyntax.Body); isNative {
				t.traceIn(positionIn(prefixOf(key), body, at), &trace)
			} else {
				trace.Sources = append(trace.Sources, t.graph.reachedBy([]string{strings.TrimSuffix(prefixOf(key), ".")})...)
			}
		}
	}
	return trace
}

// traceIn adds to a trace what one call of the module says.
func (t Tracer) traceIn(p position, trace *Trace) {
	var found hclsyntax.Expression
	var block *hclsyntax.Block
	for i, node := range p.path {
		switch node := node.(type) {
		case *hclsyntax.Block:
			block = node
		case hclsyntax.Expression:
			if call, isArgument := p.path[max(i-1, 0)].(*hclsyntax.FunctionCallExpr); isArgument {
				found = call
			} else {
				found = node
			}
		}
	}
	if found == nil {
		if block != nil {
			trace.Sources = append(trace.Sources, t.graph.reachedBy(referencesInBody(p.prefix, block.Body))...)
		}
		return
	}
	trace.Range, trace.Sources = found.Range(), append(trace.Sources, t.sources(p, found)...)
	switch found := found.(type) {
	case *hclsyntax.IndexExpr:
		trace.Table, trace.Key = t.sources(p, found.Collection), t.sources(p, found.Key)
	case *hclsyntax.FunctionCallExpr:
		if (found.Name == "lookup" || found.Name == "index") && len(found.Args) == 2 {
			trace.Table, trace.Key = t.sources(p, found.Args[0]), t.sources(p, found.Args[1])
		}
	}
}

// NestedLoops finds each `for` that goes through the whole of something computed from
// an address, once for each element of something else that is computed from it.
func (t Tracer) NestedLoops(address string) (found []hcl.Range) {
	for _, key := range slices.Sorted(maps.Keys(t.tree.Modules)) {
		for _, file := range t.tree.Modules[key].files {
			body, isNative := file.(*hclsyntax.Body)
			if !isNative {
				continue
			}
			_ = hclsyntax.VisitAll(body, func(node hclsyntax.Node) hcl.Diagnostics {
				if inner, is := node.(*hclsyntax.ForExpr); is && t.isRepeated(positionIn(prefixOf(key), body, inner.CollExpr.Range()), inner.CollExpr, address) {
					found = append(found, inner.CollExpr.Range())
				}
				return nil
			})
		}
	}
	return found
}

func (t Tracer) isRepeated(p position, collection hclsyntax.Expression, address string) bool {
	return len(p.loopsOf(collection)) == 0 && slices.Contains(t.sources(p, collection), address) &&
		slices.ContainsFunc(p.loops, func(outer loop) bool {
			return !isSwitch(outer.collection) && slices.Contains(t.sources(p, outer.collection), address)
		})
}

// isSwitch reports whether a count is one of two constants, as in `length(var.services) > 0 ? 1 : 0`.
func isSwitch(count hclsyntax.Expression) bool {
	choice, is := count.(*hclsyntax.ConditionalExpr)
	return is && len(choice.TrueResult.Variables())+len(choice.FalseResult.Variables()) == 0
}

// sources follows an iterator to the collection that it goes through.
func (t Tracer) sources(p position, expression hclsyntax.Expression) []string {
	found := t.graph.reachedBy(references(p.prefix, &hcl.Attribute{Expr: expression}))
	for _, i := range p.loopsOf(expression) {
		found = append(found, t.sources(position{prefix: p.prefix, loops: p.loops[:i]}, p.loops[i].collection)...)
	}
	return found
}

// position is a range of a file, with all that is around it, the outermost first.
type position struct {
	prefix string
	path   []hclsyntax.Node
	loops  []loop
}

// loop is a `for` expression, a for_each or a count.
type loop struct {
	iterators  []string
	collection hclsyntax.Expression
}

func positionIn(prefix string, body *hclsyntax.Body, at hcl.Range) position {
	p := position{prefix: prefix}
	isAround := func(node hclsyntax.Node) bool {
		return node.Range().Start.Byte <= at.Start.Byte && at.End.Byte <= node.Range().End.Byte
	}
	enter := func(collection hclsyntax.Expression, iterators ...string) {
		if !isAround(collection) {
			p.loops = append(p.loops, loop{iterators, collection})
		}
	}
	_ = hclsyntax.VisitAll(body, func(node hclsyntax.Node) hcl.Diagnostics {
		if !isAround(node) {
			return nil
		}
		p.path = append(p.path, node)
		switch node := node.(type) {
		case *hclsyntax.ForExpr:
			enter(node.CollExpr, node.KeyVar, node.ValVar)
		case *hclsyntax.Block:
			if count := node.Body.Attributes["count"]; count != nil {
				enter(count.Expr, "count")
			}
			if each := node.Body.Attributes["for_each"]; each != nil {
				enter(each.Expr, iteratorOf(node))
			}
		}
		return nil
	})
	return p
}

// iteratorOf names the iterator of a block which has a for_each.
func iteratorOf(block *hclsyntax.Block) string {
	if block.Type != "dynamic" || len(block.Labels) == 0 {
		return "each"
	}
	if own := block.Body.Attributes["iterator"]; own != nil {
		return hcl.ExprAsKeyword(own.Expr)
	}
	return block.Labels[0]
}

// loopsOf returns the index of each loop whose iterator an expression uses.
func (p position) loopsOf(expression hclsyntax.Expression) (indexes []int) {
	for i, l := range p.loops {
		if slices.ContainsFunc(expression.Variables(), func(steps hcl.Traversal) bool { return slices.Contains(l.iterators, steps.RootName()) }) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
