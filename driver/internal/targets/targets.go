// Package targets finds the addresses to give -target, so that Terraform makes the whole of a
// change and reads little else. They are never a guess: either the module's source
// shows that nothing else can change, or a plan from the state alone does. It is pure.
package targets

import (
	"encoding/json"
	"slices"
	"strings"

	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	// maxTargets keeps the command line short.
	maxTargets = 500
	// fewObjects is as many as Terraform reads at once.
	fewObjects = 10
)

// Change is one that is to be made to a state.
type Change struct {
	workspace.Scope
	Reach tfmodule.Reach
	State statefile.State
}

// FromSource returns the targets, or nil if a whole plan is better. They are not known if it takes a plan to tell.
func (c Change) FromSource() (targets []string, known bool) {
	if c.Reach.HasOutputs && len(c.Reach.BehindOutputs) == 0 { // with targets, Terraform would leave those as they are
		return nil, true
	}
	if len(c.Drifted) > 0 {
		return c.complete(slices.Concat(c.Drifted, c.Reach.Stamped)), true
	}
	if !c.OnlyInstances || c.Reach.Validates || slices.ContainsFunc(c.Reach.Shared, c.isLarge) {
		return nil, false
	}
	for resource, rule := range c.Reach.PerInstance {
		for _, instances := range []map[string]snapshot.Instance{c.Before, c.After} {
			for key, instance := range instances {
				index, known := indexOf(rule, key, instance)
				if !known {
					return nil, false
				}
				targets = append(targets, statefile.Keyed(resource, index))
			}
		}
	}
	return c.complete(targets), true
}

func indexOf(rule tfmodule.KeyRule, key string, instance snapshot.Instance) (string, bool) {
	var value ctyjson.SimpleJSONValue
	text, err := json.Marshal(instance)
	if err != nil || value.UnmarshalJSON(text) != nil {
		return "", false
	}
	return rule(key, value.Value)
}

// FromPlan takes the addresses at which a plan from the state alone has changes. It returns nil if a whole plan is better.
func (c Change) FromPlan(planned []string) []string {
	if len(planned) == 0 {
		return nil
	}
	// An instance may join an object that its address has already. That does not change, and has to be there.
	targets := slices.Clone(planned)
	for object := range c.State.Objects {
		for _, instance := range c.After {
			if strings.Contains(object, instance.Address) {
				targets = append(targets, object)
				break
			}
		}
	}
	return c.complete(targets)
}

// complete adds the parts that any change takes along.
func (c Change) complete(targets []string) []string {
	targets = slices.Concat(targets, c.Reach.Triggered, slices.DeleteFunc(slices.Clone(c.Reach.Shared), c.isLarge))
	// Terraform works the outputs out again only if each resource behind them has a target. Any of its objects will do.
	for _, part := range c.Reach.BehindOutputs {
		objects := c.objectsIn(part)
		switch {
		case len(objects) <= fewObjects || isModuleCall(part):
			targets = append(targets, part)
		case !slices.ContainsFunc(targets, func(target string) bool { return isIn(target, part) }):
			targets = append(targets, slices.Min(objects))
		}
	}
	targets = sorted.Set(targets)
	if len(targets) == 0 || len(targets) > maxTargets {
		return nil
	}
	reads := 0
	for _, target := range targets {
		reads += len(c.objectsIn(target))
	}
	if 2*reads > len(c.State.Objects) {
		return nil
	}
	return targets
}

// HidesDependents reports whether a plan that keeps to some targets takes away an object that one outside them is built on,
// as when a lookup or a change by hand has a zone replaced. Only a whole plan shows all that goes with it.
func HidesDependents(targets []string, planned map[string]state.Action, resources map[string]tfmodule.Resource, current statefile.State) bool {
	lost := map[string]bool{}
	for address, action := range planned {
		if action == state.Replace || action == state.Delete && !slices.Contains(targets, address) {
			lost[statefile.ParseAddress(address).Block] = true
		}
	}
	if len(lost) == 0 {
		return false
	}
	for address := range current.Objects {
		isBuiltOnLost := slices.ContainsFunc(resources[statefile.ParseAddress(address).Block].Dependencies, func(other string) bool { return lost[other] })
		if isBuiltOnLost && !slices.ContainsFunc(targets, func(target string) bool { return isIn(address, target) }) {
			return true
		}
	}
	return false
}

// isLarge reports whether a plan to find a part's changes costs less than to read all of it.
func (c Change) isLarge(part string) bool {
	return len(c.objectsIn(part)) > max(fewObjects, len(c.State.Objects)/10)
}

func (c Change) objectsIn(target string) (addresses []string) {
	for address := range c.State.Objects {
		if isIn(address, target) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func isIn(address, target string) bool {
	rest, begins := strings.CutPrefix(address, target)
	return begins && (rest == "" || rest[0] == '[' || rest[0] == '.')
}

func isModuleCall(part string) bool { return strings.Split(part, ".")[2] == "module" }
