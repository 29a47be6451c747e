package recovery

import (
	"cmp"
	"fmt"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// States is all that is known of a task's state.
type States struct {
	Backend  statefile.State     // what the backend holds now
	Damage   string              // why that can't be read; Backend is then none
	Known    *state.StateVersion // what a cluster's members last saw, in whichever backend; may be nil
	Ledger   *state.StateVersion // what any host last saw there, from the ledger; may be nil
	Copy     *state.StateVersion // of this host's private copy; nil if there is none that can be read
	CopyPath string
	Host     string // this one, as a StateVersion names it
	InRun    bool   // the ledger has a journal, so the state may be a checkpoint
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
	Renumber    uint64         // write the backend's state again under this serial, unless it is 0
}

// VersionOf sums up a state, so that its loss can be noticed.
func VersionOf(s statefile.State) *state.StateVersion {
	version := &state.StateVersion{Lineage: s.Lineage, Serial: s.Serial, Resources: len(s.Objects)}
	if s.Encrypted {
		version.Resources = 1 // at least, for all that is known
	}
	return version
}

// newest is the furthest that the state is known to have got, or nil.
func (s States) newest() *state.StateVersion {
	version := cmp.Or(s.Known, s.Ledger, s.Copy)
	for _, other := range []*state.StateVersion{s.Ledger, s.Copy} {
		if other != nil && other.Lineage == version.Lineage && other.Serial > version.Serial {
			version = other
		}
	}
	return version
}

// wentBack reports whether the backend has an earlier state than it once had.
func (s States) wentBack() bool {
	newest := s.newest()
	return newest != nil && newest.Lineage == s.Backend.Lineage && newest.Serial > s.Backend.Serial
}

// IsUnknown reports whether Lockstep has no record of any state of the task's.
func (s States) IsUnknown() bool { return s.newest() == nil }

// IsInherited reports whether the task is to go on from objects that Lockstep has not seen: another program
// has written its first state, or a person has put one in the place of its own. choice is the operator's, if any.
func (s States) IsInherited(choice state.Choice) bool {
	switch {
	case len(s.Backend.Objects) == 0:
		return false
	case s.IsUnknown():
		return true
	case s.newest().Lineage == s.Backend.Lineage:
		return false
	}
	return choice == state.Fresh || !s.InRun && LostState(Task{}, s) == nil
}

// copyIsCurrent is false where another host has got further. Such a copy lacks
// objects, which would be made again.
func (s States) copyIsCurrent() bool {
	newest := s.newest()
	return s.Copy != nil && s.Copy.Lineage == newest.Lineage && s.Copy.Serial >= newest.Serial
}

// Subject is a digest that changes with any fact that an operator's choice in a conflict rests on. errored is any errored.tfstate.
func (s States) Subject(errored []byte) string {
	facts := []string{s.Damage, string(errored)}
	// Any command may make an empty state, each time with another lineage.
	if len(s.Backend.Objects) > 0 {
		facts = append(facts, fmt.Sprint(*VersionOf(s.Backend)))
	}
	for _, version := range []*state.StateVersion{s.newest(), s.Copy} {
		if version != nil {
			facts = append(facts, fmt.Sprint(version.Lineage, " ", version.Serial))
		}
	}
	return subjectOf(facts)
}

// LostState returns state_conflict if the backend no longer has a state that
// held resources. Any Terraform command may have put an empty one in its place,
// and a restore of the backend an older one.
func LostState(task Task, s States) *failure.Error {
	version := s.newest()
	var lost *failure.Error
	switch sameLineage := version != nil && version.Lineage == s.Backend.Lineage; {
	case s.Damage != "":
		lost = failure.New(failure.StateConflict, "what the backend holds is not a Terraform state").With("%s", s.Damage)
	case version == nil:
		return nil
	case s.wentBack():
		lost = failure.New(failure.StateConflict, "the backend's state has gone back to serial %d, and applying would repeat finished work", s.Backend.Serial)
	case sameLineage || version.Resources == 0:
		return nil
	case len(s.Backend.Objects) == 0:
		lost = failure.New(failure.StateConflict, "the state is gone from the backend, and applying would create everything again")
	case s.Known != nil:
		lost = failure.New(failure.StateConflict, "this member's backend has another state than the one that the cluster last used").
			With("it has %d resources, and lineage %s", len(s.Backend.Objects), s.Backend.Lineage)
	case s.InRun: // between runs, a person may push another
		lost = failure.New(failure.StateConflict, "another state has taken the place of the one that a run was working on").
			With("it has %d resources, and lineage %s", len(s.Backend.Objects), s.Backend.Lineage)
	default:
		return nil
	}
	if version != nil {
		lost = lost.With("it last had %d resources, at serial %d of lineage %s", version.Resources, version.Serial, version.Lineage)
	}
	if s.copyIsCurrent() {
		return lost.With("a copy at serial %d is in %s", s.Copy.Serial, s.CopyPath).Advise("%s", choices(task, "Lockstep's copy", "what the backend has"))
	}

	advice := "Restore the backend"
	lost.NoCopy = true
	if s.Copy == nil {
		lost = lost.With("this host has no copy of it")
	} else {
		lost = lost.With("this host's copy is out of date, at serial %d of lineage %s", s.Copy.Serial, s.Copy.Lineage)
	}
	if version != nil && version.Host != "" && (version.Host != s.Host || s.Copy != nil) { // an older copy may be another folder's
		advice += fmt.Sprintf(", or run `%s` as %s, which has a copy", task.lockstep("state rollback", task.Name, fmt.Sprint(version.Serial)), version.Host)
	}
	return lost.Advise("%s. To start afresh, run `lockstep task approve -state fresh %s` (for -once: -on-state-conflict fresh).", advice, task.Name)
}

// SettleLost says what to do with the private copy, given the operator's choice if any.
func SettleLost(task Task, s States, choice state.Choice) Settlement {
	switch lost := LostState(task, s); {
	case lost == nil:
		return Settlement{}
	case choice == state.Restore && s.copyIsCurrent():
		return Settlement{Warning: "restoring the lost state from " + s.CopyPath, KeepBackend: s.Backend.Exists(), Push: true}
	case choice == state.Fresh && s.wentBack():
		// Or another host's copy of the abandoned state would look newer.
		return Settlement{Archive: true, Renumber: s.newest().Serial + 1}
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
