package attempt

import (
	"cmp"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// apply brings the device in step with some data: open, plan, ask, apply.
// Where no rule could hold the plan, Terraform plans and applies in one process.
func (a *Attempt) apply(data *snapshot.Snapshot, c guard.Case) *failure.Error {
	a.spec.Data, a.outcome.Plan, a.outcome.Questions, a.outcome.Swapped = data, nil, nil, nil
	a.options.ReplaceTainted, a.options.TakeOver, a.approvedRemoval, a.removalDeletes = false, false, nil, nil
	if err := a.open(); err != nil {
		return err
	}
	if a.hasMissedLoss() {
		return a.applyAfterLoss()
	}
	if a.forgetDeparted() {
		return a.apply(a.desired.Data, a.newCase())
	}
	if err := a.askAboutTaints(); err != nil {
		return err
	}
	if err := a.askAboutDoubts(); err != nil {
		return err
	}
	c.Facts = a.facts
	a.options.Scope, a.Refresh.After = a.scope(c), false
	err := a.planAndApply(c)
	if a.needsWholePlan(err) {
		a.outcome.Result.Scoped = false
		return a.apply(data, c)
	}
	return err
}

func (a *Attempt) planAndApply(c guard.Case) *failure.Error {
	planned := guard.NeedsPlan(c) || a.facts.InDoubt != nil
	if planned {
		questions, err := a.plan(c)
		if err != nil {
			return err
		}
		if len(questions) > 0 && a.outcome.Result.Scoped && a.options.Scope != nil {
			return questions[0]
		}
		if len(questions) > 0 {
			if err := a.describe(); err != nil {
				return err
			}
			a.noteMissing(a.outcome.Plan)
			return a.hold(questions)
		}
		if len(a.outcome.Result.Withheld) > 0 && !a.latestPlan.Counts.Any() && a.isHeldAsBefore() {
			return a.facts.InDoubt
		}
	}

	return a.applyPlan(planned)
}

// applyPlan has the device's record stored, and only then lets Terraform change anything.
func (a *Attempt) applyPlan(planned bool) *failure.Error {
	touched := a.touchedBy(a.spec.Data)
	touched.Untraced = !touched.IsKnown(a.lastApplied) || a.Destroy != nil
	changing := Changing{ApprovedBy: a.outcome.ApprovedBy, Instances: a.instancesAfter(a.spec.Data), OnlyInstances: a.changesOnlyInstances(), Device: touched}
	changing.Device.Untraced = touched.Untraced || a.mustInspectDevice && a.outcome.Result.Counts.Destroy > 0 // as when one blob was to be replaced, and only went
	changing.Unreturned = a.outcome.Timers.Unreturned
	told := a.do(changing)
	switch {
	case told.Err != nil:
		return told.Err
	case told.CalledOff != nil && (a.hasBegunApply || a.Unshown):
		// Nobody is waiting for a recheck. And after one apply, a disabling ends the approvals and interrupts nothing, so no other may follow.
		return told.CalledOff
	}
	a.hasBegunApply = true
	done := a.doInWorkspace(Apply{Spec: a.spec, Options: a.options, Planned: planned})
	withholds := done.Err == nil && len(done.Result.Withheld) > 0
	a.outcome.HooksDueDespiteErr = withholds && a.Definition.HasHooks
	if done.Err == nil || done.Result.Started {
		if changed, refused := a.wasRefused(done); refused {
			touched = roster.AfterRefusal(touched, a.Memory.Device, changed)
		}
		touched.State = a.Memory.Device.State
		a.Memory.Device = touched
		a.noteApplyResult(done)
	}
	if withholds {
		return a.facts.InDoubt
	}
	return done.Err
}

// hold returns the first of the questions about the outcome's plan, and keeps the rest.
func (a *Attempt) hold(questions []guard.Question) *failure.Error {
	a.outcome.Questions = questions[1:]
	return questions[0]
}

// openWithoutRepair opens the workspace, and leaves alone whatever a dead run has left there.
func (a *Attempt) openWithoutRepair() *failure.Error {
	options := workspace.OpenOptions{Upgrade: a.Upgrade}
	if a.reading != nil {
		options.InputDigest = a.reading.Digests().All
	}
	choice := a.Approvals.On(failure.StateConflict)
	if choice != nil {
		options.Choice, options.Conflict = choice.State, choice.Subject
	}
	opened := a.doInWorkspace(Open{Spec: a.spec, Options: options})
	a.facts = opened.Facts
	a.noteOpening(opened.Err)
	if opened.Result.ConflictSettled {
		a.outcome.ApprovedBy, a.Approvals = choice.By, a.Approvals.Without(failure.StateConflict)
	}
	if opened.Err != nil || !a.facts.TakesOutputs || a.spec.Dependencies != nil {
		return opened.Err
	}
	return a.readOutputs()
}

// open also repairs what dead runs have left: the task's own, and that of a task which it is renamed from.
func (a *Attempt) open() *failure.Error {
	for {
		if err := a.openWithoutRepair(); err != nil || !a.facts.DeadRun {
			return err
		}
		if err := a.doInWorkspace(Repair{a.spec}).Err; err != nil {
			return err
		}
		a.repaired = true
	}
}

func (a *Attempt) askAboutTaints() *failure.Error {
	question := a.facts.Tainted
	if question == nil || a.Destroy != nil {
		return nil
	}
	approval := a.Approvals.OfTaints(question)
	if approval == nil {
		return question
	}
	a.options.ReplaceTainted, a.outcome.ApprovedBy = true, approval.By
	return nil
}

// newCase returns what the guards know of the whole roster, without the workspace's facts.
func (a *Attempt) newCase() guard.Case {
	c := guard.Case{Task: a.task, Destroy: a.Destroy, Population: a.population(), Resources: a.outcome.Resources}
	if hold := a.Memory.Hold; hold != nil && hold.Resources > 0 {
		c.Resources = hold.Resources
	}
	if gate := a.desired.Gate; gate.IsPartial() {
		c.Freeze = &guard.Freeze{Reason: gate.Reason.Message, AllowsRemovals: gate.Removals, Versions: a.Memory.Basis.Versions}
	}
	if a.lastApplied == nil {
		c.Awaited = roster.OrderedError(a.desired.Roster.Standings, false)
		c.Forgotten = len(a.Memory.Applied.Sources) == 0
	}
	return c
}

// plan makes the plan to apply, and returns the questions about it that nobody has answered.
func (a *Attempt) plan(c guard.Case) (open []guard.Question, err *failure.Error) {
	c.Facts = a.facts
	leaving, err := a.measureRemoval(&c)
	if err != nil {
		return nil, err
	}
	planned := a.doInWorkspace(Plan{Spec: a.spec, Options: a.options, Purpose: workspace.ToApply})
	if planned.Err != nil {
		return nil, planned.Err
	}
	a.latestPlan = planned.Plan
	if open, err = a.judge(c, planned.Plan); err == nil && c.Removal.ID != "" {
		if approval := a.approvalOf(&failure.Error{Code: failure.GuardTripped, Subject: c.Removal.ID}, planned.Plan); approval != nil {
			a.approvedRemoval = a.withEarlierRemoval(leaving, c.Removal.Destroys, approval.By)
		}
	}
	if len(open) == 0 && c.Removal.Approved > 0 {
		a.outcome.ApprovedBy = cmp.Or(a.outcome.ApprovedBy, a.earlierRemoval().By)
	}
	return open, err
}

// judge returns the questions about a plan that nobody has answered.
func (a *Attempt) judge(c guard.Case, plan *state.Plan) (open []guard.Question, err *failure.Error) {
	if c.HasPolicy() && plan.HasChanges() {
		asked := a.do(AskPolicy{plan})
		if asked.Err != nil {
			return nil, asked.Err
		}
		c.Policy = asked.Objection
	}
	for _, question := range guard.Judge(c, plan) {
		switch approval := a.approvalOf(question, plan); {
		case !question.IsHeld():
			return nil, question
		case approval == nil:
			open = append(open, question)
		default:
			a.outcome.ApprovedBy = approval.By
			a.options.TakeOver = a.options.TakeOver || question.Has(failure.StateShared)
		}
	}
	return open, nil
}

// approvalOf returns the approval that answers a question about a plan, or about the whole that the plan is a part of. It may be nil.
func (a *Attempt) approvalOf(question guard.Question, plan *state.Plan) *state.Approval {
	approval := a.Approvals.OfPlan(question, plan)
	if approval == nil && a.wholePlan != nil && plan.LosesNoMoreThan(a.wholePlan) {
		return a.Approvals.OfPlan(question, a.wholePlan)
	}
	return approval
}

// describe gives the outcome the latest plan, for somebody to read.
func (a *Attempt) describe() *failure.Error {
	described := a.doInWorkspace(Describe{})
	if described.Err == nil {
		a.outcome.Plan = described.Plan.WithoutSecrets()
		a.outcome.Plan.OutputValues = described.Plan.OutputValues // which only a preview has
	}
	return described.Err
}

// noteApplyResult records what the device has after an apply.
func (a *Attempt) noteApplyResult(done StepResult) {
	a.spendRemoval(a.countSpent(done.Result))
	o := &a.outcome
	if a.facts.Versions != nil {
		o.Basis.Versions = a.facts.Versions.ID
	}
	o.Snapshot, o.Reached, a.mayHaveReached, a.withheldInstances = a.spec.Data, nil, nil, nil
	switch unfinished := slices.Concat(done.Result.Failure.Unfinished, done.Result.Withheld); {
	case done.Err != nil:
		a.noteFailedApply(unfinished, done.Err)
	case len(done.Result.Withheld) > 0:
		a.noteWithheld(unfinished)
	default:
		o.Basis.Outputs, o.Basis.UsesOutputs, o.Basis.UsesWeights = done.Result.Outputs, a.facts.TakesOutputs, a.facts.TakesWeights
		o.Basis.HadObjects = done.Result.StateVersion != nil && done.Result.StateVersion.Resources > 0
	}
	a.knowsHowFar = done.Err == nil && len(done.Result.Withheld) == 0 || o.Reached != nil && !done.Result.Failure.Unaccounted
}

// planFromState plans other instances than the spec's, from the state alone.
func (a *Attempt) planFromState(instances roster.Instances) StepResult {
	spec := a.spec
	spec.Data = spec.Data.WithServices(instances)
	return a.doInWorkspace(Plan{Spec: spec, Purpose: workspace.ToCount})
}
