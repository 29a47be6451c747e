package recovery

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

// Restored is the state that a run would have left, had it lived to save it.
type Restored struct {
	State    statefile.State
	Changed  bool
	Created  int           // objects that it has gained
	Unplaced []state.Doubt // objects that were made, and have no address of their own
}

// Doubts lists all that the run may have done besides.
func (r Restored) Doubts(task Task, entries []state.JournalEntry) []state.Doubt {
	doubts, named := Doubts(task, entries, r.State), map[string]bool{}
	for _, doubt := range doubts {
		named[doubt.ID] = doubt.ID != ""
	}
	unplaced := slices.DeleteFunc(slices.Clone(r.Unplaced), func(doubt state.Doubt) bool { return named[doubt.ID] })
	return append(doubts, unplaced...)
}

// Restore writes a run's answers into the state that it has left. That may have any part of them already, so
// each change depends on which generation its address has now. entries are those from WithCalls.
//
// An address whose create was sent never keeps its old object. So where one is empty, its create is in doubt.
func Restore(task Task, left statefile.State, kept Answers, entries []state.JournalEntry) (Restored, error) {
	draft, err := left.Edit()
	if err != nil {
		return Restored{}, err
	}
	r := restorer{Draft: draft, task: task, marks: newSensitivity(task, left, kept.Calls), creates: map[string]Call{}, steps: map[state.Change]state.JournalEntry{}}
	for _, entry := range entries {
		r.steps[state.Change{Address: entry.Address, Action: entry.Action}] = entry
	}
	r.move(kept.Moves)
	for _, call := range kept.Calls {
		if call.Action == state.Create && call.Address != "" {
			r.create(call)
		}
	}
	known := map[string]bool{}
	for _, call := range kept.Calls {
		known[call.Address] = known[call.Address] || call.Former != nil
		if call.Action != state.Create && call.Former != nil {
			r.change(call)
		}
	}
	for _, entry := range entries {
		if !known[entry.Address] && !r.creates[entry.Address].Made() {
			r.followJournal(entry)
		}
	}
	for _, i := range Unbound(kept.Calls, r.Objects) {
		r.reportUnplaced(kept.Calls[i], kept.Calls[i].Type, "an object of this type was created, and the state does not have it", "ADDRESS")
	}

	r.result.Changed = r.Changes > 0
	r.result.State, err = r.State()
	return r.result, err
}

type restorer struct {
	*statefile.Draft
	task    Task
	marks   sensitivity
	creates map[string]Call // by address
	steps   map[state.Change]state.JournalEntry
	blocked map[string]bool // the blocks that nothing may be put into
	result  Restored
}

// move carries out the run's moves. Terraform moves nothing into a resource that has an object, and would destroy the rest.
func (r *restorer) move(moves map[string]string) {
	r.blocked = map[string]bool{}
	targets := map[string]string{}
	for to, from := range moves {
		targets[from] = to
	}
	for _, place := range slices.Sorted(maps.Keys(r.Objects)) {
		from, key := statefile.CutDeposed(place)
		to, moved := targets[from]
		if !moved {
			continue
		}
		if target := statefile.ParseAddress(to); target.Type != r.Objects[place].Type() { // only the provider can convert it
			r.blocked[target.Block] = true
			continue
		}
		to = statefile.PlaceOf(to, key)
		if _, occupied := r.Objects[to]; !occupied {
			r.Move(place, to)
		}
	}
}

func (r *restorer) at(place string) (o object.Object, exists bool) {
	stored, exists := r.Objects[place]
	return object.FromJSON(stored.Attributes), exists
}

func (r *restorer) create(call Call) {
	r.creates[call.Address] = call
	if !call.Made() && !call.Answered.IsZero() {
		return // it changed nothing
	}
	made := object.FromJSON(call.Attributes)
	present, occupied := r.at(call.Address)
	isMade := call.Made() && present.Digest() == made.Digest()
	if was := call.Former; occupied && was != nil && present.ID == was.ID {
		switch unchanged := present.Digest() == was.Digest; {
		case isMade && (!unchanged || !r.Objects[call.Address].Tainted):
		case !call.Deposes, isMade:
			r.Remove(call.Address)
		case unchanged || call.Made() && made.ID != was.ID || !call.Made() && was.ID != "":
			r.Move(call.Address, statefile.PlaceOf(call.Address, was.Digest[:8]))
		default: // it could be either, as a refresh has left it
			r.reportUnplaced(call, call.Address, "its replacement was created or under way; if the device has both, delete the one that the state lacks", "")
			return
		}
		_, occupied = r.Objects[call.Address]
	}
	switch {
	case !call.Made():
	case occupied && present.ID != made.ID:
		r.reportUnplaced(call, call.Address, "it was created, and the state has another object at its address", "")
	case !occupied && call.Resource.Provider != "" && !r.blocked[statefile.ParseAddress(call.Address).Block]: // or else it is imported
		r.put(call)
		r.result.Created++
	}
}

// change writes the answer to an update or a delete.
func (r *restorer) change(call Call) {
	was, create := call.Former, r.creates[call.Address]
	place := call.Address
	switch {
	case was.Deposed != "":
		place = statefile.PlaceOf(place, was.Deposed)
	case create.Deposes:
		place = r.deposedPlace(call)
	case create.Action != "":
		return // the address has been cleared for that
	}
	switch present, exists := r.at(place); {
	case !exists || present.ID != was.ID:
	case call.Action == state.Delete && len(call.Errors) == 0:
		r.Remove(place)
	case call.Action == state.Update && call.Attributes != nil && object.FromJSON(call.Attributes).Digest() != present.Digest():
		r.put(call)
	}
}

// deposedPlace finds the object that a replacement has pushed aside, under whatever key.
func (r *restorer) deposedPlace(call Call) string {
	for _, place := range slices.Sorted(maps.Keys(r.Objects)) {
		if address, key := statefile.CutDeposed(place); address == call.Address && key != "" {
			if o, _ := r.at(place); o.Digest() == call.Former.Digest || o.ID != "" && o.ID == call.Former.ID {
				return place
			}
		}
	}
	return ""
}

func (r *restorer) put(call Call) {
	instance := statefile.Instance{
		SchemaVersion: *cmp.Or(call.SchemaVersion, new(uint64)), Attributes: call.Attributes, Private: call.Private,
		Dependencies: call.Resource.Dependencies, CreateBeforeDestroy: call.Resource.CreateBeforeDestroy, Marked: r.marks.byOrigin(call),
	}
	if call.Action == state.Create && r.steps[state.Change{Address: call.Address, Action: state.Create}].Step != state.StepDone {
		instance.Status = "tainted"
	}
	r.Put(call.Address, call.Resource.Provider, instance, func() []string { return r.marks.byValue(call) })
}

// followJournal is for an address with no kept answer. It only takes out an object that has been deleted or replaced.
func (r *restorer) followJournal(entry state.JournalEntry) {
	create := r.steps[state.Change{Address: entry.Address, Action: state.Create}]
	remove, replaces := r.steps[state.Change{Address: entry.Address, Action: state.Delete}]
	deleted := remove.Step == state.StepDone && remove.ID != ""
	sent := create.Step != "" && create.Step != state.StepPlanned && create.Step != state.StepErrored
	if !deleted && !sent {
		return
	}
	present, exists := r.at(entry.Address)
	label := r.task.Mask(present.Label())
	mayBeNew := create.Step == state.StepErrored && r.Objects[entry.Address].Tainted || create.Step == state.StepDone && (create.ID == "" || create.ID == label)
	switch {
	case !exists || label == "" || label != cmp.Or(create.Former, remove.ID) || mayBeNew:
	case deleted || !replaces:
		r.Remove(entry.Address)
	case create.Step != state.StepProvisioning || r.deposedPlace(Call{Address: entry.Address, Former: &Generation{ID: present.ID}}) == "":
		r.Move(entry.Address, statefile.PlaceOf(entry.Address, present.Digest()[:8]))
	}
}

// reportUnplaced reports an object that can't be placed. It can be imported at importAt, unless that is empty.
func (r *restorer) reportUnplaced(call Call, address, reason, importAt string) {
	if !statefile.OnDevice(call.Type) {
		return
	}
	doubt := state.Doubt{Address: r.task.Mask(address), Action: state.Create, ID: r.task.Mask(object.FromJSON(call.Attributes).Label()), Reason: reason}
	if importAt != "" {
		doubt.Command = r.task.importCommand(importAt, doubt.ID)
	}
	r.result.Unplaced = append(r.result.Unplaced, doubt)
}
