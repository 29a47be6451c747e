package controller

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// absentRetention is how long a task that has left the files keeps its hold, its
// history and what the API has done to it. A file may have been caught half written.
const absentRetention = 7 * 24 * time.Hour

// sweepAbsent forgets the tasks that have been away for too long, and prunes the records that outlive tasks, until ctx ends.
func (d *definitions) sweepAbsent(ctx context.Context) {
	_ = d.store.Prune(ctx, time.Now())
	for wait.Sleep(ctx, time.Hour) {
		d.mu.Lock()
		if err := d.owners.exclusively(ctx, func(store *store.Store) error { return d.sweep(ctx, store) }); err != nil {
			d.log.Debug("the records of absent tasks could not be swept", "error", err)
		}
		d.mu.Unlock()
		_ = d.store.Prune(ctx, time.Now()) // or else in an hour
	}
}

// adviceTaskGone is logged for a task that has gone without a destroy.
const adviceTaskGone = "the task is gone, and its resources and its state stay as they are; `lockstep state list` shows such states"

// noteAbsent warns of the tasks that have left the files while no daemon ran.
func (d *definitions) noteAbsent(ctx context.Context, isExpected func(name string) bool) {
	for _, name := range d.newlyAbsent(ctx, isExpected) {
		d.log.Warn(adviceTaskGone, "task", name)
		_ = d.store.SaveAbsence(ctx, state.Absence{Task: name, Since: time.Now()}) // or else it is said again
	}
}

// newlyAbsent names the tasks that have a memory, and are not expected, and whose absence has not been noted.
func (d *definitions) newlyAbsent(ctx context.Context, isExpected func(name string) bool) []string {
	remembered, _ := d.store.TasksWithMemory(ctx) // the tasks report a store that can't be read
	absences, _ := d.store.Absences(ctx)
	return slices.DeleteFunc(remembered, func(name string) bool {
		_, noted := absences[name]
		return noted || isExpected(name)
	})
}

// expects reports whether a name may be a task's. It is for a daemon that starts, whose sets have yet to find their tasks.
func (d *definitions) expects(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.set.Expects(name)
}

func (d *definitions) sweep(ctx context.Context, store *store.Store) error {
	absences, err := store.Absences(ctx)
	if err != nil {
		return err
	}
	for _, name := range d.set.Dormant() { // it may have left while no daemon ran
		if _, noted := absences[name]; !noted {
			if err := store.SaveAbsence(ctx, state.Absence{Task: name, Since: time.Now()}); err != nil {
				return err
			}
		}
	}
	for name, absence := range absences {
		switch {
		case d.set.Definition(name) != nil || d.owners.inAnotherConfig(name):
			err = store.DropAbsence(ctx, name)
		case time.Since(absence.Since) >= absentRetention:
			err = d.forget(ctx, store, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *definitions) forget(ctx context.Context, store *store.Store, name string) error {
	d.log.Info("the task has not come back, and its records are removed", "task", name)
	if err := store.DropOverride(ctx, name); err != nil {
		return err
	}
	d.set.Drop(name)
	return store.Forget(ctx, name)
}
