package state

import (
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// MaxChanges is how many changes a plan or a run lists. Its Counts cover all.
const MaxChanges = 500

// Plan is what may be kept of a Terraform plan: the saved file holds secrets.
type Plan struct {
	ID string `json:"id"` // a digest of the changes: equal plans have equal IDs
	// ChangesDigest is an ID that leaves out the values which the plan does not change.
	// Some move by themselves, as a counter does.
	ChangesDigest string   `json:"essence,omitempty"`
	Text          string   `json:"text"` // with secrets masked
	Counts        Counts   `json:"counts"`
	Changes       []Change `json:"changes,omitempty"`
	Adopts        []string `json:"adopts,omitempty"` // the first of the existing objects that it imports
	Outputs       bool     `json:"outputs_change,omitempty"`
	Resources     int      `json:"resources"` // managed objects in the state before it
	// Harmless counts the replacements that only have a module commit again, and take nothing from a device.
	Harmless int `json:"-"`
	// Versions is set in a preview.
	Versions *Versions `json:"versions,omitempty"`
	// WouldHold, in a preview, says why a run would not apply it.
	WouldHold *failure.Error `json:"would_hold,omitempty"`
	// Unfinished, in a preview, means that the next run also finishes what an earlier one has begun.
	Unfinished bool `json:"unfinished,omitempty"`
	// Instances, in a preview, lists those that it does not take as Consul has them.
	Instances []Standing `json:"instances,omitempty"`
	// JSON is the whole plan, secrets included, for a guard's command. It is never stored.
	JSON    []byte   `json:"-"`
	Secrets []string `json:"-"` // in the JSON
	// OutputValues, in a preview, are the module's outputs after the plan. They are as secret.
	OutputValues map[string]OutputValue `json:"-"`
}

// HasChanges reports what `terraform plan -detailed-exitcode` would: outputs count.
func (p *Plan) HasChanges() bool { return p.Counts.Any() || p.Outputs }

// Lost counts the objects that max_destroy and max_destroy_percent limit.
func (p *Plan) Lost() int { return p.Counts.Lost() - p.Harmless }

// Same reports whether two plans make the same changes. It is also true of no plans.
func (p *Plan) Same(other *Plan) bool {
	if p == nil || other == nil {
		return p == other
	}
	return p.ID == other.ID || p.ChangesDigest != "" && p.ChangesDigest == other.ChangesDigest
}

// Addresses lists the resources to which it does one of some actions, or any. An empty one stands for those that are past MaxChanges.
func (p *Plan) Addresses(actions ...Action) (addresses []string) {
	var listed Counts
	for _, change := range p.Changes {
		listed.Count(change.Action)
		if len(actions) == 0 || slices.Contains(actions, change.Action) {
			addresses = append(addresses, change.Address)
		}
	}
	if listed.Add < p.Counts.Add || listed.Change < p.Counts.Change || listed.Destroy < p.Counts.Destroy {
		addresses = append(addresses, "")
	}
	return addresses
}

// LosesNoMoreThan reports whether another plan destroys or forgets all that this one does. Past MaxChanges, only the counts can tell.
func (p *Plan) LosesNoMoreThan(other *Plan) bool {
	lostBy := func(plan *Plan) []string {
		return slices.DeleteFunc(plan.Addresses(Delete, Replace, Forget), func(address string) bool { return address == "" })
	}
	theirs := lostBy(other)
	isOnlyOurs := func(address string) bool { return !slices.Contains(theirs, address) }
	return p.Counts.Lost() <= other.Counts.Lost() && (len(theirs) < other.Counts.Lost() || !slices.ContainsFunc(lostBy(p), isOnlyOurs))
}

// WithoutSecrets returns a copy that may be kept.
func (p Plan) WithoutSecrets() *Plan {
	p.JSON, p.Secrets, p.OutputValues = nil, nil, nil
	return &p
}

// Change is one action on one resource.
type Change struct {
	Address string `json:"address"`
	Action  Action `json:"action"`
}

// Action is what Terraform does to a resource.
type Action string

// The actions.
const (
	Create  Action = "create"
	Update  Action = "update"
	Delete  Action = "delete"
	Replace Action = "replace"

	// Only a plan lists these.
	Forget Action = "forget" // it leaves the state, and stays on the device
	Import Action = "import"
	Move   Action = "move"   // to another address
	Invoke Action = "invoke" // a provider's action
)

// Counts sums up changes as Terraform does: a replacement adds one and destroys one.
type Counts struct {
	Add     int `json:"add"`
	Change  int `json:"change"`
	Destroy int `json:"destroy"`

	Forget int `json:"forget,omitempty"`
	Import int `json:"import,omitempty"`
	Move   int `json:"move,omitempty"`
	Invoke int `json:"invoke,omitempty"`
}

// Plus adds two counts.
func (c Counts) Plus(more Counts) Counts {
	return Counts{
		Add: c.Add + more.Add, Change: c.Change + more.Change, Destroy: c.Destroy + more.Destroy,
		Forget: c.Forget + more.Forget, Import: c.Import + more.Import, Move: c.Move + more.Move, Invoke: c.Invoke + more.Invoke,
	}
}

// Lost counts the objects that are destroyed or forgotten. Nothing will keep a forgotten one in step, or remove it.
func (c Counts) Lost() int { return c.Destroy + c.Forget }

// Count counts one action.
func (c *Counts) Count(action Action) {
	*c = c.Plus(countsOf[action])
}

var countsOf = map[Action]Counts{
	Create: {Add: 1}, Update: {Change: 1}, Delete: {Destroy: 1}, Replace: {Add: 1, Destroy: 1},
	Forget: {Forget: 1}, Import: {Import: 1}, Move: {Move: 1}, Invoke: {Invoke: 1},
}

func (c Counts) String() string {
	text := fmt.Sprintf("%d added, %d changed, %d destroyed", c.Add, c.Change, c.Destroy)
	for _, rare := range []struct {
		count int
		word  string
	}{{c.Forget, "forgotten"}, {c.Import, "imported"}, {c.Move, "moved"}, {c.Invoke, "invoked"}} {
		if rare.count > 0 {
			text += fmt.Sprintf(", %d %s", rare.count, rare.word)
		}
	}
	return text
}

// Any reports whether anything changes.
func (c Counts) Any() bool { return c != Counts{} }
