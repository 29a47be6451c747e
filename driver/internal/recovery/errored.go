package recovery

import (
	"fmt"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Errored is an errored.tfstate: the state of a run that could not save it.
type Errored struct {
	Path  string
	Final statefile.State // what the file holds; none if it is damaged
	Base  statefile.State // the private copy, which that run began with; may be none
}

// SettleErrored says what to do with an errored.tfstate, given the operator's choice if any.
func SettleErrored(task Task, s States, e Errored, choice state.Choice) Settlement {
	obstacle := "the file is damaged"
	if e.Final.Exists() {
		obstacle = foreignWrite(s.Backend, e.Base, e.Final)
	}
	// Lockstep has recorded a later state than this folder has seen.
	ranElsewhere := e.Base.Exists() && s.Ledger != nil && s.Ledger.Lineage == s.Backend.Lineage && s.Ledger.Serial > e.Base.Serial
	lost := LostState(task, s)

	switch {
	case e.Final.Exists() && e.Final.Lineage == s.Backend.Lineage && e.Final.SameObjects(s.Backend):
		return Settlement{Note: "the backend already has all that is in errored.tfstate", Archive: true}
	case obstacle != "" && ranElsewhere && knowsAllCreated(s.Backend, e.Base, e.Final):
		return Settlement{Note: "another host has run the task since, and errored.tfstate has no object that the backend lacks", Archive: true}
	case choice == state.Fresh:
		return Settlement{Warning: "going on with the backend's state, as the operator chose", Archive: true}
	case lost != nil && s.isAheadOf(e):
		return Settlement{Conflict: lost.With("%s is older than that state too", e.Path)}
	case choice == state.Restore && !e.Final.Exists():
		return Settlement{Warning: "errored.tfstate is damaged, so it is set aside", Archive: true}
	case obstacle == "" || choice == state.Restore:
		push := Settlement{KeepBackend: obstacle != "" && s.Backend.Exists(), Push: true, Note: "pushed errored.tfstate to the backend", Archive: true}
		if s.Backend.Lineage == e.Final.Lineage && s.Backend.Serial > e.Final.Serial { // or another host's copy would pass for newer
			push.Renumber = s.Backend.Serial + 1
		}
		return push
	}
	conflict := failure.New(failure.StateConflict, "%s holds work that the backend lacks, and somebody else may have written to the backend since", e.Path).
		With("%s", obstacle).With("the file has %d resources, and the backend %d; both are kept", len(e.Final.Objects), len(s.Backend.Objects)).
		Advise("%s", choices(task, "errored.tfstate", "the backend's state"))
	if lost != nil {
		conflict = conflict.With("%s", lost.Message)
	}
	if ranElsewhere && lost == nil {
		conflict = conflict.Advise("Another host has run the task since, and may have removed those objects itself. If the device has none that only the file has, "+
			"run `lockstep task approve -state fresh %s`. `-state restore` would forget all that was done meanwhile. For -once, pass -on-state-conflict.", task.Name)
	}
	if !e.Final.Exists() {
		conflict = conflict.Advise("%s", choices(task, "Lockstep's last good copy, if the backend has lost it,", "the backend's state"))
	}
	return Settlement{Conflict: conflict}
}

// isAheadOf reports whether another host has got further than the run that left the file.
func (s States) isAheadOf(e Errored) bool {
	if s.Copy != nil {
		return !s.copyIsCurrent()
	}
	newest := s.newest()
	return newest != nil && e.Final.Exists() && newest.Lineage == e.Final.Lineage && newest.Serial > e.Final.Serial
}

// foreignWrite looks for a sign that the backend was written by someone other
// than the run that began with base and ended with final. That run's own
// checkpoints lie between the two: each object is as it was in one or in the other, or half replaced.
func foreignWrite(backend, base, final statefile.State) string {
	switch {
	case !backend.Exists():
		return ""
	case backend.Lineage != final.Lineage:
		return fmt.Sprintf("the backend's lineage is %q, and the file's is %q", backend.Lineage, final.Lineage)
	case !base.Exists():
		return "there is no copy of the state from before that run to compare with"
	case backend.Serial == base.Serial && backend.SameObjects(base) && backend.Serial <= final.Serial:
		return ""
	case backend.Serial >= final.Serial || backend.Serial <= base.Serial || backend.SameObjects(base):
		return fmt.Sprintf("the backend's serial is %d; that run began at %d and ended at %d", backend.Serial, base.Serial, final.Serial)
	case !statefile.SameJSON(backend.Outputs, base.Outputs) && !statefile.SameJSON(backend.Outputs, final.Outputs):
		return "the backend has outputs that the run did not write"
	}
	for _, objects := range []map[string]statefile.Object{backend.Objects, base.Objects} {
		for address := range objects {
			found := backend.Objects[address].Attributes
			isAtAnEnd := statefile.SameJSON(found, base.Objects[address].Attributes) || statefile.SameJSON(found, final.Objects[address].Attributes)
			if !isAtAnEnd && !isHalfReplaced(address, backend, base, final) {
				return "the backend's record of " + address + " is not one that the run wrote"
			}
		}
	}
	return ""
}

// isHalfReplaced reports whether, at a place in the backend, a run that replaced an object has just destroyed or deposed the old one.
func isHalfReplaced(place string, backend, base, final statefile.State) bool {
	address, deposed := statefile.CutDeposed(place)
	was, now := base.Objects[address], final.Objects[address]
	if statefile.SameJSON(was.Attributes, now.Attributes) || was.ID() != "" && was.ID() == now.ID() {
		return false
	}
	found, isThere := backend.Objects[place]
	return !isThere || deposed != "" && statefile.SameJSON(found.Attributes, was.Attributes)
}

// knowsAllCreated reports whether the backend has every object that the run from
// base to final created. Its updates and deletes can be found again by a refresh.
func knowsAllCreated(backend, base, final statefile.State) bool {
	for address, created := range final.Objects {
		same := func(other statefile.Object) bool {
			return statefile.SameJSON(created.Attributes, other.Attributes) || created.ID() != "" && created.ID() == other.ID()
		}
		if !same(base.Objects[address]) && !same(backend.Objects[address]) {
			return false
		}
	}
	return final.Exists() && backend.Lineage == final.Lineage
}
