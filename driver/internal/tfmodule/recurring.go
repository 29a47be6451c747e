package tfmodule

import (
	"slices"

	"github.com/hashicorp/hcl/v2"
)

// Recurring is a resource that may change in every run, as does one by which a module commits.
type Recurring struct {
	BuiltIn             bool // a null_resource or a terraform_data
	ProvisionsOnDestroy bool
}

// Recurring returns the resources that depend on the clock, by addresses that have no keys. One that only refers to such a resource on a device does not count.
func (t Tree) Recurring() map[string]Recurring {
	g, resources := t.graph(), t.Blocks("resource")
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
