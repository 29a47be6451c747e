package recovery

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Answers is what an apply has asked of its hosted providers, and what they have answered.
type Answers struct {
	Moves map[string]string // where each object that it moved had been, by its new address
	Calls []Call
	Input *snapshot.Snapshot // that it applied; may be nil
}

// Call is a change to one object, which its address and its generation name. It is a stored format.
type Call struct {
	Action  state.Action `json:"action,omitempty"`
	Type    string       `json:"type,omitempty"`
	Address string       `json:"address,omitempty"` // empty if it is not known
	// Former is the object that is updated, deleted or replaced.
	Former *Generation `json:"former,omitempty"`
	// Deposes means that a create comes before the delete of Former. Otherwise that is gone already.
	Deposes bool `json:"deposes,omitempty"`
	// Planned has the known values of a create, until it is answered.
	Planned json.RawMessage `json:"planned,omitempty"`

	Answered      time.Time                  `json:"answered,omitzero"`
	Errors        []Diagnostic               `json:"errors,omitempty"`
	Attributes    json.RawMessage            `json:"attributes,omitempty"` // nil if the answer has no object
	Private       []byte                     `json:"private,omitempty"`
	SchemaVersion *uint64                    `json:"schema_version,omitempty"`
	Sensitive     []string                   `json:"sensitive,omitempty"` // the attributes that the schema calls so
	Resource      tfmodule.Resource          `json:"resource,omitzero"`
	Origins       map[string]tfmodule.Origin `json:"origins,omitempty"`  // of its arguments
	Finished      bool                       `json:"finished,omitempty"` // its provisioners have run
}

// Generation is one of the objects that an address had when a run began.
type Generation struct {
	Deposed string `json:"deposed,omitempty"` // its key, if it was deposed even then
	ID      string `json:"id,omitempty"`
	Digest  string `json:"digest"` // of its values
}

// Diagnostic is a provider's error.
type Diagnostic struct {
	Summary string `json:"summary"`
	Detail  string `json:"detail,omitempty"`
}

// Made reports whether the call has created an object.
func (c Call) Made() bool { return c.Action == state.Create && c.Attributes != nil }

// Unbound returns the indexes of the creates whose objects have no address, and are not in a state.
func Unbound(calls []Call, objects map[string]statefile.Object) (unbound []int) {
	var present map[Identity]bool
	for i, call := range calls {
		if !call.Made() || call.Address != "" {
			continue
		}
		if present == nil {
			present = map[Identity]bool{}
			for _, stored := range objects {
				o := object.FromJSON(stored.Attributes)
				present[Identity{stored.Type(), o.Digest()}], present[Identity{stored.Type(), o.ID}] = true, o.ID != ""
			}
		}
		o := object.FromJSON(call.Attributes)
		if !present[Identity{call.Type, o.Digest()}] && (!present[Identity{call.Type, o.ID}] || !statefile.OnDevice(call.Type)) {
			unbound = append(unbound, i)
		}
	}
	return unbound
}

// Bind gives addresses to the creates that have none, as none from the release 426ecca has. A create goes to
// the address at which the journal has its ID, and else to one whose planned values it has. planned may be nil.
func Bind(task Task, calls []Call, entries []state.JournalEntry, planned []Change, current statefile.State) []Call {
	calls = slices.Clone(calls)
	byID, begun, taken := map[Identity][]string{}, map[string]bool{}, map[string]bool{}
	for _, entry := range entries {
		if entry.Action == state.Create {
			id := Identity{statefile.ParseAddress(entry.Address).Type, entry.ID}
			byID[id], begun[entry.Address] = append(byID[id], entry.Address), entry.Step != state.StepPlanned
		}
	}
	for _, call := range calls {
		taken[call.Address] = taken[call.Address] || call.Action == state.Create
	}
	for _, i := range Unbound(calls, current.Objects) {
		call, made := &calls[i], object.FromJSON(calls[i].Attributes)
		if addresses := byID[Identity{call.Type, task.Mask(made.ID)}]; made.ID != "" && len(addresses) == 1 && !taken[addresses[0]] && statefile.OnDevice(call.Type) {
			call.Address, taken[addresses[0]] = addresses[0], true
			continue
		}
		fitting := slices.DeleteFunc(slices.Clone(planned), func(c Change) bool {
			return c.Action != state.Create || c.Type != call.Type || !begun[c.Address] || taken[c.Address] || !object.FromAttributes(c.After).Within(made)
		})
		// A wrong choice among a device's objects shows in the next plan. One among passwords never would.
		if len(fitting) == 1 || len(fitting) > 1 && statefile.OnDevice(call.Type) {
			call.Address, taken[fitting[0].Address] = fitting[0].Address, true
		}
	}
	return calls
}
