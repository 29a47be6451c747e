package simulation

import (
	"fmt"
	"strings"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
)

// This file writes what a seed that is replayed prints.

func describeSettings(t *task) string {
	s, limit := t.settings, func(n *int) string {
		if n == nil {
			return "none"
		}
		return fmt.Sprint(*n)
	}
	return fmt.Sprintf("after %v, watches %s of %s, module %+v, %s, buffer %t, %+v, max_destroy %s, max_destroy_percent %s, min_instances %d, require_approval %t, "+
		"on_trip %q, command %v, hooks %v, drift %q, refresh %s, schedule %v, freeze %t, -once %t, device %s",
		s.DependsOn, t.watches, t.consul.registered, t.infra.module, t.infra.pairs, s.BufferPeriod.Enabled, s.Instances, limit(s.Guard.MaxDestroy), limit(s.Guard.MaxDestroyPercent),
		s.Guard.MinInstances, s.Guard.RequireApproval, s.OnTrip, s.GuardCommand, s.AfterApply, s.Drift.Action, s.Refresh, s.Condition.Schedule, t.freeze != nil, t.once, t.infra.device)
}

// noteStep leaves out news that has made no difference.
func (o *owner) noteStep(e machine.Event, before machine.View, effects []machine.Effect) {
	if o.trace == nil {
		return
	}
	var done []string
	for _, effect := range effects {
		if _, isRoutine := effect.(machine.Trust); !isRoutine {
			done = append(done, describe(effect))
		}
	}
	switch e.(type) {
	case machine.Observed, machine.Constrained, machine.Tick:
		if len(done) == 0 && before.State == o.view.State {
			return
		}
	}
	var standings []string
	for _, s := range o.view.Placements.Unsettled() {
		standings = append(standings, s.ID+" "+string(s.Kind)+"/"+string(s.OnDevice))
	}
	o.note("%s: %s -> %s %v %s", o.member, describe(e), o.view.State, standings, strings.Join(done, "; "))
}

func (j *job) noteStepOfAttempt(last attempt.StepResult, next attempt.Step) {
	if j.trace == nil {
		return
	}
	if last.Err != nil {
		j.note("      fails: %v", last.Err)
	} else if last.Plan != nil {
		j.note("      %s", last.Plan.ID)
	}
	switch next.(type) {
	case attempt.Read, attempt.ShowIntent, attempt.ShowProgress, attempt.Open, attempt.Repair, attempt.Plan, attempt.Apply, attempt.Hooks, attempt.Remove:
		j.note("    %s", describe(next))
	}
}

func describe(e any) string {
	switch e := e.(type) {
	case machine.Observed:
		return fmt.Sprint("Observed ", e.Digests.All, " ", e.Err)
	case machine.Defined:
		return fmt.Sprint("Defined exists=", e.Definition != nil, " enabled=", e.Definition != nil && e.Definition.Task.Enabled)
	case machine.Asked:
		return fmt.Sprint("Asked ", e.Request.ID, " ", e.Request.Kind, " override=", e.Request.Override, e.Request.Only, " ", e.Request.Plan)
	case machine.Finished:
		return fmt.Sprint("Finished ", e.Err)
	case machine.Start:
		return "Start " + string(e.Params.Kind)
	case machine.Reply:
		return fmt.Sprint("Reply ", e.To, " ", e.Run.Result, " ", e.Err)
	case machine.Notify:
		return "Notify " + e.Event.Kind
	case machine.Ended:
		return fmt.Sprint("Ended ", e.Run.Trigger.Kind, " ", e.Run.Result)
	case attempt.ShowIntent:
		return fmt.Sprint("ShowIntent ", e.Progress.Instances)
	case attempt.ShowProgress:
		return fmt.Sprint("ShowProgress ", e.Progress.Instances, e.Progress.Evicts)
	case attempt.Plan:
		return fmt.Sprint("Plan ", poolOf(e.Spec.Data), " ", [...]string{"to apply", "to check", "to count"}[e.Purpose])
	case attempt.Apply:
		return fmt.Sprint("Apply ", poolOf(e.Spec.Data), " destroy=", e.Options.Destroy, " no-refresh=", e.Options.SkipRefresh)
	}
	_, name, _ := strings.Cut(fmt.Sprintf("%T", e), ".")
	return name
}
