package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/order"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// Once runs the named tasks or sets, or all, until each has succeeded or is not worth
// another try. onConflict, if set, is the answer to any state_conflict.
func (c *Controller) Once(ctx context.Context, names []string, onConflict state.Choice) ([]Report, error) {
	defer c.sets.close()
	if err := c.findTasks(ctx); err != nil {
		return nil, err
	}
	if c.owners.shared() { // a task may be disabled meanwhile, and one that these files lack may be in the members'
		ctx, stop := context.WithCancel(ctx)
		var watching sync.WaitGroup
		watching.Go(func() { watchStore(ctx, c.o.Store.AwaitOverrides, c.definitions.load) })
		defer watching.Wait()
		defer stop()
	} else {
		c.definitions.noteAbsent(ctx)
	}
	_ = c.o.Store.Prune(ctx, time.Now()) // or else the next time
	workers, err := c.selectWorkers(names)
	if err != nil {
		return nil, err
	}
	o := once{progress: c.progress, onConflict: onConflict, workers: workers, reports: map[string]*Report{}}
	for name := range workers {
		o.reports[name] = new(newReport(name))
	}
	o.run(ctx)

	destroy, _ := c.sets.retire(ctx)
	o.pass(ctx, destroy, noOrder, &retirement)

	reports := []Report{}
	for _, name := range slices.Sorted(maps.Keys(workers)) {
		reports = append(reports, *o.reports[name])
	}
	return reports, nil
}

// findTasks adds the tasks that the sets would make now, and disables each that was disabled under its former name.
func (c *Controller) findTasks(ctx context.Context) error {
	err := c.sets.discover(ctx)
	for _, status := range c.Tasks() {
		if err == nil {
			err = c.definitions.carryDisabling(ctx, status.Task)
		}
	}
	return err
}

func (c *Controller) selectWorkers(names []string) (map[string]*worker, error) {
	workers := map[string]*worker{}
	for _, status := range c.Tasks() {
		if task := status.Task; len(names) == 0 || slices.Contains(names, task.Name) || task.Set != "" && slices.Contains(names, task.Set) {
			workers[task.Name], _ = c.worker(task.Name) // none ends before Run
		}
	}
	for _, name := range names {
		if workers[name] == nil && !slices.ContainsFunc(c.Config().TaskSets, func(set config.TaskSet) bool { return set.Name == name }) {
			return nil, notFound(fmt.Sprintf("there is no task %q", name))
		}
	}
	return workers, nil
}

// once is the tasks of one call of Once, and what has come of them.
type once struct {
	progress   *order.Tracker
	onConflict state.Choice
	workers    map[string]*worker
	reports    map[string]*Report
}

// waitsFor names the tasks that one waits for.
type waitsFor func(taskset.Links) []string

func noOrder(taskset.Links) []string           { return nil }
func dependentsFirst(l taskset.Links) []string { return l.Before }

func dependenciesFirst(l taskset.Links) (names []string) {
	for _, d := range l.After {
		names = append(names, d.Name)
	}
	return names
}

// run goes through the tasks in order, again for instances that came meanwhile, and backwards for those that have to leave.
func (o once) run(ctx context.Context) {
	o.pass(ctx, slices.Collect(maps.Keys(o.workers)), dependenciesFirst, nil)
	late := o.awaiting(false)
	for i := 0; i < len(late); i++ {
		links, _ := o.progress.View(late[i])
		for _, name := range dependenciesFirst(links) {
			if report := o.reports[name]; report != nil && report.Result == state.Succeeded && !slices.Contains(late, name) {
				late = append(late, name)
			}
		}
	}
	o.pass(ctx, late, dependenciesFirst, nil)
	o.pass(ctx, o.awaiting(true), dependentsFirst, nil)
	for _, report := range o.reports {
		if awaited := cmp.Or(roster.Awaited(report.Instances, false), roster.Awaited(report.Instances, true)); awaited != nil && report.Result == state.Succeeded {
			report.Fail(awaited.About(report.Task))
		}
	}
}

// awaiting names the tasks that have only another to wait for.
func (o once) awaiting(leaving bool) (names []string) {
	for name, report := range o.reports {
		if roster.Awaited(report.Instances, leaving) != nil && (report.Error == nil || report.Error.Code == failure.AwaitsDependency) {
			names = append(names, name)
		}
	}
	return names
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
			o.workers[name].once(ctx, o.onConflict, request, o.reports[name])
		})
	}
	running.Wait()
}

// once owns the task until its machine has had enough, or ctx ends. request may be nil.
// A claim that is lost, as in an outage, is taken again until retry.timeout has passed.
func (w *worker) once(ctx context.Context, onConflict state.Choice, request *machine.Request, report *Report) {
	task := w.mailbox.status().Task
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
		cause := w.controller.o.Redactor.Error(failure.From(err, failure.Interrupted)).About(task.Name)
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
	report.Instances = t.task.View().Instances
	report.Seconds += time.Since(begun).Seconds()
	if claim.lock != nil && report.Result != state.Succeeded {
		return claim.lock.Err()
	}
	return nil
}
