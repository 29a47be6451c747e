package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/hooks"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/slots"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch"
)

// This file carries out the steps that runs and previews have in common. What step
// comes next is for package attempt to say, and nothing here decides anything.

// takeSteps has an attempt take its steps, until it is done.
func takeSteps(ctx context.Context, params attempt.Params, redactor *redact.Redactor, carryOut func(attempt.Step) (attempt.StepResult, error)) attempt.Done {
	a := attempt.New(params)
	defer a.Close()
	for last := (attempt.StepResult{}); ; {
		step := a.Next(time.Now(), last)
		if done, isLast := step.(attempt.Done); isLast {
			done.Outcome, done.Err = maskedOutcome(redactor, done.Outcome), redactor.Error(done.Err)
			return done
		}
		result, err := carryOut(step)
		result.Err = redactor.Error(failure.From(err, failure.HostError))
		result.CalledOff = failure.From(context.Cause(ctx), failure.Interrupted)
		last = result
	}
}

// maskedOutcome masks the secrets in the failures that the attempt has put together from Consul's text and a policy's.
func maskedOutcome(redactor *redact.Redactor, o attempt.Outcome) attempt.Outcome {
	o.Err, o.Omission, o.Questions = redactor.Error(o.Err), redactor.Error(o.Omission), slices.Clone(o.Questions)
	for i, question := range o.Questions {
		o.Questions[i] = redactor.Error(question)
	}
	if o.Plan != nil && o.Plan.WouldHold != nil {
		o.Plan.WouldHold = redactor.Error(o.Plan.WouldHold)
	}
	return o
}

// planSteps has what it takes to get as far as a plan.
type planSteps struct {
	definition   *roster.Definition
	watches      subscription
	newData      <-chan struct{}
	waitsOut     func(error) bool // reports whether a failed read is waited out
	credentials  *credentials
	dependencies OutputsReader
	watchdog     *slots.Watchdog
	oldestInSet  func() []config.Task
	tasks        workspace.Tasks // nil if no other task's state is to be read

	// A wait ends with waitCtx, and Terraform with workCtx.
	waitCtx, workCtx context.Context

	reading reading // the latest
	planner planner // while there is a workspace
}

func (s *planSteps) carryOut(step attempt.Step) (r attempt.StepResult, err error) {
	switch step := step.(type) {
	case attempt.Read:
		s.reading, err = s.awaitAnswer(step.Deadline)
		r.Reading = s.reading
	case attempt.CheckTrust:
		r.Baseline = step.Baseline
		err = s.checkTrust(step, &r.Baseline)
		if r.Stale = errors.Is(err, watch.ErrStale); r.Stale {
			err = nil
		}
	case attempt.ReadSecrets:
		if r.Providers, err = s.credentials.read(s.waitCtx, s.definition.Providers); err == nil {
			r.TooNew = s.credentials.held.TooNew()
		}
	case attempt.Open:
		step.Options.Elders, step.Options.Tasks = s.oldestInSet(), s.tasks
		r.Facts, r.Result, err = s.planner.Open(s.workCtx, step.Spec, step.Options)
	case attempt.ReadOutputs:
		r.Outputs, err = s.dependencies(s.workCtx)
	case attempt.Plan:
		s.watchdog.NoteActivity() // since some print nothing
		r.Plan, r.Result, err = s.planner.Plan(s.workCtx, step.Spec, step.Options, step.Purpose)
	case attempt.AskPolicy:
		r.Objection, err = hooks.AskPolicy(s.workCtx, s.definition.Task, step.Plan), context.Cause(s.workCtx)
	case attempt.Describe:
		r.Plan, r.Result, err = s.planner.Describe(s.workCtx)
	case attempt.Unlock:
		s.closeWorkspace()
	default:
		err = fmt.Errorf("there is no step %T here", step)
	}
	return r, err
}

func (s *planSteps) closeWorkspace() {
	if s.planner != nil {
		s.planner.Close()
		s.planner = nil
	}
}

var errSlowRead = failure.New(failure.ConsulUnreachable, "Consul gave no complete answer within %s", attempt.ReadLimit)

func (s *planSteps) awaitAnswer(deadline time.Time) (reading, error) {
	ctx, cancel := context.WithDeadlineCause(s.waitCtx, deadline, errSlowRead)
	defer cancel()
	for {
		reading, err := s.watches.Read()
		if !errors.Is(err, watch.ErrPending) && !s.waitsOut(err) {
			return reading, err
		}
		select {
		case <-s.newData:
		case <-ctx.Done():
			if consul.IsOutage(err) && errors.Is(context.Cause(ctx), errSlowRead) {
				return nil, err // it says more
			}
			return nil, context.Cause(ctx)
		}
	}
}

// checkTrust returns watch.ErrStale if Consul turns out to have newer data.
func (s *planSteps) checkTrust(step attempt.CheckTrust, baseline *snapshot.Summary) error {
	ctx, cancel := context.WithDeadlineCause(s.waitCtx, step.Deadline, errSlowRead)
	defer cancel()
	if step.Reread {
		_ = s.reading.Refresh(ctx) // Verify meets the same error if it matters
		if fresh, err := s.watches.Read(); err != nil || fresh.Digests() != s.reading.Digests() {
			return watch.ErrStale
		}
	}
	return s.reading.Verify(ctx, baseline)
}
