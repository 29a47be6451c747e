package recovery

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

// That an import by name finds nothing proves little: it may want another kind of ID, or look in another
// zone. This file says when such a miss counts.

// ConfirmByName marks as Sure each import that was missed by its name, if its witness was found.
// So it does if an object of its type was found by name, and turns out to have an ID.
func ConfirmByName(found, missed []Import, current statefile.State) []Import {
	missed = slices.Clone(missed)
	for n, i := range missed {
		vouches := func(other Import) bool {
			return other.IsWitness && other.Address == i.Address || other.ByName && other.Type == i.Type && current.Objects[other.Address].ID() != ""
		}
		missed[n].Sure = i.Sure || i.ByName && slices.ContainsFunc(found, vouches)
	}
	return missed
}

// Witnesses returns a test of each search by name that has found nothing: the same search for an object that is known to exist.
// Only an object with no ID will do, for a device that makes up IDs may allow two of one name.
func Witnesses(missed []Import, entries []state.JournalEntry, current statefile.State) (witnesses []Import) {
	inFlight := InFlight(entries, current)
	for _, i := range missed {
		if !i.ByName || i.Sure || !i.Absent && !i.Lagging {
			continue
		}
		if name := nameOfMostAlike(i.Type, object.Attributes([]byte(inFlight[i.Address].Sent)), entries, current); name != "" {
			witnesses = append(witnesses, Import{Address: i.Address, Type: i.Type, ID: name, IsWitness: true})
		}
	}
	return witnesses
}

// nameOfMostAlike picks a witness. The most alike is the likeliest to be in the same zone or namespace, where
// a bare name may not reach. Of equal ones, one that the dead run has left alone is surest to be readable.
func nameOfMostAlike(resourceType string, sent map[string]any, entries []state.JournalEntry, current statefile.State) (name string) {
	actions := map[string][]state.Action{}
	for _, entry := range entries {
		actions[entry.Address] = append(actions[entry.Address], entry.Action)
	}
	var least []int
	for _, address := range slices.Sorted(maps.Keys(current.Objects)) {
		o := current.Objects[address]
		if o.Type() != resourceType || o.ID() != "" || o.Tainted || slices.Contains(actions[address], state.Delete) {
			continue
		}
		attributes := object.Attributes(o.Attributes)
		distance := []int{len(Change{Before: attributes, After: sent}.differences()), len(actions[address])}
		if own := nameOf(attributes); own != "" && (name == "" || slices.Compare(distance, least) < 0) {
			name, least = own, distance
		}
	}
	return name
}

// objectToWitness says why a witness, which has been imported in the place of a create, does not vouch for that.
// An argument that says where an object is either takes a replacement to change, or is left empty by a bare name.
func objectToWitness(name string, found Change) string {
	if nameOf(found.Before) != name {
		return "it finds an object of another name"
	}
	unset := slices.DeleteFunc(found.differences(), func(attribute string) bool { return !isEmpty(found.Before[attribute]) })
	if places := slices.DeleteFunc(slices.Concat(found.Forcing, unset), func(attribute string) bool { return attribute == "name" }); len(places) > 0 {
		return fmt.Sprintf("the two differ in %s, so they may be in different places", places[0])
	}
	return ""
}
