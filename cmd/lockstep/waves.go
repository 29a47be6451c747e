package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file says which tasks are in which wave of a rollout, and what a wave needs to pass.

type wavePolicy struct {
	selectors     *[]string
	check         string
	bake, timeout time.Duration
}

func wavePolicyFlags(flags *flag.FlagSet) *wavePolicy {
	p := &wavePolicy{selectors: repeatedFlag(flags, "wave", "The next wave: the tasks with a label, as `NAME=VALUE`, or a task or a set by its name. May be repeated.")}
	flags.StringVar(&p.check, "check", "", "After each wave, run the program in this `FILE`, which must exit 0. It gets LOCKSTEP_WAVE and LOCKSTEP_TASKS.")
	flags.DurationVar(&p.bake, "bake", 0, "Watch each wave for this `DURATION` before its check.")
	flags.DurationVar(&p.timeout, "timeout", 5*time.Minute, "Fail a wave if its check, or the wait for its tasks to be in step or for the daemon, takes over this `DURATION`.")
	return p
}

func (p *wavePolicy) isGiven() bool { return len(*p.selectors) > 0 || p.check != "" || p.bake != 0 }

func (p *wavePolicy) validate() error {
	if p.bake < 0 || p.timeout <= 0 {
		return errors.New("-bake can't be negative, and -timeout must be above 0")
	}
	if p.check == "" {
		return nil
	}
	if _, err := exec.LookPath(p.check); err != nil {
		return fmt.Errorf("-check takes a program, with no arguments: %w", err)
	}
	return nil
}

type wave struct {
	name  string
	tasks []string
}

// split puts each task into the first wave that selects it. A wave with none
// is an error: a typo would otherwise leave the release without its canary.
func (p *wavePolicy) split(tasks []api.TaskStatus) (waves []wave, _ error) {
	for _, selector := range *p.selectors {
		selects := func(task api.TaskStatus) bool {
			return selector != "" && (task.TaskName == selector || task.Set == selector)
		}
		if strings.Contains(selector, "=") {
			labels, err := config.ParseLabels([]string{selector})
			if err != nil {
				return nil, err
			}
			selects = func(task api.TaskStatus) bool { return task.HasLabels(labels) }
		}
		selected := slices.DeleteFunc(slices.Clone(tasks), func(task api.TaskStatus) bool { return !selects(task) })
		if len(selected) == 0 {
			return nil, fmt.Errorf("the wave %q has no task: it takes those that are selected, enabled and in no earlier wave", selector)
		}
		waves, tasks = append(waves, wave{selector, namesOf(selected)}), slices.DeleteFunc(slices.Clone(tasks), selects)
	}
	if len(tasks) > 0 {
		waves = append(waves, wave{"rest", namesOf(tasks)})
	}
	return waves, nil
}

func (p *wavePolicy) runCheck(ctx context.Context, term *terminal, w wave) error {
	if p.check == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	check := exec.CommandContext(ctx, p.check)
	check.Env = append(os.Environ(), "LOCKSTEP_WAVE="+w.name, "LOCKSTEP_TASKS="+strings.Join(w.tasks, " "))
	check.Stdout, check.Stderr, check.WaitDelay = term.stdout, term.stderr, time.Second
	switch err := check.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // it has exited 0, and left a child running
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the check did not end within %s", p.timeout)
	default:
		return fmt.Errorf("the check failed: %w", err)
	}
}

// whyNotReady says why a task would refuse its wave, or returns "". One that
// is failing may take part, since the release may be its fix.
func whyNotReady(task api.TaskStatus, override bool) string {
	switch {
	case task.Unanswered:
		return "no member answers for it"
	case task.Hold != nil:
		return fmt.Sprintf("it is held: %v", task.Hold.Reason)
	case task.Gate != nil && task.Gate.Code != failure.AwaitsDependency && !override:
		return fmt.Sprintf("it is %s: %s; -override passes that", task.Gate.Code, task.Gate.Reason)
	}
	return ""
}

// faultOf returns what fails the wave of a task that has been upgraded to some versions, or nil.
func faultOf(task api.TaskStatus, versions *state.Versions) error {
	switch {
	case task.Unanswered || task.CurrentRun != "":
		return nil
	case !task.Enabled:
		return errors.New("it has been disabled")
	case task.Hold != nil:
		return fmt.Errorf("it is held: %w", task.Hold.Reason)
	case len(task.RecentResults) > 0 && task.RecentResults[0] == state.Failed && task.Error != nil:
		return fmt.Errorf("a run has failed: %w", task.Error)
	case task.Versions != nil && len(versions.Differences(task.Versions)) > 0:
		return fmt.Errorf("it has moved to other versions: %s", task.Versions)
	}
	return nil
}

// isInStep is also true of a task that has succeeded since an earlier look, as a busy one may never be at rest.
func isInStep(task, earlier api.TaskStatus) bool {
	isAtRest := task.Phase == controller.Idle || task.CurrentRun == "" && task.OutOfStepSince.IsZero()
	hasSucceeded := !earlier.LastSuccess.IsZero() && task.LastSuccess.After(earlier.LastSuccess)
	return !task.Unanswered && task.Error == nil && (isAtRest || hasSucceeded)
}
