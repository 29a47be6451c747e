package machine

import (
	"cmp"
	"fmt"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Population is the number of instances in a job's input.
type Population struct {
	Instances int
	Watched   bool // false for a task that watches no services
	// Drained of the Served instances begin to drain, which takes their traffic as a destroy would.
	Drained, Served int
}

// guardFor returns a task's guards, less one that its population has already passed.
func guardFor(guard config.Guard, p Population) config.Guard {
	if !p.Watched || p.Instances >= guard.MinInstances {
		guard.MinInstances = 0
	}
	return guard
}

// NeedsReview reports whether anything could stop the job's plan. If not, the
// run pays for no separate plan.
func (j *Job) NeedsReview(p Population) bool {
	return j.Kind == Destroy || j.grant != nil && j.grant.Plan != "" || guardFor(j.Definition.Task.Guard, p) != config.Guard{} ||
		len(j.Definition.Task.GuardCommand) > 0
}

// Review judges the job's plan. It returns who approved it, if that is why it may be applied.
func (j *Job) Review(plan *state.Plan, p Population) (approvedBy string, held *failure.Error) {
	switch {
	case j.Kind == Destroy && j.shownPlan != "" && j.shownPlan != plan.ID:
		return "", failure.New(failure.ApprovalRequired, "what would be destroyed has changed since plan %s was shown", j.shownPlan).
			Advise("Ask for the destroy again, and read the new plan.")
	case j.Guarded && p.Instances > 0:
		return "", failure.New(failure.Interrupted, "the service is back, so nothing is destroyed")
	case j.Guarded:
		return "", CheckGuard(j.Definition.Task.Guard, plan, Population{})
	case j.Kind == Destroy:
		return "", nil
	case j.Approves(plan) && j.grant.Code != failure.StateShared:
		return j.grant.By, nil
	}
	if j.heldAt > 0 && j.heldAt < plan.Resources { // additions must not water a held removal down
		plan = new(*plan)
		plan.Resources = j.heldAt
	}
	return "", CheckGuard(j.Definition.Task.Guard, plan, p)
}

// CheckFreeze holds a plan that does more than a freeze allows, which the instances alone can't show.
func (j *Job) CheckFreeze(gate *Gate, plan *state.Plan) *failure.Error {
	var cause string
	switch {
	case !gate.isPartial(), !plan.Counts.Any(), j.Approves(plan) && j.grant.Code == failure.Frozen:
		return nil
	case plan.Versions != nil && plan.Versions.ID != j.Basis.Versions:
		cause = "the module or a provider has changed since the last run"
	case !gate.Removals && plan.Counts.Destroy+plan.Counts.Forget > plan.Counts.Add:
		cause = "the plan removes objects"
	default:
		return nil
	}
	return failure.New(failure.Frozen, "%s, and %s", gate.Reason.Message, cause).With("plan %s: %s", plan.ID, plan.Counts).
		Advise("Wait for the freeze to end, or read the plan and run `lockstep task approve -override %s`.", j.Definition.Task.Name)
}

// NoteAdditions is for a job that has put additions in past a plan that is held.
func (j *Job) NoteAdditions(held *state.Plan) (resources int) {
	j.heldAt = cmp.Or(j.heldAt, held.Resources)
	return j.heldAt
}

// TakesOver reports whether an operator has agreed that this plan may undo another daemon's work.
func (j *Job) TakesOver(plan *state.Plan) bool {
	return j.Approves(plan) && j.grant.Code == failure.StateShared
}

// Approves reports whether an operator has said yes to this very plan.
func (j *Job) Approves(plan *state.Plan) bool {
	return j.Kind == Apply && j.grant != nil && j.grant.Plan != "" && samePlan(&state.Plan{ID: j.grant.Plan, Essence: j.grant.Essence}, plan)
}

// CheckGuard returns why a guard holds a plan, or nil. An object that is
// forgotten counts as destroyed: nothing will keep it in step, or remove it.
func CheckGuard(guard config.Guard, plan *state.Plan, p Population) *failure.Error {
	if !plan.Counts.Any() {
		return nil
	}
	guard = guardFor(guard, p)
	destroys, verb := plan.Counts.Destroy+plan.Counts.Forget, "destroy"
	if plan.Counts.Forget > 0 {
		verb = "destroy or forget"
	}
	var tripped []string
	if p.Instances < guard.MinInstances {
		tripped = append(tripped, fmt.Sprintf("the number of instances is %d, and min_instances is %d", p.Instances, guard.MinInstances))
	}
	if limit := guard.MaxDestroy; limit != nil && destroys > *limit {
		tripped = append(tripped, fmt.Sprintf("the plan has %d to %s, and max_destroy is %d", destroys, verb, *limit))
	}
	if limit := guard.MaxDestroyPercent; limit != nil && destroys*100 > *limit*plan.Resources {
		tripped = append(tripped, fmt.Sprintf("the plan would %s %d of %d resources, and max_destroy_percent is %d", verb, destroys, plan.Resources, *limit))
	}
	if limit := guard.MaxDestroy; limit != nil && p.Drained > *limit {
		tripped = append(tripped, fmt.Sprintf("%d instances would begin to drain, and max_destroy is %d", p.Drained, *limit))
	}
	if limit := guard.MaxDestroyPercent; limit != nil && p.Drained*100 > *limit*p.Served {
		tripped = append(tripped, fmt.Sprintf("%d of %d instances would begin to drain, and max_destroy_percent is %d", p.Drained, p.Served, *limit))
	}

	var held *failure.Error
	switch {
	case len(tripped) > 0:
		held = failure.New(failure.GuardTripped, "%s", tripped[0])
		held.Evidence = tripped[1:]
	case guard.RequireApproval:
		held = failure.New(failure.ApprovalRequired, "the plan needs approval")
	default:
		return nil
	}
	held = held.With("plan %s: %d to add, %d to change, %d to %s", plan.ID, plan.Counts.Add, plan.Counts.Change, destroys, verb)
	if others := plan.Counts.Move + plan.Counts.Invoke; others > 0 {
		held = held.With("it also has %d to move, and %d actions to invoke", plan.Counts.Move, plan.Counts.Invoke)
	}
	if len(plan.Adopts) > 0 {
		held = held.With("it adopts objects that exist already, such as %s", plan.Adopts[0])
	}
	return held
}
