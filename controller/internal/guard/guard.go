// Package guard decides whether a plan may be applied. It has one ordered list of
// rules, for runs and previews alike, and what a rule objects to is a question for an operator.
package guard

import (
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Case is all that a plan is judged by.
type Case struct {
	Task       *config.Task
	Facts      workspace.Facts
	Destroy    *Destroy // nil for an apply
	Population Population
	Removal    Removal
	Freeze     *Freeze // nil unless one lets the change through

	// Resources, if set, is how many there were when the task was first held.
	// Additions that have gone in since must not water a removal down.
	Resources int
	// Where it is not known what the task has applied, an instance that is left out may have objects.
	// Awaited says why one is left out for a dependency, and Quarantined why one is for its failure.
	Awaited, Quarantined *failure.Error
	// Forgotten means that nothing is known of what the task has applied.
	Forgotten bool
	// Policy is what the guard's command has against the plan, once it has been asked.
	Policy *failure.Error
}

// Destroy is a request to destroy all that a task has made.
type Destroy struct {
	Shown string // the ID of the only plan that may be applied; empty for any
	// Guarded marks one that no person has asked for, and that the task's guards judge.
	Guarded bool
}

// Population counts the instances that a task is left with, once the change is whole.
type Population struct {
	Instances int
	Watched   bool // false for a task that watches no services
	// Drained of the Served instances are to drain, which takes their traffic as a destroy would.
	Drained, Served int
}

// Removal is for instances that have left Consul together, and leave the device over several runs.
type Removal struct {
	ID        string // a digest of their keys; empty if this plan is all there is to it
	Instances int
	Destroys  int // by this plan and the later ones together
	Undone    int // of the plan's own destroys, by the later run that moves their instances
	Approved  int // of those destroys, or of the plan's own, in answer to an earlier run
}

// Freeze is one that allows additions or removals.
type Freeze struct {
	Reason         string
	AllowsRemovals bool
	Versions       string // the ID of those that the task last applied
}

// Question is why a plan is held. An approval answers exactly one.
type Question = *failure.Error

type rule struct {
	applies func(Case) bool
	judge   func(Case, *state.Plan) Question // returns nil if it has no objection
}

// rules are in the order in which they are put to an operator.
var rules = []rule{
	{func(c Case) bool { return c.Facts.OtherDaemon != nil }, holdIfStateShared},
	{func(c Case) bool { return c.Destroy != nil }, refuseOutdatedDestroy},
	{func(c Case) bool { return c.Quarantined != nil }, refuseBlindQuarantine},
	{func(c Case) bool { return c.Freeze != nil }, holdIfPastFreeze},
	{Case.hasLimits, holdIfPastLimits},
	{func(c Case) bool { return c.Awaited != nil }, holdIfAwaitedHasObjects},
	{Case.HasPolicy, func(c Case, _ *state.Plan) Question { return c.Policy }},
	{func(c Case) bool { return c.Destroy == nil && len(c.Facts.Substitutes) > 0 }, holdForSubstitutes},
	{func(c Case) bool { return c.Destroy == nil && len(c.Facts.Retyped) > 0 }, holdIfRetyped},
	{func(c Case) bool { return c.Destroy == nil && c.Facts.Inherited }, holdIfFirstRunDestroys},
	{func(c Case) bool { return c.Destroy == nil && c.Facts.Restored && c.Forgotten }, holdIfLossMayRemove},
	{func(c Case) bool { return c.isGuarded() && c.Task.Guard.RequireApproval }, holdForApproval},
}

// NeedsPlan reports whether any rule applies. If none does, a run pays for no separate plan.
func NeedsPlan(c Case) bool {
	return slices.ContainsFunc(rules, func(r rule) bool { return r.applies(c) })
}

// Judge returns the questions that a plan raises. All that the rules say of
// one topic is one question, so that whoever answers it has heard every reason.
func Judge(c Case, plan *state.Plan) (questions []Question) {
	for _, r := range rules {
		if !r.applies(c) {
			continue
		}
		objection := r.judge(c, plan)
		if objection == nil {
			continue
		}
		if i := slices.IndexFunc(questions, func(q Question) bool { return sameTopic(q.Code, objection.Code) }); i >= 0 {
			questions[i] = withReason(questions[i], objection)
		} else {
			questions = append(questions, objection)
		}
	}
	return questions
}

func withReason(question, more Question) Question {
	news := slices.DeleteFunc(slices.Clone(more.Evidence), func(line string) bool { return slices.Contains(question.Evidence, line) })
	return question.With("also, %s", strings.Join(append([]string{more.Message}, news...), "; "))
}

// isGuarded is false of a destroy that a person has asked for.
func (c Case) isGuarded() bool { return c.Destroy == nil || c.Destroy.Guarded }

// HasPolicy reports whether the guard's command is to be asked about a plan that has changes.
func (c Case) HasPolicy() bool { return c.isGuarded() && len(c.Task.GuardCommand) > 0 }

// LimitsDestroys reports whether the task has a limit on what is destroyed.
func (c Case) LimitsDestroys() bool {
	return c.isGuarded() && (c.Task.Guard.MaxDestroy != nil || c.Task.Guard.MaxDestroyPercent != nil)
}

func (c Case) hasLimits() bool { return c.LimitsDestroys() || c.hasTooFew() }

func (c Case) hasTooFew() bool {
	return c.Destroy == nil && c.Population.Watched && c.Population.Instances < c.Task.Guard.MinInstances
}
