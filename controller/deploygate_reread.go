package controller

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// A task's watch may be behind Consul. This file keeps the deploy gate from opening on the word of such a task, or on its silence.

// mayBeBehind reports whether a selected task or set that could take a live instance has not spoken for it.
// Either a filter keeps the instance out, or its watch has yet to hear.
func (c *Controller) mayBeBehind(selected Selection, live placement.Verdict) bool {
	return len(c.setsWithoutTask(selected, live.Services)) > 0 || slices.ContainsFunc(c.allWorkers(), func(w *worker) bool {
		task, _, _ := w.mailbox.shownTask()
		return selected.has(task) && !slices.Contains(live.Tasks, w.name) && slices.ContainsFunc(live.Services, task.MayWatch)
	})
}

// setsWithoutTask returns the selected sets that have no task for one of some services, though its name would do.
func (c *Controller) setsWithoutTask(selected Selection, services []string) []config.TaskSet {
	return slices.DeleteFunc(slices.Clone(c.Config().TaskSets), func(set config.TaskSet) bool {
		return !selected.has(&set.Template) || len(c.servicesWithoutTask(set, services)) == 0
	})
}

// servicesWithoutTask goes by the set's members, since a task of the files or the API may stand in for one's own.
func (c *Controller) servicesWithoutTask(set config.TaskSet, services []string) []string {
	members, pattern := *c.sets.defined.Load(), set.Pattern()
	return slices.DeleteFunc(slices.Clone(services), func(service string) bool {
		return !pattern.MatchString(service) || taskset.HasMember(set, members, service)
	})
}

// Reread has the selected tasks and sets ask Consul again, if they know one of some names or may watch one of some services.
// It returns once the tasks have taken in the answers, with a silence for each that could not, and for each set that lacks a task.
func (c *Controller) Reread(ctx context.Context, selected Selection, names, services []string) (silences []placement.Report) {
	for _, set := range c.setsWithoutTask(selected, services) {
		silences = append(silences, c.rereadCatalog(ctx, set, services))
	}
	toRead := map[*worker][]string{}
	for _, w := range c.allWorkers() {
		task, view, remote := w.mailbox.shownTask()
		if !selected.has(task) || remote {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(services), func(service string) bool { return !task.MayWatch(service) })
		for _, name := range names {
			own = append(own, view.Report(w.name, name).Services()...)
		}
		if len(own) > 0 {
			toRead[w] = own
		}
	}
	silences = append(silences, wait.Map(slices.Collect(maps.Keys(toRead)), 8, func(w *worker) placement.Report {
		if err := w.reread(ctx, toRead[w]); err != nil {
			return placement.Report{Task: w.name, Silence: "the task could not ask Consul again: " + err.Error(), Starting: true}
		}
		return placement.Report{}
	})...)
	return slices.DeleteFunc(silences, placement.Report.IsEmpty)
}

// reread does nothing for a task that has no answer from Consul, whose report says so.
func (w *worker) reread(ctx context.Context, services []string) error {
	watches := w.mailbox.shownWatches()
	if watches == nil {
		return nil
	}
	if reading, err := watches.Read(); err == nil {
		if err := reading.Refresh(ctx, services...); err != nil {
			return err
		}
	}
	return w.mailbox.awaitUpdate(ctx)
}

// rereadCatalog returns a silence unless Consul confirms that a set has all the tasks that it needs for some services.
func (c *Controller) rereadCatalog(ctx context.Context, set config.TaskSet, services []string) placement.Report {
	reading, err := c.options.Watcher.RefreshSet(ctx, set, services)
	if err != nil {
		return placement.Report{Task: set.Name, Silence: "the task_set could not ask Consul again: " + err.Error(), Starting: true}
	}
	catalog := catalogOf(set, reading)
	if missing := slices.DeleteFunc(c.servicesWithoutTask(set, services), catalog.Excludes); len(missing) > 0 {
		return placement.Report{Task: set.Name, Silence: "the task_set has yet to make a task for " + strings.Join(missing, ", "), Starting: true}
	}
	return placement.Report{}
}
