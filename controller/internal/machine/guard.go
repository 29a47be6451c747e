package machine

import (
	"fmt"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Population is the number of instances in a job's input.
type Population struct {
	Instances int
	Watched   bool // false for a task that watches no services
}

// guard returns the task's guards, less one that this population has already passed.
func (j *Job) guard(p Population) config.Guard {
	guard := j.Definition.Task.Guard
	if !p.Watched || p.Instances >= guard.MinInstances {
		guard.MinInstances = 0
	}
	return guard
}

// NeedsReview reports whether anything could stop the job's plan. If not, the
// run pays for no separate plan.
func (j *Job) NeedsReview(p Population) bool {
	return j.Kind == Destroy || j.guard(p) != config.Guard{}
}

// Review judges the job's plan. It returns who approved it, if that is why it may be applied.
func (j *Job) Review(plan *state.Plan, p Population) (approvedBy string, held *failure.Error) {
	switch {
	case j.Kind == Destroy && j.shownPlan != "" && j.shownPlan != plan.ID:
		return "", failure.New(failure.ApprovalRequired, "what would be destroyed has changed since plan %s was shown", j.shownPlan).
			Advise("Ask for the destroy again, and read the new plan.")
	case j.Kind == Destroy:
		return "", nil
	case j.grant != nil && j.grant.Plan != "" && j.grant.Plan == plan.ID:
		return j.grant.By, nil
	}
	return "", checkGuard(j.guard(p), plan, p.Instances)
}

func checkGuard(guard config.Guard, plan *state.Plan, instances int) *failure.Error {
	if !plan.Counts.Any() && len(plan.Adopts) == 0 {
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
	held = held.With("plan %s: %d to add, %d to change, %d to destroy", plan.ID, plan.Counts.Add, plan.Counts.Change, destroys)
	if len(plan.Adopts) > 0 {
		held = held.With("it adopts objects that exist already, such as %s", plan.Adopts[0])
	}
	return held
}
