package tfmodule

import (
	"regexp"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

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

// Recurring is a resource that may change in every run, as does one by which a module commits.
type Recurring struct {
	BuiltIn             bool // a null_resource or a terraform_data
	ProvisionsOnDestroy bool
}

// Recurring returns the resources that go by the clock, by addresses that have no keys. One that only refers to a device's does not.
func (t Tree) Recurring() map[string]Recurring {
	g, resources := t.graph(), t.resourceBlocks()
	own := graph{}
	for address, blocks := range resources {
		own[address] = g[address]
		if !isBuiltIn(blocks[0]) {
			delete(g, address)
		}
	}
	recurring := map[string]Recurring{}
	for address, blocks := range resources {
		if slices.Contains(g.reachedBy(own[address]), clock) {
			recurring[address] = Recurring{BuiltIn: isBuiltIn(blocks[0]), ProvisionsOnDestroy: slices.ContainsFunc(blocks, provisionsOnDestroy)}
		}
	}
	return recurring
}

func isBuiltIn(resource *hcl.Block) bool {
	return resource.Labels[0] == "null_resource" || resource.Labels[0] == "terraform_data"
}

func provisionsOnDestroy(resource *hcl.Block) bool {
	return slices.ContainsFunc(Blocks(resource.Body, "provisioner", "type"), func(provisioner *hcl.Block) bool { return !runsOnCreate(provisioner) })
}
