package driver

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/hosting"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// This file protects a new object that its API still hides, where the provider is not hosted.
// No single read can wait for it then, as it does in package hosting, so a plan that takes it for gone is made again.

// noteCreates remembers what a run has made, and the host has not seen.
func (w *Workspace) noteCreates(entries []state.JournalEntry, at time.Time) {
	for _, entry := range entries {
		stored, exists := w.state.current.Objects[entry.Address]
		if exists && entry.Action == state.Create && entry.Step != state.StepPlanned && !stored.Tainted && statefile.OnDevice(stored.Type()) {
			w.recent.NoteStored(stored, at)
		}
	}
}

// mayBeHidden returns the names of the objects that a refresh could take for gone in error, by their addresses.
func (w *Workspace) mayBeHidden() map[string]string {
	unread := w.recent.Unread()
	if w.hosting.IsAllHosted() || len(unread) == 0 {
		return nil
	}
	names := map[string]string{}
	for address, o := range w.state.current.Objects {
		if name := hosting.NameOfStored(o); !unread[name].IsZero() {
			names[address] = name
		}
	}
	return names
}

// awaitHidden plans again until the refresh misses no recent object. names is what mayBeHidden returned before the plan was made.
func (w *Workspace) awaitHidden(ctx context.Context, plan *planfile.Plan, names map[string]string, out *workspace.Result) (_ *planfile.Plan, err error) {
	for {
		isHidden := slices.ContainsFunc(plan.Gone, func(address string) bool { return names[address] != "" })
		if !isHidden {
			for _, name := range names {
				w.recent.NoteShown(name)
			}
			return plan, nil
		}
		if !wait.Sleep(ctx, rereadPause) {
			return nil, context.Cause(ctx)
		}
		names = w.mayBeHidden()
		if plan, err = w.planner.SaveForApply(ctx, plan.Options, out); err != nil {
			return nil, err
		}
	}
}
