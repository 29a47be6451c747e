package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/order"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// OnceOptions vary a call of Once.
type OnceOptions struct {
	Tasks      []string     // or sets; none for all
	OnConflict state.Choice // if set, the answer to any state_conflict
	Wait       bool         // stay until drains and stable_for have ended
}

// Once runs tasks until each has succeeded or is not worth another try.
func (c *Controller) Once(ctx context.Context, options OnceOptions) ([]Report, error) {
	defer c.sets.close()
	if err := c.findTasks(ctx); err != nil {
		return nil, err
	}
	if c.owners.shared() { // a task may be disabled meanwhile, and one that these files lack may be in the members'
		ctx, stop := context.WithCancel(ctx)
		var watching sync.WaitGroup
		watching.Go(func() { watchStore(ctx, c.options.Store.AwaitOverrides, c.definitions.load) })
		defer watching.Wait()
		defer stop()
	} else {
		c.definitions.noteAbsent(ctx, c.knownNames())
	}
	_ = c.options.Store.Prune(ctx, time.Now()) // or else the next time
	workers, err := c.selectWorkers(options.Tasks)
	if err != nil {
		return nil, err
	}
	o := once{log: c.options.Log, progress: c.progress, OnceOptions: options, workers: workers, reports: map[string]*Report{}, repeated: map[pendingChange]bool{}, timers: map[taskInstance][]time.Time{}}
	for name := range workers {
		o.reports[name] = new(newReport(name))
	}
	o.run(ctx)

	destroy, _ := c.sets.retire(ctx)
	o.pass(ctx, destroy, noOrder, &destroyBySet)

	reports := []Report{}
	for _, name := range slices.Sorted(maps.Keys(workers)) {
		reports = append(reports, *o.reports[name])
	}
	return reports, nil
}

// findTasks adds the tasks that the sets would make now, and disables each that was disabled under its former name.
func (c *Controller) findTasks(ctx context.Context) error {
	if err := c.definitions.checkCycles(); err != nil { // no order could be found
		return err
	}
	err := c.sets.discover(ctx)
	for _, status := range c.Tasks() {
		if err == nil {
			err = c.definitions.carryDisabling(ctx, status.Task)
		}
	}
	return err
}

// once is the tasks of one call of Once, and what has come of them.
type once struct {
	log      hclog.Logger
	progress *order.Tracker
	OnceOptions
	workers map[string]*worker
	reports map[string]*Report
	// repeated has the instances for which a task has run again because a timer had ended during its run.
	repeated map[pendingChange]bool
	// timers has the end of each timer that an instance has had.
	timers map[taskInstance][]time.Time
}

// mostTimers ends the wait for an instance that flaps, or that a daemon with another configuration puts back each time.
const mostTimers = 3

type taskInstance struct{ task, key string }

type pendingChange struct {
	taskInstance
	onDevice state.Presence
}

// waitsFor names the tasks that one waits for.
type waitsFor func(taskset.Links) []string

func noOrder(taskset.Links) []string           { return nil }
func dependentsFirst(l taskset.Links) []string { return l.Dependents }

func dependenciesFirst(l taskset.Links) []string { return l.DependencyNames() }

// run goes through the tasks in order, and then again for what they, or with Wait their timers, have kept back.
func (o once) run(ctx context.Context) {
	for due := slices.Collect(maps.Keys(o.workers)); len(due) > 0; due = o.awaitTimer(ctx) {
		o.pass(ctx, due, dependenciesFirst, nil)
		o.runWaiting(ctx)
	}
	for name, waits := range o.awaited() {
		if report := o.reports[name]; report.Result == state.Succeeded {
			report.Fail(cmp.Or(roster.OrderedError(waits, false), roster.OrderedError(waits, true)).ForTask(name))
		}
	}
}

// runWaiting goes forwards for instances that come or move, and backwards for those that leave, for as long as that gets any further.
func (o once) runWaiting(ctx context.Context) {
	var before map[string][]state.Standing
	alike := func(a, b []state.Standing) bool {
		return slices.EqualFunc(a, b, func(a, b state.Standing) bool { return a.Key == b.Key && a.Reason == b.Reason })
	}
	for round, now := 0, o.awaited(); len(now) > 0 && !maps.EqualFunc(now, before, alike) && round <= len(o.workers); round++ {
		o.pass(ctx, o.withDependencies(o.awaiting(false)), dependenciesFirst, nil)
		o.pass(ctx, o.awaiting(true), dependentsFirst, nil)
		before, now = now, o.awaited()
	}
}

// withDependencies adds the dependencies that have succeeded, since an instance may have come after their runs.
func (o once) withDependencies(names []string) []string {
	for i := 0; i < len(names); i++ {
		links, _ := o.progress.View(names[i])
		for _, name := range links.DependencyNames() {
			if report := o.reports[name]; report != nil && report.Result == state.Succeeded && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// awaiting names the tasks that have only another to wait for.
func (o once) awaiting(leaving bool) (names []string) {
	for name, waits := range o.awaited() {
		if report := o.reports[name]; roster.OrderedError(waits, leaving) != nil && (report.Error == nil || report.Error.Code == failure.AwaitsDependency) {
			names = append(names, name)
		}
	}
	return names
}

// awaited has, by task, the instances that wait for another task. One that some task has on a timer is only waiting for that.
func (o once) awaited() map[string][]state.Standing {
	timed, waits := map[string]bool{}, map[string][]state.Standing{}
	for _, report := range o.reports {
		for _, s := range report.Instances {
			timed[s.Key] = timed[s.Key] || isTimed(s)
		}
	}
	for name, report := range o.reports {
		for _, s := range report.Instances {
			if s.Kind == state.Ordered && !timed[s.Key] {
				waits[name] = append(waits[name], s)
			}
		}
	}
	return waits
}

func isTimed(s state.Standing) bool {
	return !s.Until.IsZero() && (s.Kind == state.Draining || s.Kind == state.Kept || s.Kind == state.Waiting)
}

// timerEnd is zero for an instance with no drain or stable_for to stay for. One whose time ran out during the run is only pending.
func (o once) timerEnd(task string, s state.Standing) time.Time {
	policy, change := o.workers[task].task().Instances, pendingChange{taskInstance{task, s.Key}, s.OnDevice}
	switch {
	case isTimed(s):
		return s.Until
	case s.Kind == state.Pending && policy.Drain+policy.StableFor > 0 && !o.repeated[change]:
		o.repeated[change] = true
		return time.Now()
	}
	return time.Time{}
}

// countTimers notes a task's timers, and fails if one has begun again too often.
func (o once) countTimers(report *Report) *failure.Error {
	for _, s := range report.Instances {
		of := taskInstance{report.Task, s.Key}
		switch ends := o.timers[of]; {
		case !isTimed(s), slices.ContainsFunc(ends, s.Until.Equal):
		case len(ends) < mostTimers:
			o.timers[of] = append(ends, s.Until)
		default:
			return failure.New(failure.TimedOut, "the instance %q of %s has been waited for %d times, and is %s again", s.ID, s.Service, mostTimers, s.Kind).
				Advise("Either it comes and goes, or a daemon with another configuration undoes this job's work. Reload that daemon first.")
		}
	}
	return nil
}

// awaitTimer returns the tasks whose drain or stable_for has ended next, or none if there is nothing to stay for.
func (o once) awaitTimer(ctx context.Context) (due []string) {
	var first time.Time
	ends := map[string]time.Time{}
	for name, report := range o.reports {
		if report.Result != state.Succeeded && !report.Error.Has(failure.Quarantined) {
			continue
		}
		if endless := o.countTimers(report); endless != nil {
			report.Fail(endless)
			continue
		}
		for _, s := range report.Instances {
			if end := o.timerEnd(name, s); !end.IsZero() {
				first, ends[name] = roster.Earliest(first, end), roster.Earliest(ends[name], end)
			}
		}
	}
	if !o.Wait || first.IsZero() {
		return nil
	}
	o.log.Info("waiting for a drain or stable_for to end", "until", first.Format(time.RFC3339))
	if !wait.Sleep(ctx, time.Until(first)) {
		return nil
	}
	for name, end := range ends {
		if !time.Now().Before(end) || end.Equal(first) {
			due = append(due, name)
		}
	}
	return due
}

// pass runs some tasks at once, as far as their order allows.
func (o once) pass(ctx context.Context, names []string, after waitsFor, request *machine.Request) {
	done := map[string]chan struct{}{}
	for _, name := range names {
		if o.workers[name] != nil {
			done[name] = make(chan struct{})
		}
	}
	var running sync.WaitGroup
	for name, finished := range done {
		running.Go(func() {
			defer close(finished)
			links, _ := o.progress.View(name)
			for _, earlier := range after(links) {
				if done[earlier] != nil {
					select {
					case <-done[earlier]:
					case <-ctx.Done():
					}
				}
			}
			o.workers[name].once(ctx, o.OnConflict, request, o.reports[name])
		})
	}
	running.Wait()
}

// once owns the task until its machine has had enough, or ctx ends. request may be nil.
// A claim that is lost, as in an outage, is taken again until retry.timeout has passed.
func (w *worker) once(ctx context.Context, onConflict state.Choice, request *machine.Request, report *Report) {
	task := w.task()
	if !task.Enabled {
		report.Result = Skipped
		return
	}
	var giveUp time.Time
	for {
		claim, err := w.controller.owners.borrow(ctx, task)
		if err == nil {
			err = w.onceUnder(claim, onConflict, request, report)
			claim.release()
		}
		if err == nil {
			return
		}
		cause := w.controller.maskedError(err, failure.Interrupted).ForTask(task.Name)
		report.Fail(cause)
		giveUp = cmp.Or(giveUp, time.Now().Add(task.Retry.Timeout))
		if !cause.Code.IsOutage() && cause.Code != failure.SessionInvalidated || time.Now().After(giveUp) || !wait.Sleep(ctx, time.Second) {
			return
		}
	}
}

// onceUnder returns an error if the claim fails it. The report has all else.
func (w *worker) onceUnder(claim claim, onConflict state.Choice, request *machine.Request, report *Report) error {
	ctx := claim.ctx
	if request != nil {
		w.mailbox.openUntil(ctx.Done())
		if _, err := w.mailbox.ask(*request); err != nil {
			return nil //nolint:nilerr // the task stays for the next time
		}
	}
	begun, options := time.Now(), w.machineOptions()
	options.Once, options.OnConflict = true, onConflict
	t := newTaskLoop(w, claim, options)
	t.report, report.Result, report.Plan = report, "", nil
	switch err := t.run(); {
	case err != nil:
		report.Fail(err)
	case report.Result == state.Succeeded, report.Result == state.Interrupted:
	case ctx.Err() != nil:
		report.Fail(failure.New(failure.Interrupted, "stopped before the task had converged"))
	case report.Result == "": // it was disabled or deleted before any run
		report.Result, report.Error = Skipped, nil
	case report.Result == state.Held && t.task.View().Hold != nil:
		report.Plan = t.task.View().Hold.Plan
	}
	report.Instances = t.task.View().Placements.Unsettled()
	report.Seconds += time.Since(begun).Seconds()
	if claim.lock != nil && report.Result != state.Succeeded {
		return claim.lock.Err()
	}
	return nil
}
