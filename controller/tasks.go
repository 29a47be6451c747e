package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/driver"
)

// This file has the controller's workers, one for each task, and the ways to find them.

// Tasks returns every task's status, by name.
func (c *Controller) Tasks() []Status {
	workers := c.allWorkers()
	slices.SortFunc(workers, func(a, b *worker) int { return cmp.Compare(a.name, b.name) })
	statuses := make([]Status, len(workers))
	for i, w := range workers {
		statuses[i] = w.mailbox.status()
	}
	return statuses
}

// Task returns one task's status.
func (c *Controller) Task(name string) (Status, error) {
	w, err := c.worker(name)
	if err != nil {
		return Status{}, err
	}
	return w.mailbox.status(), nil
}

func (c *Controller) worker(name string) (*worker, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.workers[name]; w != nil {
		return w, nil
	}
	return nil, NoSuchTask(name)
}

// NoSuchTask is the error for a name that no task has. It matches ErrNotFound.
func NoSuchTask(name string) error { return notFound(fmt.Sprintf("there is no task %q", name)) }

// LabelsOf returns the labels of the task or the set with some name.
func (c *Controller) LabelsOf(name string) (labels map[string]string, exists bool) {
	if w, err := c.worker(name); err == nil {
		return w.task().Labels, true
	}
	if set := c.setNamed(name); set != nil {
		return set.Template.Labels, true
	}
	return nil, false
}

// Selection picks the tasks that have all of some labels and, if any are named, are one of some tasks or sets.
type Selection struct {
	Names  []string
	Labels map[string]string
}

func (s Selection) has(task *config.Task) bool {
	return task.HasLabels(s.Labels) && (len(s.Names) == 0 || slices.Contains(s.Names, task.Name) || task.Set != "" && slices.Contains(s.Names, task.Set))
}

func (c *Controller) selectWorkers(names []string) (map[string]*worker, error) {
	workers := map[string]*worker{}
	for _, w := range c.allWorkers() {
		if task, _, _ := w.mailbox.shownTask(); (Selection{Names: names}).has(task) {
			workers[w.name] = w
		}
	}
	return workers, c.checkNames(names)
}

// checkNames fails unless each is that of a task or a set.
func (c *Controller) checkNames(names []string) error {
	for _, name := range names {
		if _, err := c.worker(name); err != nil && c.setNamed(name) == nil {
			return err
		}
	}
	return nil
}

func (c *Controller) allWorkers() []*worker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.workers))
}

func (c *Controller) taskCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.workers)
}

// wake has some tasks check for changes.
func (c *Controller) wake(names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if w := c.workers[name]; w != nil {
			w.mailbox.wake()
		}
	}
}

// wakeAll has every task check for changes.
func (c *Controller) wakeAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.workers {
		w.mailbox.wake()
	}
}

// defined returns a task that is not being deleted.
func (c *Controller) defined(name string) (config.Task, error) {
	w, err := c.worker(name)
	if err != nil {
		return config.Task{}, err
	}
	d := w.mailbox.latest().Definition
	if d == nil {
		return config.Task{}, errBeingDeleted(name)
	}
	return d.Task, nil
}

func errBeingDeleted(name string) error { return machine.Refuse("task %q is being deleted", name) }

// define hands a task's worker its definition, which is nil if the task is
// gone. With buffered set, a task that is new or changed waits out its buffer period.
func (c *Controller) define(name string, d *taskset.Definition, buffered bool) {
	if d != nil {
		c.maskSecrets(d.Task)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.workers[name]; w != nil {
		w.define(d, buffered)
		return
	}
	if d == nil {
		return
	}
	w := newWorker(c, name, c.start != nil)
	w.define(d, buffered)
	c.workers[name] = w
	if c.start != nil {
		c.start(w)
	}
}

func (c *Controller) maskSecrets(task config.Task) {
	c.options.Redactor.Add(task.Secrets()...)
	c.options.Redactor.Add(config.Task{Variables: driver.SensitiveVariables(c.options.Config, task)}.VariableStrings()...)
}

// removeIfDeleted removes a worker whose task is gone, unless the task has come back.
func (c *Controller) removeIfDeleted(w *worker) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !w.mailbox.deleted() {
		return false
	}
	delete(c.workers, w.name)
	return true
}

// allTasks lets the driver find out whether another task has an object.
type allTasks struct{ c *Controller }

func (a allTasks) All() (tasks []config.Task) {
	d := a.c.definitions
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range d.set.Names() {
		tasks = append(tasks, d.set.Definition(name).Task)
	}
	return tasks
}

func (a allTasks) ProvidersOf(task config.Task) []config.Provider {
	return a.c.Config().ProvidersOf(task)
}

func (a allTasks) Resolve(ctx context.Context, templates []config.Provider) ([]config.Provider, func(), error) {
	resolved, use, err := a.c.options.Secrets.Resolve(ctx, templates)
	if err != nil {
		return nil, nil, err
	}
	return resolved, use.Release, nil
}
