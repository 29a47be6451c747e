package controller

import (
	"fmt"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// review returns the judge of the attempt's plan, or nil where no guard could
// stop it: such a run pays for no separate plan.
func (a *attempt) review() func(*state.Plan) error {
	if a.destroying() {
		return func(plan *state.Plan) error {
			// A later attempt plans only what the first one left.
			if a.e.destroyPlan == "" || a.e.destroyPlan == plan.ID || a.e.run.Counts.Any() {
				return nil
			}
			return failure.New(failure.ApprovalRequired, "what would be destroyed has changed since plan %s was shown", a.e.destroyPlan).
				Advise("Ask for the destroy again, and read the new plan.")
		}
	}

	guard := a.current.task.Guard
	instances, watched := a.reading.Instances()
	if !watched || instances >= guard.MinInstances {
		guard.MinInstances = 0
	}
	if guard == (config.Guard{}) {
		return nil
	}
	return func(plan *state.Plan) error {
		if approval := a.memory.Approval; approval != nil && approval.Plan == plan.ID {
			a.e.run.ApprovedBy = approval.By
			return nil
		}
		return judge(guard, plan, instances)
	}
}

func judge(guard config.Guard, plan *state.Plan, instances int) error {
	if !plan.Counts.Any() {
		return nil
	}
	var tripped []string
	destroys := plan.Counts.Destroy
	if instances < guard.MinInstances {
		tripped = append(tripped, fmt.Sprintf("the number of instances is %d, and min_instances is %d", instances, guard.MinInstances))
	}
	if limit := guard.MaxDestroy; limit != nil && destroys > *limit {
		tripped = append(tripped, fmt.Sprintf("the plan has %d to destroy, and max_destroy is %d", destroys, *limit))
	}
	if limit := guard.MaxDestroyPercent; limit != nil && destroys*100 > *limit*plan.Resources {
		tripped = append(tripped, fmt.Sprintf("the plan destroys %d of %d resources, and max_destroy_percent is %d", destroys, plan.Resources, *limit))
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
	return held.With("plan %s: %d to add, %d to change, %d to destroy", plan.ID, plan.Counts.Add, plan.Counts.Change, destroys)
}
