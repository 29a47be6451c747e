package controller

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// stuckLimit is how long a reload waits when all its tasks that have yet to run wait for Consul, an owner or another task.
const stuckLimit = 10 * time.Second

// Baseline is the tasks as they were defined before a reload.
type Baseline struct {
	tasks map[string]*roster.Definition
	sets  []config.TaskSet
}

// Baseline returns the tasks' definitions as they are now.
func (c *Controller) Baseline() Baseline {
	b := Baseline{tasks: map[string]*roster.Definition{}, sets: c.Config().TaskSets}
	for _, w := range c.allWorkers() {
		b.tasks[w.name] = w.mailbox.latest().Definition
	}
	return b
}

// Reloaded is what has come of one task that a reload has changed.
type Reloaded struct {
	Task      string
	Run       *state.Run
	Err       *failure.Error // the run's, or why there was none
	Elsewhere bool           // another member runs it, by its own files
}

// AwaitReload returns once each enabled task that is new or changed has run, or can't. It causes no run itself.
func (c *Controller) AwaitReload(ctx context.Context, before Baseline, hasOtherOwner func(task string) bool) ([]Reloaded, error) {
	if c.options.Shared != nil && !reflect.DeepEqual(before.sets, c.Config().TaskSets) {
		err := c.sets.discover(ctx)
		c.sets.wake() // discover may have taken a wake-up that was for the sets' loop
		if err != nil {
			return nil, err
		}
	}
	awaited := c.Baseline().tasks
	maps.DeleteFunc(awaited, func(name string, now *roster.Definition) bool { return now == before.tasks[name] })

	var ended []Reloaded
	for lastProgress := time.Now(); len(awaited) > 0; {
		var stuck []Reloaded
		for name := range awaited {
			switch r, progress := c.reloadProgressOf(name, hasOtherOwner); progress {
			case hasEnded:
				ended = append(ended, r)
				delete(awaited, name)
			case needsNoRun:
				delete(awaited, name)
			case isStuck:
				stuck = append(stuck, r)
			case isUnderWay:
				lastProgress = time.Now()
			}
		}
		if time.Since(lastProgress) > stuckLimit {
			ended, awaited = append(ended, stuck...), nil
		}
		if len(awaited) > 0 && !wait.Sleep(ctx, 50*time.Millisecond) {
			return nil, context.Cause(ctx)
		}
	}
	slices.SortFunc(ended, func(a, b Reloaded) int { return cmp.Compare(a.Task, b.Task) })
	return ended, nil
}

type reloadProgress int

const (
	isUnderWay reloadProgress = iota
	isStuck
	hasEnded
	needsNoRun
)

func (c *Controller) reloadProgressOf(name string, hasOtherOwner func(task string) bool) (Reloaded, reloadProgress) {
	r := Reloaded{Task: name}
	w, err := c.worker(name)
	if err != nil {
		return r, needsNoRun
	}
	latest := w.mailbox.latest().Definition
	_, view, remote := w.mailbox.shownTask()
	run, takenUp := view.FirstRunOf(latest)
	switch {
	case latest == nil || !latest.Task.Enabled:
		return r, needsNoRun
	case run != nil:
		r.Run, r.Err = run, run.Error
		return r, hasEnded
	case remote && hasOtherOwner(name):
		r.Elsewhere = true
		return r, hasEnded
	case view.State == machine.Standby:
		r.Err = cmp.Or(view.Error, failure.New(failure.Interrupted, "no daemon runs the task just now"))
		return r, isStuck
	case !takenUp:
		return r, isUnderWay
	case view.State == machine.WaitingForConsul && view.InOutage():
		r.Err = view.Error
		return r, isStuck
	case view.State != machine.Gated:
		return r, isUnderWay
	case view.Gate == nil:
		r.Err = failure.New(failure.AwaitsDependency, "its instances wait for another task")
		return r, isStuck
	case view.Gate.Reason.Has(failure.AwaitsDependency):
		r.Err = view.Gate.Reason
		return r, isStuck
	}
	r.Err = view.Gate.Reason
	return r, hasEnded
}
