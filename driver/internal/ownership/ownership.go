// Package ownership tells whether an object that one task would adopt is another task's.
//
// A task writes its claims into its journal, then reads each other task's journal, and then that
// task's state. A journal ends only after the state is written. So of two tasks that want one
// object, at least one sees the other.
package ownership

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

// maxCreate is how long after its journal was last written a task may still be creating an object.
const maxCreate = 10 * time.Minute

// scopes are the attributes that tell apart objects with one ID, as in two accounts.
var scopes = []string{"arn", "self_link", "account_id", "owner_id", "project", "region"}

// Object is one that an import has sought.
type Object struct {
	Address, Type string
	ImportID      string
	Rule          string         // that gave ImportID, if one did
	Attributes    map[string]any // as the import has read them, if it has
}

// ids returns the IDs that the object may have in another task.
func (o Object) ids() []string {
	if id, _ := object.Text(o.Attributes["id"]); id != "" && id != o.ImportID {
		return []string{o.ImportID, id}
	}
	return []string{o.ImportID}
}

// Claims returns what a journal holds for the object. They are digests, since an ID may be a secret, and a stored format.
func (o Object) Claims() (claims []string) {
	for _, id := range o.ids() {
		sum := sha256.Sum256([]byte(o.Type + " " + id))
		claims = append(claims, fmt.Sprintf("%x", sum[:8]))
	}
	return claims
}

// Usage is how firmly another task has an object.
type Usage int

// The kinds of Usage, from the weakest.
const (
	Free     Usage = iota
	Creating       // it is creating an object of that type, whose ID is not known yet
	Claimed        // it is about to adopt or to create it
	Owned          // its state has it, or will
)

// Other is what another task on the same device has.
type Other struct {
	Rules   map[string]string // its own adopt rules
	Journal *state.Journal    // nil unless it has a run, which may be dead
	State   statefile.State   // as read after the journal
}

// UsageOf returns the other task's usage of each of some objects, which are of one type.
func (t Other) UsageOf(objects []Object, now time.Time) []Usage {
	resourceType := objects[0].Type
	inState := t.objectsByID(resourceType, objects[0].Rule)
	claimed, changed, creating := t.work(resourceType, now)
	usages := make([]Usage, len(objects))
	for i, o := range objects {
		switch {
		case slices.ContainsFunc(o.ids(), func(id string) bool { return changed[id] || slices.ContainsFunc(inState[id], o.sharesScope) }):
			usages[i] = Owned
		case slices.ContainsFunc(o.Claims(), func(claim string) bool { return claimed[claim] }):
			usages[i] = Claimed
		case creating:
			usages[i] = Creating
		}
	}
	return usages
}

// objectsByID gives an object that has no ID the one that the rule would.
func (t Other) objectsByID(resourceType, rule string) map[string][]statefile.Object {
	byID := map[string][]statefile.Object{}
	for _, o := range t.State.Objects {
		if o.Type() != resourceType {
			continue
		}
		id := o.ID()
		if id == "" {
			id = recovery.IDByRule(rule, object.Attributes(o.Attributes))
		}
		byID[id] = append(byID[id], o)
	}
	return byID
}

func (o Object) sharesScope(theirs statefile.Object) bool {
	attributes := object.Attributes(theirs.Attributes)
	return !slices.ContainsFunc(scopes, func(name string) bool {
		a, _ := object.Text(o.Attributes[name])
		b, _ := object.Text(attributes[name])
		return a != "" && b != "" && a != b
	})
}

// work returns what the journal says of objects that the state may not show.
func (t Other) work(resourceType string, now time.Time) (claimed, changed map[string]bool, creating bool) {
	claimed, changed = map[string]bool{}, map[string]bool{}
	if t.Journal == nil {
		return claimed, changed, false
	}
	for _, claim := range t.Journal.Claims {
		claimed[claim] = true
	}
	for _, entry := range t.Journal.Entries {
		switch {
		case entry.Step == state.StepPlanned || statefile.TypeAt(entry.Address) != resourceType:
		case entry.ID != "": // also of a destroy, which may be half of a replacement
			changed[entry.ID] = true
		case t.Rules[resourceType] != "", t.Journal.AnswersRestored: // it claims what it takes
		case entry.Action == state.Create:
			creating = now.Sub(t.Journal.Updated) < maxCreate
		}
	}
	return claimed, changed, creating
}

// ShouldWait reports whether a task should look again in a moment. Of two that claim one object, the first by name waits for the other to give way.
func ShouldWait(task, other string, usages []Usage) bool {
	firmest := slices.Max(usages)
	return firmest == Creating || firmest == Claimed && task < other
}
