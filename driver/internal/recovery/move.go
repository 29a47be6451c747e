package recovery

import (
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Move is all that is known of a state that is to go to another backend.
//
// The old one is marked first, and copied then. So at no time can runs go on from both, and a copy that has arrived is never overwritten.
type Move struct {
	From, To statefile.State // with their marks
	Place    string          // that a mark for the new backend has
	// SeenFrom and SeenTo are what each one's ledger has last seen; either may be nil.
	SeenFrom, SeenTo *state.StateVersion
	Copy             *state.StateVersion // of this host's private copy, which outlives a loss of the ledger; may be nil
	Errored          string              // the path of an errored.tfstate on this host, if there is one
}

// MoveStage is how far a move has got.
type MoveStage int

// The stages of a move.
const (
	NothingToMove MoveStage = iota
	NotBegun
	Marked  // the new backend lacks it
	Arrived // and may have been used there since
)

// Stage returns how far the move has got, or why it can't go on.
func (m Move) Stage(task Task) (MoveStage, *failure.Error) {
	mark, isMarked := m.From.Move()
	_, toIsMarked := m.To.Move()
	isSame := m.To.Exists() && m.To.Lineage == m.From.Lineage
	refuse := func(format string, args ...any) *failure.Error {
		return failure.New(failure.StateConflict, format, args...)
	}
	const settleFirst = "Run the task with the old configuration, which says what to do, and then repeat the move."

	old := States{Backend: m.From, Ledger: m.SeenFrom}
	if m.Copy != nil && (m.Copy.Lineage != m.To.Lineage || toIsMarked) { // or else it may be of the new backend's state
		old.Copy = m.Copy
	}

	switch lost := LostState(task, old); {
	case isMarked && isSame && !toIsMarked && m.To.Serial >= m.From.Serial:
		return Arrived, nil
	case lost != nil && !isMarked:
		return 0, refuse("the old backend no longer has the state that the task last ran with").Advise(settleFirst)
	case m.Errored != "":
		return 0, refuse("%s holds work that the old backend lacks", m.Errored).Advise(settleFirst)
	case !m.From.Exists(), m.From.Serial == 0 && len(m.From.Objects) == 0:
		return NothingToMove, nil
	case len(m.To.Objects) > 0 && !toIsMarked:
		return 0, refuse("the new backend already has a state of that name, with %d resources", len(m.To.Objects)).
			Advise("Nothing was overwritten. If that is the task's, there is nothing left to move; if not, remove it, or choose another place.")
	case isMarked && mark.Place != m.Place:
		return 0, refuse("the state has moved to the backend %s", mark.To).Advise("Give -from the configuration that has that backend.")
	case isSame && toIsMarked && m.To.Serial >= m.From.Serial, isMarked && m.SeenTo != nil && m.SeenTo.Lineage == m.From.Lineage && m.SeenTo.Serial > m.From.Serial:
		return 0, refuse("the new backend has had a later state than the old one has").
			Advise("Nothing was overwritten. Run the task with the new configuration, which says what to do.")
	case isMarked:
		return Marked, nil
	}
	return NotBegun, nil
}

// ExplainBackendChange explains a conflict that comes of a change of backend. from says where the task last ran.
func ExplainBackendChange(task Task, conflict *failure.Error, from string) *failure.Error {
	left := failure.New(failure.StateConflict, "the task last ran with the backend %s, and this one lacks its latest state", from)
	left.Evidence = conflict.Evidence
	return left.Advise("Undo the change of backend, or move the states with `%s`, where OLD is the earlier configuration. "+
		"If this is another deployment's task of the same name, run `lockstep task approve -state fresh %s` (for -once: -on-state-conflict fresh).",
		task.lockstep("state migrate", "-from", "OLD"), task.Name)
}
