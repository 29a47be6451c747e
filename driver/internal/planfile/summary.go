package planfile

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// summary gathers what may be stored of a plan.
type summary struct {
	Plan
	mask func(string) string
	// What goes into id is a stored format: an approval names its plan by it.
	id, changesDigest hash.Hash
}

func summarize(shown *tfjson.Plan, outputsKept bool, mask func(string) string) *Plan {
	s := summary{Plan: Plan{Actions: map[string]state.Action{}}, mask: mask, id: sha256.New(), changesDigest: sha256.New()}
	slices.SortFunc(shown.ResourceChanges, func(a, b *tfjson.ResourceChange) int {
		return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.DeposedKey, b.DeposedKey))
	})
	for _, rc := range shown.ResourceChanges {
		if rc.Mode == tfjson.ManagedResourceMode && rc.Change != nil {
			s.addResource(rc)
		}
	}
	invocations := map[string]*tfjson.ActionInvocation{} // by their JSON, which gives them an order
	for _, invocation := range shown.ActionInvocations {
		text, _ := json.Marshal(invocation) // it came from JSON
		invocations[string(text)] = invocation
	}
	for _, text := range slices.Sorted(maps.Keys(invocations)) {
		s.addOther(invocations[text].Address, state.Invoke, text)
	}
	s.addOutputs(shown, outputsKept)
	s.Changes, s.Adopts = mostHarmful(s.Changes), s.Adopts[:min(len(s.Adopts), state.MaxChanges)]
	s.ID, s.ChangesDigest = fmt.Sprintf("%x", s.id.Sum(nil)[:8]), fmt.Sprintf("%x", s.changesDigest.Sum(nil)[:8])
	return &s.Plan
}

// driftIn returns the addresses at which a plan's refresh has found a difference, and those of them where it has found nothing.
func driftIn(shown *tfjson.Plan) (drifted map[string]bool, gone []string) {
	drifted = map[string]bool{}
	for _, rc := range shown.ResourceDrift {
		drifted[rc.Address] = true
		if rc.Change != nil && slices.Contains(rc.Change.Actions, tfjson.ActionDelete) {
			gone = append(gone, rc.Address)
		}
	}
	return drifted, gone
}

func (s *summary) addResource(rc *tfjson.ResourceChange) {
	change, action := rc.Change, actionOf(rc.Change.Actions)
	forgets := slices.Contains(change.Actions, tfjson.ActionForget)
	if (action != state.Create || forgets) && change.Importing == nil {
		s.Resources++
	}
	if rc.PreviousAddress != "" && rc.PreviousAddress != rc.Address {
		s.addOther(rc.Address, state.Move, rc.PreviousAddress)
		s.Steps = append(s.Steps, state.JournalEntry{Address: rc.Address, Action: state.Move, Step: state.StepPlanned, From: rc.PreviousAddress})
	}
	if forgets {
		before, _ := change.Before.(map[string]any)
		s.addOther(rc.Address, state.Forget, fmt.Sprint(rc.DeposedKey, " ", before["id"]))
	}
	if change.Importing != nil {
		s.addOther(rc.Address, state.Import, change.Importing.ID)
		s.Adopts = append(s.Adopts, s.mask(rc.Address))
	}
	if action != "" || change.Importing != nil {
		s.ResourceChanges = append(s.ResourceChanges, changeOf(rc, action))
	}
	if action == "" {
		return
	}
	s.list(rc.Address, action)
	write(s.id, rc.Address, rc.DeposedKey, action, change.Before, change.After, change.AfterUnknown)
	write(s.changesDigest, rc.Address, rc.DeposedKey, action, essentials(change, action), change.AfterUnknown)
	if rc.DeposedKey == "" {
		s.Actions[rc.Address] = action
		s.Steps = append(s.Steps, state.JournalEntry{Address: rc.Address, Action: action, Step: state.StepPlanned, Triggered: isTriggered(rc)})
	}
}

// addOutputs gives a plan that changes nothing else an ID by its outputs. Beside other changes
// they stay out of it, since one that moves by itself would keep any approval from matching.
func (s *summary) addOutputs(shown *tfjson.Plan, kept bool) {
	s.outputChanges, s.ModuleOutputs = outputChanges(shown, s.Resources > 0 && !kept), plannedOutputs(shown)
	s.Outputs = len(s.outputChanges) > 0
	for name, change := range shown.OutputChanges {
		s.Outputs = s.Outputs || !strings.HasPrefix(name, templates.OutputName) && !change.Actions.NoOp()
	}
	if s.Counts.Any() {
		return
	}
	for _, c := range s.outputChanges {
		write(io.MultiWriter(s.id, s.changesDigest), c.name, c.after)
	}
}

// addOther is for an action that creates, updates and destroys nothing.
func (s *summary) addOther(address string, action state.Action, detail string) {
	s.list(address, action)
	write(io.MultiWriter(s.id, s.changesDigest), address, action, detail)
}

func (s *summary) list(address string, action state.Action) {
	s.Counts.Count(action)
	s.Changes = append(s.Changes, state.Change{Address: s.mask(address), Action: action})
}

// mostHarmful cuts a list of changes to what may be stored, and drops a removal last.
func mostHarmful(changes []state.Change) []state.Change {
	if len(changes) <= state.MaxChanges {
		return changes
	}
	var removals, others []state.Change
	for _, change := range changes {
		if change.Action == state.Delete || change.Action == state.Replace || change.Action == state.Forget {
			removals = append(removals, change)
		} else {
			others = append(others, change)
		}
	}
	return slices.Clone(append(removals, others...)[:state.MaxChanges])
}

func write(digest io.Writer, values ...any) {
	_ = json.NewEncoder(digest).Encode(values) // they came from JSON, and a digest can't fail
}

// essentials says which object a change is to, and what it sets.
func essentials(change *tfjson.Change, action state.Action) []any {
	before, _ := change.Before.(map[string]any)
	after, _ := change.After.(map[string]any)
	set := maps.Clone(after)
	if action != state.Create {
		maps.DeleteFunc(set, func(name string, value any) bool { return reflect.DeepEqual(value, before[name]) })
	}
	return []any{before["id"], set}
}

func changeOf(rc *tfjson.ResourceChange, action state.Action) recovery.Change {
	change := recovery.Change{Address: rc.Address, Type: rc.Type, Action: action, Deposed: rc.DeposedKey != "", Imports: rc.Change.Importing != nil}
	change.Triggered = isTriggered(rc)
	if change.Imports || action == state.Create {
		change.Before, _ = rc.Change.Before.(map[string]any)
		change.After, _ = rc.Change.After.(map[string]any)
		change.Unknown, _ = rc.Change.AfterUnknown.(map[string]any)
	}
	for _, path := range rc.Change.ReplacePaths {
		if steps, _ := path.([]any); len(steps) > 0 {
			change.Forcing = append(change.Forcing, fmt.Sprint(steps[0]))
		}
	}
	return change
}

func isTriggered(rc *tfjson.ResourceChange) bool { return rc.ActionReason == "replace_by_triggers" }

// actionOf returns what is done on the device, which may be nothing.
func actionOf(actions tfjson.Actions) state.Action {
	creates, deletes := slices.Contains(actions, tfjson.ActionCreate), slices.Contains(actions, tfjson.ActionDelete)
	switch {
	case creates && deletes:
		return state.Replace
	case creates:
		return state.Create
	case deletes:
		return state.Delete
	case actions.Update():
		return state.Update
	}
	return ""
}
