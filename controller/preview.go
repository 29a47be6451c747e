package controller

import (
	"context"
	"errors"
	"io"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/slots"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// PreviewOptions say what is to be planned, if not an ordinary run.
type PreviewOptions struct {
	Destroy  bool
	Upgrade  bool            // with the newest module and providers that the task allows
	To       *state.Versions // in the place of the newest
	State    state.Choice    // as if it had settled a state_conflict
	Approved string          // the ID of a hold with no plan, as if that were approved

	// These are for Inspect.
	guarded      bool               // the destroy is a set's
	constraints  roster.Constraints // from the other tasks
	dependencies OutputsReader      // in the place of the states
	recorded     *snapshot.Snapshot // in the place of Consul, with an empty state
}

// Preview plans a task, which need not exist, by the steps of a run, as if no freeze, pause
// or other task kept it back. It changes nothing, and keeps to provider_limit and max_parallel_tasks.
func (c *Controller) Preview(ctx context.Context, task config.Task, o PreviewOptions) (*state.Plan, error) {
	c.maskSecrets(task)
	if existing, err := c.Task(task.Name); err == nil {
		task.WorkingDir = existing.Task.WorkingDir
	}
	params, err := c.previewParams(ctx, task, o)
	if err != nil {
		return nil, err
	}
	if o.dependencies == nil {
		o.dependencies = c.Dependencies(task)
	}
	if o.recorded != nil {
		return c.plan(ctx, params, planSteps{watches: recordedInput{*o.recorded}, dependencies: o.dependencies}, o)
	}
	release, err := c.options.Driver.Limiter().Run(ctx, limit.Of(params.Definition.Providers...), limit.WaitOptions{})
	if err != nil {
		return nil, err
	}
	defer release()

	newData := make(chan struct{}, 1)
	watches := c.ports.watches.Subscribe(task, func() { wait.Wake(newData) })
	defer watches.Close()
	return c.plan(ctx, params, planSteps{watches: watches, newData: newData, dependencies: o.dependencies, tasks: allTasks{c}}, o)
}

func (c *Controller) previewParams(ctx context.Context, task config.Task, o PreviewOptions) (params attempt.Params, err error) {
	params = attempt.Params{
		Kind: attempt.Preview, Definition: &roster.Definition{Task: task, Providers: c.Config().ProvidersOf(task)},
		Roster: roster.Options{Override: true, Unbuffered: true},
	}
	if o.recorded == nil {
		params.Memory, _, err = c.newestMemory(ctx, task)
	}
	switch hold := params.Memory.Hold; {
	case o.State != "":
		params.Approvals = guard.Approvals{{Code: failure.StateConflict, State: o.State}}
	case hold != nil && hold.ID == o.Approved:
		params.Approvals = guard.Approvals{{Code: hold.Reason.Code, Input: hold.Input, Subject: hold.Reason.Subject}}
	}
	switch hold := params.Memory.Hold; {
	case o.Destroy:
		params.Destroy = &guard.Destroy{Guarded: o.guarded}
	case o.Upgrade:
		params.Upgrade = &workspace.Upgrade{To: o.To}
	case hold != nil && hold.Upgrade != nil: // which the next run goes on with
		params.Upgrade = &workspace.Upgrade{To: hold.Upgrade}
	}
	return params, err
}

// memoryOf returns this host's memory of a task.
func (c *Controller) memoryOf(ctx context.Context, task config.Task) (state.Memory, error) {
	if c.options.Scratch && task.RenamedFrom != "" {
		if err := c.options.Store.Rename(ctx, task.RenamedFrom, task.Name); err != nil {
			return state.Memory{}, err
		}
	}
	memory, err := c.options.Store.Memory(ctx, task.Name)
	if errors.Is(err, store.ErrDamaged) { // it is then as on a new host
		return state.Memory{}, nil
	}
	return memory, err
}

// plan takes a preview's steps in a scratch workspace.
func (c *Controller) plan(ctx context.Context, params attempt.Params, s planSteps, o PreviewOptions) (*state.Plan, error) {
	slot, task := c.slots.NewSlot(), params.Definition.Task
	if err := slot.Take(ctx, task, limit.WaitOptions{}); err != nil {
		return nil, err
	}
	defer slot.Free()
	s.watchdog = slots.StartWatchdog(slot, func(machine.Event) {})
	defer s.watchdog.Pause()
	s.definition, s.waitCtx, s.workCtx, s.waitsOut = params.Definition, ctx, ctx, func(error) bool { return false }
	s.oldestInSet = func() []config.Task { return c.definitions.oldestInSet(params) }
	s.credentials = &credentials{resolve: c.ports.resolve}
	defer s.credentials.free()
	defer s.closeWorkspace()

	done := s.credentials.retryForLease(ctx, func() attempt.Done {
		return takeSteps(ctx, params, c.options.Redactor, func(step attempt.Step) (r attempt.StepResult, err error) {
			switch step.(type) {
			case attempt.Lock:
				s.planner = c.options.Driver.Preview(task, o.recorded != nil, s.watchdog.Writer(io.Discard))
			case attempt.Read:
				r, err = s.carryOut(step)
				r.Constraints = o.constraints
			case attempt.Prepared: // there is no task to tell
			default:
				r, err = s.carryOut(step)
			}
			return r, err
		})
	})
	if done.Err != nil {
		return nil, done.Err
	}
	return done.Outcome.Plan, nil
}

// recordedInput is data from a file, in the place of a task's watches.
type recordedInput struct{ data snapshot.Snapshot }

func (r recordedInput) Read() (reading, error)               { return r, nil }
func (r recordedInput) Snapshot() (snapshot.Snapshot, error) { return r.data, nil }
func (r recordedInput) Instances() (count int, watched bool) {
	return len(r.data.Services), len(r.data.Services) > 0
}
func (recordedInput) Digests() roster.Digests       { return roster.Digests{All: "recorded"} }
func (recordedInput) InstanceKeys() map[string]bool { return nil }
func (recordedInput) DigestsWithoutInstances() (_, _ string, instancesTrigger bool) {
	return "", "", true
}
func (recordedInput) Summary() snapshot.Summary                       { return snapshot.Summary{} }
func (recordedInput) Omission() *failure.Error                        { return nil }
func (recordedInput) Verify(context.Context, *snapshot.Summary) error { return nil }
func (recordedInput) Refresh(context.Context, ...string) error        { return nil }
func (recordedInput) Trust()                                          {}
func (recordedInput) Close()                                          {}
