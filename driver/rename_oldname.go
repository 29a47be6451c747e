package driver

import (
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// A renamed task leaves a ledger under its old name. This file holds any host that still runs the task by that name.

// askAboutOldName returns nil unless a task's configuration seems to be from before it was renamed. tasks may be nil.
func askAboutOldName(task config.Task, records state.Ledger, tasks workspace.Tasks) *failure.Error {
	to := records.RenamedTo
	switch {
	case to == "", tasks == nil:
		return nil
	case task.RenamedFrom == to && records.RenamedFrom != to: // it takes its state back, and that line is new
		return nil
	case slices.ContainsFunc(tasks.All(), func(other config.Task) bool { return other.Name == to }): // the name is used again on purpose
		return nil
	}
	question := failure.New(failure.StateConflict, "the task has been renamed to %q, which took its state, and this configuration lacks that task", to).
		Advise("Use the configuration that has it. If this one is newer, run `lockstep task approve -state fresh %s`, or -once with -on-state-conflict fresh. "+
			"The task then creates everything, unless it has renamed_from = %q.", task.Name, to)
	question.Subject, question.NoCopy = "renamed to "+to, true
	return question
}

// claimName fails if the task is an old name of another's, unless an operator has said to go on. It reports whether that took their choice.
func (w *Workspace) claimName(ctx context.Context, o workspace.OpenOptions) (chosen bool, err error) {
	switch question := askAboutOldName(w.task, w.ledger.Ledger, o.Tasks); {
	case question == nil:
		w.ledger.RenamedTo = ""
		return false, nil
	case o.ChoiceFor(question.Subject) == state.Fresh:
		w.ledger.Ledger = state.Ledger{}
		return true, w.ledger.save(ctx)
	default:
		_ = w.ledger.save(ctx) // so that this host's copy outlasts a loss of Consul's data
		return false, question
	}
}
