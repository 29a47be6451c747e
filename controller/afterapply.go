package controller

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/afterapply"
	"github.com/lockstep-sync/lockstep/state"
)

// afterApply runs the steps that follow an apply. Until they succeed they stay
// due, in the store, and the changes of later runs are added to theirs.
func (a *attempt) afterApply(ctx context.Context) error {
	if !afterapply.Needed(a.current.task, a.current.providers) {
		a.memory.HooksDue = nil
		return nil
	}
	if a.input.Task.Name != "" { // this attempt has applied
		due := a.e.run
		due.End, due.Result = time.Now(), state.Succeeded
		if earlier := a.memory.HooksDue; earlier != nil && earlier.ID != due.ID {
			due.Counts = due.Counts.Plus(earlier.Counts)
			due.Changes = slices.Concat(earlier.Changes[:min(len(earlier.Changes), state.MaxChanges)], due.Changes)
		}
		a.memory.HooksDue = &due
		a.saveMemory(ctx)
	}
	if a.memory.HooksDue == nil {
		return nil
	}
	// A stop does not call these off: the work that they follow is done.
	ctx = a.c.o.Interrupt
	providers, err := a.c.ports.resolve(ctx, a.current.providers)
	if err != nil {
		return err
	}
	a.announce(a.e)
	a.phase(Running, "after apply")
	output := a.c.o.Redactor.Writer(a.e.output)
	defer output.Close()
	if err := a.c.ports.afterApply(ctx, a.current.task, providers, *a.memory.HooksDue, output); err != nil {
		return err
	}
	a.memory.HooksDue = nil
	return nil
}

func (a *attempt) finishDestroy(ctx context.Context, locked lockedState) error {
	if err := a.afterApply(ctx); err != nil {
		return err
	}
	if err := locked.Remove(a.c.o.Interrupt); err != nil {
		return err
	}
	return a.c.Delete(context.WithoutCancel(ctx), a.name)
}
