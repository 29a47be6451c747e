package guard

import (
	"fmt"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// holdIfStateShared holds a plan that would take away another daemon's objects.
// A daemon is held for any change, since the other's next run would undo that.
func holdIfStateShared(c Case, plan *state.Plan) Question {
	other, lost := c.Facts.OtherDaemon, plan.Counts.Lost()
	if !plan.Counts.Any() || lost == 0 && !c.Facts.IsDaemon {
		return nil
	}
	held := failure.New(failure.StateShared, "another running Lockstep keeps this state, for a task %q with another module", c.Task.Name).
		With("it is %s, of %s", other.ID, other.Who).With("the plan takes away %d of its objects", lost)
	if c.Destroy != nil {
		return held.Advise("Delete the task without -destroy, or stop the other daemon first.")
	}
	return held
}

func refuseOutdatedDestroy(c Case, plan *state.Plan) Question {
	switch shown := c.Destroy.Shown; {
	case shown != "" && shown != plan.ID:
		return failure.New(failure.ApprovalRequired, "what would be destroyed has changed since plan %s was shown", shown).
			Advise("Ask for the destroy again, and read the new plan.")
	case c.Destroy.Guarded && c.Population.Instances > 0:
		return failure.New(failure.Interrupted, "the service is back, so nothing is destroyed")
	}
	return nil
}

func refuseBlindQuarantine(c Case, plan *state.Plan) Question {
	if plan.Counts.Destroy <= plan.Counts.Add {
		return nil
	}
	return failure.New(failure.InputInvalid, "%s", c.Quarantined.Message).
		With("its last good value is not known here, and to leave it out would destroy %d objects", plan.Counts.Destroy)
}

// holdIfPastFreeze holds a plan that does more than a freeze allows, which the instances alone can't show.
func holdIfPastFreeze(c Case, plan *state.Plan) Question {
	var cause string
	switch {
	case !plan.HasChanges():
		return nil
	case c.Facts.Versions != nil && c.Facts.Versions.ID != c.Freeze.Versions:
		cause = "the module or a provider has changed since the last run"
	case !c.Freeze.AllowsRemovals && plan.Counts.Lost() > plan.Counts.Add:
		cause = "the plan removes objects"
	default:
		return nil
	}
	return failure.New(failure.Frozen, "%s, and %s", c.Freeze.Reason, cause).With("plan %s: %s", plan.ID, plan.Counts).
		Advise("Wait for the freeze to end, or read the plan and run `lockstep task approve -override %s`.", c.Task.Name)
}

// holdIfPastLimits applies min_instances, max_destroy and max_destroy_percent to the whole of a change.
func holdIfPastLimits(c Case, plan *state.Plan) Question {
	if !plan.HasChanges() && c.Removal.ID == "" {
		return nil
	}
	guard, p, verb := c.Task.Guard, c.Population, destroyVerb(plan)
	destroys, resources := max(plan.Lost()-c.Removal.Undone, c.Removal.Destroys)-c.Removal.Approved, plan.Resources
	if c.Resources > 0 {
		resources = min(resources, c.Resources)
	}
	subject := "the plan"
	if c.Removal.Destroys > plan.Lost() {
		subject = "the whole change"
	}

	var tripped []string
	trip := func(format string, args ...any) { tripped = append(tripped, fmt.Sprintf(format, args...)) }
	if c.hasTooFew() && plan.HasChanges() {
		trip("the number of instances is %d, and min_instances is %d", p.Instances, guard.MinInstances)
	}
	if limit := guard.MaxDestroy; limit != nil && p.Drained > *limit && plan.HasChanges() {
		trip("%d instances would begin to drain, and max_destroy is %d", p.Drained, *limit)
	}
	if limit := guard.MaxDestroyPercent; limit != nil && p.Drained*100 > *limit*p.Served && plan.HasChanges() {
		trip("%d of %d instances would begin to drain, and max_destroy_percent is %d", p.Drained, p.Served, *limit)
	}
	if limit := guard.MaxDestroy; limit != nil && destroys > *limit {
		trip("%s has %d to %s, and max_destroy is %d", subject, destroys, verb, *limit)
	}
	if limit := guard.MaxDestroyPercent; limit != nil && destroys*100 > *limit*resources {
		trip("%s would %s %d of %d resources, and max_destroy_percent is %d", subject, verb, destroys, resources, *limit)
	}
	if len(tripped) == 0 {
		return nil
	}

	held := failure.New(failure.GuardTripped, "%s", tripped[0])
	held.Evidence, held.Subject = tripped[1:], c.Removal.ID
	if c.Removal.ID != "" {
		held = held.With("%d instances have left Consul, and leave the device over several runs; an approval covers the %d objects that those destroy",
			c.Removal.Instances, c.Removal.Destroys)
	}
	return withCounts(held, plan)
}

func holdIfAwaitedHasObjects(c Case, plan *state.Plan) Question {
	if plan.Counts.Change+plan.Counts.Destroy == 0 {
		return nil
	}
	return c.Awaited.With("it is not known here what the task has applied, and the plan without that instance has %s", plan.Counts)
}

// holdForSubstitutes holds even an empty plan: the module may differ for the next instance.
func holdForSubstitutes(c Case, _ *state.Plan) Question {
	held := failure.New(failure.ApprovalRequired, "the module that the task last ran with can't be had, and this plan is made with another").
		Advise("Put that version back at its source. Or read the plan, and run `lockstep task approve %s`; with no daemon, `%s`.", c.Task.Name, c.Facts.UpgradeCommand)
	held.Evidence = c.Facts.Substitutes
	return held
}

// holdIfRetyped leaves the values out, since they may be secrets. The plan has them.
func holdIfRetyped(c Case, plan *state.Plan) Question {
	if !plan.HasChanges() {
		return nil
	}
	return failure.New(failure.ApprovalRequired, "the module now gets the text of %s as it is written, and used to get the number that it spells", strings.Join(c.Facts.Retyped, ", ")).
		Advise("Read the plan. If it is right, run `lockstep task approve %s`, or give the text its own quotes, as in \"\\\"1.10\\\"\". To keep the old value, write that.", c.Task.Name)
}

// holdIfFirstRunDestroys holds the first plan for a state that another program wrote, if it
// would destroy most of that: the two may read the same configuration differently.
func holdIfFirstRunDestroys(c Case, plan *state.Plan) Question {
	lost := plan.Lost()
	if c.Task.Guard.MaxDestroyPercent != nil || lost*2 <= plan.Resources {
		return nil
	}
	return failure.New(failure.ApprovalRequired, "this is Lockstep's first run on the state, and it would destroy %d of its %d resources", lost, plan.Resources).
		Advise("Read the plan. If it is right, run `lockstep task approve %s`; for -once, give the task a guard with max_destroy_percent = 100.", c.Task.Name)
}

// holdIfLossMayRemove stands in for the wait for lost instances, which needs to know them. An update can empty a list.
func holdIfLossMayRemove(_ Case, plan *state.Plan) Question {
	if plan.Lost()+plan.Counts.Change == 0 {
		return nil
	}
	const message = "Consul has lost its data, and this host does not know which instances the task had, so the plan may remove some that have yet to register again"
	return withCounts(failure.New(failure.ApprovalRequired, message), plan)
}

func holdForApproval(_ Case, plan *state.Plan) Question {
	if !plan.HasChanges() {
		return nil
	}
	return withCounts(failure.New(failure.ApprovalRequired, "the plan needs approval"), plan)
}

func destroyVerb(plan *state.Plan) string {
	if plan.Counts.Forget > 0 {
		return "destroy or forget"
	}
	return "destroy"
}

// withCounts adds to a question what its plan does.
func withCounts(held Question, plan *state.Plan) Question {
	counts := plan.Counts
	held = held.With("plan %s: %d to add, %d to change, %d to %s", plan.ID, counts.Add, counts.Change, counts.Lost(), destroyVerb(plan))
	if counts.Move+counts.Invoke > 0 {
		held = held.With("it also has %d to move, and %d actions to invoke", counts.Move, counts.Invoke)
	}
	if plan.Outputs {
		held = held.With("it changes outputs")
	}
	if len(plan.Adopts) > 0 {
		held = held.With("it adopts objects that exist already, such as %s", plan.Adopts[0])
	}
	return held
}
