package guard

import (
	"slices"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// sameTopic reports whether holds with two codes ask the same thing. Most that hold a plan ask
// only whether it is right, and a task has one question on each topic at a time.
func sameTopic(a, b failure.Code) bool {
	isAboutPlan := func(code failure.Code) bool {
		return code == failure.GuardTripped || code == failure.ApprovalRequired || code == failure.AwaitsDependency
	}
	return a == b || isAboutPlan(a) && isAboutPlan(b)
}

// Approvals are what operators have answered, and Terraform has not acted on yet.
type Approvals []state.Approval

// On returns the approval on a code's topic, or nil.
func (a Approvals) On(code failure.Code) *state.Approval {
	if i := slices.IndexFunc(a, func(approval state.Approval) bool { return sameTopic(approval.Code, code) }); i >= 0 {
		return &a[i]
	}
	return nil
}

// Without returns the approvals on all other topics.
func (a Approvals) Without(code failure.Code) Approvals {
	return slices.DeleteFunc(slices.Clone(a), func(approval state.Approval) bool { return sameTopic(approval.Code, code) })
}

// OfPlan returns the approval that answers a question about this very plan, or nil.
func (a Approvals) OfPlan(question Question, plan *state.Plan) *state.Approval {
	approval := a.On(question.Code)
	if approval == nil || approval.Subject != question.Subject || !plan.Same(&state.Plan{ID: approval.Plan, ChangesDigest: approval.ChangesDigest}) {
		return nil
	}
	return approval
}

// OfInput returns the approval of this very data, which can't be trusted, or nil.
func (a Approvals) OfInput(digest string) *state.Approval {
	if approval := a.On(failure.InputsUntrusted); approval != nil && approval.Input == digest {
		return approval
	}
	return nil
}

// OfTaints returns the approval that lets these very objects be replaced, or nil.
func (a Approvals) OfTaints(question Question) *state.Approval {
	if approval := a.On(failure.ResourceTainted); approval != nil && (approval.Subject == "" || approval.Subject == question.Subject) {
		return approval
	}
	return nil
}

// OfDoubts returns the approval that lets these very creates be sent again, or nil. The question may be nil.
func (a Approvals) OfDoubts(question Question) *state.Approval {
	if approval := a.On(failure.CreateInDoubt); approval != nil && question != nil && approval.Subject == question.Subject {
		return approval
	}
	return nil
}

// With adds an approval as the latest, in the place of any other on its topic.
func (a Approvals) With(approval state.Approval) Approvals {
	return append(a.Without(approval.Code), approval)
}
