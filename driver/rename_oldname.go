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
	takesStateBack := task.RenamedFrom == to && records.RenamedFrom != to // so that line is new
	if !isUnconfigured(to, tasks) || takesStateBack {
		return nil
	}
	question := failure.New(failure.StateConflict, "the task has been renamed to %q, which took its state, and this configuration lacks that task", to).
		Advise("Use the configuration that has it. If this one is newer, run `lockstep task approve -state fresh %s`, or -once with -on-state-conflict fresh. "+
			"The task then creates everything, unless its renamed_from is the name that has the state now.", task.Name)
	question.Subject, question.NoCopy = "renamed to "+to, true
	return question
}

// askAboutFormerName returns nil unless a new task is to take over a state that an earlier rename has taken elsewhere.
func askAboutFormerName(task config.Task, own, former state.Ledger, tasks workspace.Tasks) *failure.Error {
	to := former.RenamedTo
	if !isUnconfigured(to, tasks) || to == task.Name || own.LastSeen != nil {
		return nil
	}
	question := failure.New(failure.StateConflict, "the task is renamed from %q, whose state has gone to %q already", task.RenamedFrom, to).
		Advise("Write renamed_from = %q. To create everything instead, run `lockstep task approve -state fresh %s`, or -once with -on-state-conflict fresh.", to, task.Name)
	question.Subject, question.NoCopy = task.RenamedFrom+" renamed to "+to, true
	return question
}

// isUnconfigured is true of a name that no task has. Beside the task that took its state, an old name is used again on purpose.
func isUnconfigured(name string, tasks workspace.Tasks) bool {
	return name != "" && tasks != nil && !slices.ContainsFunc(tasks.All(), func(task config.Task) bool { return task.Name == name })
}

// claimName fails if the task is an old name of another's, unless an operator has said to go on. It reports whether that took their choice.
func (w *Workspace) claimName(ctx context.Context, o workspace.OpenOptions) (chosen bool, err error) {
	if w.ledger.RenamedTo == "" {
		return false, nil
	}
	switch question := askAboutOldName(w.task, w.ledger.Ledger, o.Tasks); {
	case question == nil:
		w.ledger.RenamedFrom, w.ledger.RenamedTo = "", ""
		return false, nil
	case o.ChoiceFor(question.Subject) == state.Fresh:
		w.ledger.Ledger = state.Ledger{}
		return true, w.ledger.save(ctx)
	default:
		_ = w.ledger.save(ctx) // so that this host's copy outlasts a loss of Consul's data
		return false, question
	}
}
