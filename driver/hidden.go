package driver

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// This file protects a new object that its API still hides, where the provider is not hosted.
// No single read can wait for it then, as in calls.read, so a plan that takes it for gone is made again.

func (w *Workspace) isAllHosted() bool {
	return !slices.ContainsFunc(w.hosting.use, func(used state.ProviderUse) bool { return !used.Hosted })
}

// noteCreates remembers what a run has made, and the host has not seen.
func (w *Workspace) noteCreates(entries []state.JournalEntry, at time.Time) {
	for _, entry := range entries {
		stored, exists := w.state.current.Objects[entry.Address]
		if !exists || entry.Action != state.Create || entry.Step == state.StepPlanned || stored.Tainted || !statefile.OnDevice(stored.Type()) {
			continue
		}
		if o := object.FromJSON(stored.Attributes); w.calls.madeAt(objectName(stored.Type(), o)).IsZero() {
			w.calls.noteMade(stored.Type(), o, at)
		}
	}
}

// mayBeHidden returns the names of the objects that a refresh could take for gone in error, by their addresses.
func (w *Workspace) mayBeHidden() map[string]string {
	unread := w.calls.stillUnread()
	if w.isAllHosted() || len(unread) == 0 {
		return nil
	}
	names := map[string]string{}
	for address, o := range w.state.current.Objects {
		if name := objectName(o.Type(), object.FromJSON(o.Attributes)); !unread[name].IsZero() {
			names[address] = name
		}
	}
	return names
}

// awaitHidden returns a plan like the given one, whose refresh has lost no object that is so new. names are from before that was made.
func (w *Workspace) awaitHidden(ctx context.Context, plan *savedPlan, names map[string]string, out *workspace.Result) (_ *savedPlan, err error) {
	for {
		isHidden := false
		for address, gone := range goneIn(plan) {
			isHidden = isHidden || gone && names[address] != ""
		}
		if !isHidden {
			for _, name := range names {
				w.calls.noteShown(name)
			}
			return plan, nil
		}
		if !wait.Sleep(ctx, rereadPause) {
			return nil, context.Cause(ctx)
		}
		names = w.mayBeHidden()
		if plan, err = w.planner.saveFor(ctx, plan.options, out); err != nil {
			return nil, err
		}
	}
}
