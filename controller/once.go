package controller

import (
	"context"
	"slices"
	"sync"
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
}

// NewReport returns the report of a task that has yet to do anything.
func NewReport(task string) Report {
	return Report{Task: task, Changes: []state.Change{}, Attempts: []state.Attempt{}, Codes: []failure.Code{}}
}

// Fail records the failure that ended the task.
func (r *Report) Fail(err *failure.Error) {
	r.Result, r.Error = state.Failed, err
	if err.Code == failure.Interrupted {
		r.Result = state.Interrupted
	}
	r.addCode(err)
}

func (r *Report) addCode(err *failure.Error) {
	if err != nil && !slices.Contains(r.Codes, err.Code) {
		r.Codes = append(r.Codes, err.Code)
	}
}

func (r *Report) add(run state.Run) {
	r.InDoubt = append(r.InDoubt, run.InDoubt...)
	if run.Trigger.Kind == state.TriggerRecovered {
		return
	}
	r.Result, r.Error, r.Counts = run.Result, run.Error, r.Counts.Plus(run.Counts)
	r.Changes, r.Attempts, r.Adopted = append(r.Changes, run.Changes...), append(r.Attempts, run.Attempts...), append(r.Adopted, run.Adopted...)
	for _, attempt := range run.Attempts {
		r.addCode(attempt.Error)
	}
}

// Once runs the named tasks, or all, until each has succeeded or is not worth
// another try. onConflict, if set, is the answer to any state_conflict.
func (c *Controller) Once(ctx context.Context, names []string, onConflict state.Choice) ([]Report, error) {
	if len(names) == 0 {
		for _, status := range c.Tasks() {
			names = append(names, status.Task.Name)
		}
	}
	var runners []*runner
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		r, err := c.runner(name)
		if err != nil {
			return nil, err
		}
		runners = append(runners, r)
	}

	reports := make([]Report, len(runners))
	var running sync.WaitGroup
	for i, r := range runners {
		running.Go(func() {
			begun := time.Now()
			reports[i] = NewReport(r.name)
			l := newLoop(r, nil)
			defer l.close()
			l.once = &reports[i]
			if err := l.converge(ctx, onConflict); err != nil {
				l.once.Fail(failure.From(err, failure.HostError))
			}
			l.once.Seconds = time.Since(begun).Seconds()
		})
	}
	running.Wait()
	return reports, nil
}

// converge returns an error only where no run has said what went wrong.
func (l *loop) converge(ctx context.Context, onConflict state.Choice) error {
	task := l.definition().task
	if !task.Enabled {
		l.once.Result = Skipped
		return nil
	}
	if err := l.load(ctx); err != nil {
		return err
	}
	if onConflict != "" {
		l.memory.Approval = &state.Approval{By: "-on-state-conflict", Code: failure.StateConflict, State: onConflict}
		defer func() { // it is for this once
			l.memory.Approval = nil
			l.saveMemory(ctx)
		}()
	}

	for {
		next := l.step(ctx)
		switch {
		case l.once.Result == state.Succeeded, l.once.Result == state.Interrupted:
			return nil
		case ctx.Err() != nil:
			return failure.New(failure.Interrupted, "stopped before the task had converged")
		case l.blocked != nil:
			next = earliest(l.since, l.retries.since).Add(task.Retry.Timeout)
			if l.blocked.Code.Class() == failure.Permanent || reached(next, time.Now()) {
				return l.blocked
			}
		case l.retries.failing() && l.retries.exhausted(task.Retry):
			if hold := l.memory.Hold; hold != nil {
				l.once.Plan = hold.Plan
			}
			return nil
		}
		l.wait(ctx, next)
	}
}
