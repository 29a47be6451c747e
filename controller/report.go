package controller

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Skipped is the result of a disabled task in a Report.
const Skipped state.Result = "disabled"

// Report is what came of one task in Once, over all its runs.
type Report struct {
	Task     string          `json:"task"`
	Result   state.Result    `json:"result"`
	Error    *failure.Error  `json:"error,omitempty"`
	Counts   state.Counts    `json:"counts"`
	Changes  []state.Change  `json:"changes"`
	Attempts []state.Attempt `json:"attempts"`
	Codes    []failure.Code  `json:"codes"` // of every attempt that failed, without repeats
	Adopted  []string        `json:"adopted,omitempty"`
	InDoubt  []state.Doubt   `json:"in_doubt,omitempty"`
	Plan     *state.Plan     `json:"plan,omitempty"` // that is held, or that was previewed
	Seconds  float64         `json:"seconds"`

	ProviderUse []state.ProviderUse `json:"provider_use,omitempty"` // of the last run
	Instances   []state.Standing    `json:"instances,omitempty"`    // that are not applied as Consul has them

	// These are set only by Inspect.
	KeptBack *failure.Error `json:"kept_back,omitempty"` // the freeze, pause or dependency that the plan would wait for
	Also     []string       `json:"also,omitempty"`      // the changes that the plan does not show
}

// previewHorizon is how long after a preview its run is taken to come, at the latest.
const previewHorizon = 15 * time.Minute

// HasChanges reports whether the task has changed anything or, in a preview, whether it would.
func (r Report) HasChanges() bool {
	endsSoon := func(s state.Standing) bool {
		return !s.Until.IsZero() && s.Kind != state.Gated && time.Until(s.Until) < previewHorizon
	}
	return r.Counts.Any() || len(r.Also) > 0 || r.Plan != nil && (r.Plan.HasChanges() || slices.ContainsFunc(r.Plan.Instances, endsSoon))
}

// newReport returns the report of a task that has yet to do anything.
func newReport(task string) Report {
	return Report{Task: task, Changes: []state.Change{}, Attempts: []state.Attempt{}, Codes: []failure.Code{}}
}

// Fail records the failure that ended the task.
func (r *Report) Fail(err *failure.Error) {
	r.Result, r.Error = state.Failed, err
	switch err.Code {
	case failure.Interrupted:
		r.Result = state.Interrupted
	case failure.Frozen, failure.Paused, failure.AwaitsDependency:
		r.Result = state.Held
	}
	r.addCode(err)
}

func (r *Report) addCode(err *failure.Error) {
	if err != nil && !slices.Contains(r.Codes, err.Code) {
		r.Codes = append(r.Codes, err.Code)
	}
}

func (r *Report) add(run state.Run) {
	r.InDoubt = slices.DeleteFunc(r.InDoubt, func(doubt state.Doubt) bool { return slices.Contains(run.Settled, doubt.Address) })
	r.InDoubt = append(r.InDoubt, run.InDoubt...)
	if run.Trigger.Kind == state.TriggerRecovered {
		return
	}
	r.Result, r.Error, r.Counts = run.Result, run.Error, r.Counts.Plus(run.Counts)
	r.Changes, r.Attempts, r.Adopted = append(r.Changes, run.Changes...), append(r.Attempts, run.Attempts...), append(r.Adopted, run.Adopted...)
	r.ProviderUse = run.ProviderUse
	for _, attempt := range run.Attempts {
		r.addCode(attempt.Error)
	}
}
