package recovery

import (
	"fmt"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// States is all that is known of a task's state.
type States struct {
	Backend  statefile.State // what the backend holds now
	Mark     *state.Mark     // what any host last saw there, from the ledger; may be nil
	Copy     *state.Mark     // of this host's private copy; nil if there is none that can be read
	CopyPath string
}

// Settlement says what to do with a state file that disagrees with the backend.
// Unless there is a Conflict, the steps are taken in the order of the fields.
type Settlement struct {
	Conflict    *failure.Error // only an operator can decide, so nothing is done
	Warning     string         // to tell the operator first
	KeepBackend bool           // archive the backend's state
	Push        bool           // write the file to the backend
	Note        string         // to tell the operator then
	Archive     bool           // move the file out of the way
}

// MarkOf sums up a state, so that its loss can be noticed.
func MarkOf(s statefile.State) *state.Mark {
	mark := &state.Mark{Lineage: s.Lineage, Serial: s.Serial, Resources: len(s.Objects)}
	if s.Encrypted {
		mark.Resources = 1 // at least, for all that is known
	}
	return mark
}

// LostState returns state_conflict if the backend no longer has a state that
// held resources. Any Terraform command may have put an empty one in its place,
// and a restore of the backend an older one.
func LostState(task Task, s States) *failure.Error {
	mark := s.Mark
	if s.Copy != nil && (mark == nil || mark.Lineage == s.Copy.Lineage && mark.Serial < s.Copy.Serial) {
		mark = s.Copy
	}
	if mark == nil {
		return nil
	}
	var lost *failure.Error
	switch sameLineage := mark.Lineage == s.Backend.Lineage; {
	case sameLineage && mark.Serial > s.Backend.Serial:
		lost = failure.New(failure.StateConflict, "the backend's state has gone back to serial %d, and applying would repeat finished work", s.Backend.Serial)
	case !sameLineage && mark.Resources > 0 && len(s.Backend.Objects) == 0 && !s.Backend.Encrypted:
		lost = failure.New(failure.StateConflict, "the state is gone from the backend, and applying would create everything again")
	default:
		return nil
	}
	lost = lost.With("it last had %d resources, at serial %d of lineage %s", mark.Resources, mark.Serial, mark.Lineage)
	if s.Copy == nil {
		return lost.With("this host has no copy of it").
			Advise("Restore the backend, or start afresh with `lockstep task approve -state fresh %s` (for -once: -on-state-conflict fresh).", task.Name)
	}
	return lost.With("a copy at serial %d is in %s", s.Copy.Serial, s.CopyPath).Advise("%s", choices(task, "Lockstep's copy", "what the backend has"))
}

// SettleLost says what to do with the private copy, given the operator's choice if any.
func SettleLost(task Task, s States, choice state.Choice) Settlement {
	switch lost := LostState(task, s); {
	case lost == nil:
		return Settlement{}
	case choice == state.Restore && s.Copy != nil:
		return Settlement{Warning: "restoring the lost state from " + s.CopyPath, KeepBackend: s.Backend.Exists(), Push: true}
	case choice == state.Fresh:
		return Settlement{Archive: true}
	default:
		return Settlement{Conflict: lost}
	}
}

func choices(task Task, restored, fresh string) string {
	return fmt.Sprintf("Run `lockstep task approve -state restore %s` to write %s to the backend, or `-state fresh` to go on with %s. "+
		"For -once, pass -on-state-conflict restore or fresh.", task.Name, restored, fresh)
}
