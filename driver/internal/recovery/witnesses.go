package recovery

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

// That an import finds nothing proves little: it may want another kind of ID, or look in another zone. So unless an
// adopt rule gave the ID, a miss counts only if the same search finds a witness: a like object that is known to exist.

// Witnesses returns a test of each search that has found nothing.
func Witnesses(missed []Import, entries []state.JournalEntry, current statefile.State) (witnesses []Import) {
	inFlight := InFlight(entries, current)
	for _, i := range missed {
		if i.ByRule || !i.Absent && !i.Lagging {
			continue
		}
		if witness := mostAlike(i, object.Attributes([]byte(inFlight[i.Address].Sent)), entries, current); witness.ID != "" {
			witnesses = append(witnesses, witness)
		}
	}
	return witnesses
}

// mostAlike picks the witness that is likeliest to be in the same zone or namespace.
// Of equal ones, one that the dead run has left alone is surest to be readable.
func mostAlike(missed Import, sent map[string]any, entries []state.JournalEntry, current statefile.State) Import {
	actions := map[string][]state.Action{}
	for _, entry := range entries {
		actions[entry.Address] = append(actions[entry.Address], entry.Action)
	}
	witness := Import{Address: missed.Address, Type: missed.Type}
	var least []int
	for _, address := range slices.Sorted(maps.Keys(current.Objects)) {
		o := current.Objects[address]
		if o.Type() != missed.Type || o.Tainted || slices.Contains(actions[address], state.Delete) {
			continue
		}
		distance := []int{len(Change{Before: object.Attributes(o.Attributes), After: sent}.differences()), len(actions[address])}
		if id := soughtLike(missed, o); id != "" && (least == nil || slices.Compare(distance, least) < 0) {
			witness.ID, witness.Witness, least = id, address, distance
		}
	}
	return witness
}

// soughtLike returns the ID by which a search would seek another object, or "" if to find that would prove nothing.
func soughtLike(search Import, o statefile.Object) string {
	switch {
	case search.ByName && (search.Sure || o.ID() == ""): // a device that makes up IDs may allow two of one name
		return nameOf(object.Attributes(o.Attributes))
	case search.Sure:
		return o.ID()
	}
	return ""
}

// objectToWitness says why a witness, which has been imported in the place of a create, does not vouch for that.
// An argument that says where an object is either takes a replacement to change, or is left empty by an import.
func (s ImportFinder) objectToWitness(witness Import, found Change) string {
	if nameOf(found.Before) != nameOf(object.Attributes(s.State.Objects[witness.Witness].Attributes)) {
		return "the search finds an object of another name"
	}
	if sent := s.InFlight[witness.Address].Sent; sent != "" { // which ignore_changes has not touched
		found.After = object.Attributes([]byte(sent))
	}
	unset := slices.DeleteFunc(found.differences(), func(attribute string) bool { return !isEmpty(found.Before[attribute]) })
	if places := slices.DeleteFunc(slices.Concat(found.Forcing, unset), func(attribute string) bool { return attribute == "name" }); len(places) > 0 {
		return fmt.Sprintf("the two differ in %s, so they may be in different places", places[0])
	}
	return ""
}

// Vouch marks each import whose witness was found.
func Vouch(witnesses, missed []Import) []Import {
	missed = slices.Clone(missed)
	for n, i := range missed {
		if slices.ContainsFunc(witnesses, func(witness Import) bool { return witness.Address == i.Address }) {
			missed[n].Sure, missed[n].Vouched = true, true
		}
	}
	return missed
}
