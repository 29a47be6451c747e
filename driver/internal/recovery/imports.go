package recovery

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Change is what a plan says of one object that it changes or imports.
type Change struct {
	Address, Type string
	Action        state.Action // empty for none
	Imports       bool
	Deposed       bool     // it is to an old object, which a replacement has pushed aside
	Triggered     bool     // it is a replacement that replace_triggered_by has asked for
	Forcing       []string // the attributes whose change takes a replacement
	// These are as in the plan's JSON.
	Before, After, Unknown map[string]any
}

func (c Change) isUnknown(attribute string) bool {
	return !isEmpty(c.Unknown[attribute])
}

// digest sums up the attributes that a plan knows.
func (c Change) digest() string {
	text, _ := json.Marshal(c.After) // it came from JSON
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// isEmpty reports whether all that is in a JSON value is empty, zero or false.
func isEmpty(value any) bool {
	return len(object.FromAttributes(map[string]any{"": value}).Facts) == 0
}

// differences lists the attributes that an update really changes. An import
// often leaves null what the configuration has as empty or false.
func (c Change) differences() (attributes []string) {
	for _, name := range slices.Sorted(maps.Keys(c.After)) {
		if !c.isUnknown(name) && !isSameValue(c.Before[name], c.After[name]) {
			attributes = append(attributes, name)
		}
	}
	return attributes
}

func isSameValue(a, b any) bool { return reflect.DeepEqual(pruned(a), pruned(b)) }

// pruned returns a JSON value with nil for, or without, all that is empty, zero or false.
func pruned(value any) any {
	if isEmpty(value) {
		return nil
	}
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = pruned(item)
		}
		return items
	case map[string]any:
		fields := map[string]any{}
		for name, field := range value {
			if field = pruned(field); field != nil {
				fields[name] = field
			}
		}
		return fields
	}
	return value
}

// Identity names an object, as far as its ID does.
type Identity struct{ Type, ID string }

// Import is an attempt to take over an object in place of creating it.
type Import struct {
	Address, Type, ID string
	ByRule, ByName    bool
	Sure              bool   // if the object exists, it has this ID
	Ours              bool   // and Lockstep has made it, so it may differ from the plan
	Vouched           bool   // a like object was found in the same way
	Arguments         string // the digest of its create, if that is planned as a dead run has sent it
	// Witness is the address of the object whose ID this is, if that is another. Its plan only tests a search, and is never applied.
	Witness string

	// These say why the import failed.
	Absent  bool   // nothing has this ID
	Refusal string // something has, or it could not be told
	Lagging bool   // its API could not show it yet, which may pass
	Later   bool   // it was found, and is left to a plan that the guards see
}

// wouldFind reports whether a search is known to reach its object, if that exists.
func (i Import) wouldFind() bool { return i.Sure && (i.ByRule || i.Vouched) }

// ImportFinder decides which objects to look for, and whether to take what is found.
type ImportFinder struct {
	Rules    map[string]string             // the task's adopt rules, by type
	InFlight map[string]state.JournalEntry // a dead run's creates. If set, no other is sought
	Orphans  map[string]state.Orphan       // objects that were looked for before, and may have appeared since
	State    statefile.State
	// Changed means that the plan is of another module or input than the dead run's.
	Changed bool
}

// MayImport reports whether any create could become an import.
func (s ImportFinder) MayImport() bool {
	return len(s.Rules) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(s.Orphans)), isSought)
}

// isSought is true of an object that may yet show under its ID.
func isSought(o state.Orphan) bool { return o.Sure || o.InDoubt && o.Guess != "" }

// Candidates returns an import for each create whose ID can be worked out, and that has not been tried.
func (s ImportFinder) Candidates(changes []Change, tried []Import) (imports []Import, warnings []string) {
	skip, taken := map[string]bool{}, s.idsInState()
	for _, i := range tried {
		skip[i.Address] = true
	}
	for _, change := range changes {
		if change.Imports {
			taken[Identity{change.Type, idOf(change.Before)}] = true
		}
	}
	for _, change := range changes {
		if change.Action != state.Create || skip[change.Address] {
			continue
		}
		i, err := s.importFor(change)
		if warning := fmt.Sprintf("the adopt rule for %s gives no ID: %v", change.Type, err); err != nil && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
		// An object at two addresses would be destroyed with either.
		id := Identity{change.Type, i.ID}
		if i.ID != "" && !taken[id] {
			imports, taken[id] = append(imports, i), true
		}
	}
	return imports, warnings
}

func (s ImportFinder) idsInState() map[Identity]bool {
	ids := map[Identity]bool{}
	for _, o := range s.State.Objects {
		ids[Identity{o.Type(), o.ID()}] = true
	}
	return ids
}

func (s ImportFinder) importFor(create Change) (i Import, err error) {
	i = Import{Address: create.Address, Type: create.Type, Sure: true}
	sent, inFlight := s.InFlight[create.Address]
	if inFlight {
		i.Arguments = create.digest()
	}
	if sent.Sent != "" { // the module, or what it reads, may give other values by now
		since := Change{Before: object.Attributes([]byte(sent.Sent)), After: create.After, Unknown: create.Unknown}
		if len(since.differences()) > 0 {
			i.Arguments = ""
		}
		create.After = since.Before
	}
	rule, hasRule := s.Rules[create.Type]
	switch {
	case s.InFlight != nil && !inFlight:
	case hasRule:
		i.ByRule = true
		i.ID, err = idByRule(rule, create)
	case sent.ID != "":
		i.ID, i.Sure, i.Ours = sent.ID, false, true // an import may want it in another form
	case inFlight:
		if i.ID = idBySiblings(create, s.State); i.ID == "" {
			i.ID, i.ByName, i.Sure = nameOf(create.After), true, false
		}
	case isSought(s.Orphans[create.Address]):
		i.ID, i.Ours = s.Orphans[create.Address].Guess, s.Orphans[create.Address].Ours
	}
	if inFlight && sent.Sent == "" && s.Changed { // so the create may have been sent with other values
		i.Sure, i.ByName = false, false
	}
	return i, err
}

// ImportVerdict says what a plan with some imports has shown. With nothing set, all are good.
type ImportVerdict struct {
	Missed []Import
	Split  bool  // one of them is at fault, and it is not known which
	Err    error // the plan failed for a reason that may pass
}

// Judge looks at a plan that has succeeded. If it is to be applied alone, with
// no guard, it may change nothing.
func (s ImportFinder) Judge(imports []Import, changes []Change, alone bool) (v ImportVerdict) {
	planned, taken := map[string]Change{}, s.idsInState()
	others := false
	for _, change := range changes {
		others = others || !change.Imports
		if !change.Deposed {
			planned[change.Address] = change
		}
	}
	if alone && others && len(imports) > 1 {
		return ImportVerdict{Split: true}
	}
	for _, i := range imports {
		change := planned[i.Address]
		id, differences := Identity{change.Type, idOf(change.Before)}, change.differences()
		i.Ours = i.Ours || len(differences) > 0 && s.isAsSent(change, differences)
		switch {
		case !change.Imports:
			i.Refusal = "the plan does not import it"
		case i.Witness != "":
			if i.Refusal = s.objectToWitness(i, change); i.Refusal == "" {
				continue
			}
		case change.Action != "" && change.Action != state.Update:
			i.Refusal = "the object that exists would be replaced"
		case id.ID != "" && taken[id]:
			i.Refusal = "the object that exists belongs to another address"
		case len(differences) > 0 && !i.ByRule && !i.Ours:
			i.Refusal = fmt.Sprintf("the object that exists is not as it was planned: it differs in %v", differences)
		case alone && (others || len(differences) > 0):
			i.Refusal, i.Later = "its import comes with other changes", true
		default:
			taken[id] = true
			continue
		}
		v.Missed = append(v.Missed, i)
	}
	return v
}

// isAsSent reports whether an object has some attributes as a dead run has sent them. So it is the module that has changed.
func (s ImportFinder) isAsSent(found Change, attributes []string) bool {
	sent := object.Attributes([]byte(s.InFlight[found.Address].Sent))
	return sent != nil && !slices.ContainsFunc(attributes, func(name string) bool { return !isSameValue(found.Before[name], sent[name]) })
}

// BlameImports looks at a plan that has failed with err, which sums up failures.
func BlameImports(imports []Import, err error, failures []*failure.Error) (v ImportVerdict) {
	const absent = "non-existent remote object"
	mayPass := func(e *failure.Error) bool {
		isUnasked := Mentions(e, NotSent) || e.Code == failure.HostError // so it is no word of the device's
		return isUnasked || e.Code.Class() == failure.Transient && e.Code != failure.EventualConsistency && !Mentions(e, absent)
	}
	if len(failures) == 0 || slices.ContainsFunc(failures, mayPass) {
		return ImportVerdict{Err: err}
	}
	for _, i := range imports {
		own := slices.IndexFunc(failures, func(e *failure.Error) bool {
			return len(imports) == 1 || e.Address == i.Address || Mentions(e, strconv.Quote(i.Address))
		})
		if own < 0 {
			continue
		}
		if i.Absent = Mentions(failures[own], absent); !i.Absent {
			i.Refusal, i.Lagging = "its import fails: "+failures[own].Message, failures[own].Code == failure.EventualConsistency
		}
		v.Missed = append(v.Missed, i)
	}
	v.Split = len(v.Missed) == 0
	return v
}
