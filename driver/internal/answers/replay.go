package answers

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
)

// The errors with which a Replay refuses a change. Terraform adds the address.
const (
	// InFlight is for a create that the dead run sent, and got no answer to.
	InFlight = "Lockstep sent this create, and got no answer"
	// NotMade is for any other.
	NotMade = "Lockstep has no answer for this change"
)

// Replay answers as the providers did in a run that died. It is safe for concurrent use.
type Replay struct {
	Input Input

	mu      sync.Mutex
	calls   []*call // in their order
	byKey   map[string][]*call
	present map[identity][]object.Object // in the state
	changes int                          // that Terraform has asked for

	equalCreates bool
	placement    placement
}

type call struct {
	record
	answer providerhost.Answer
	result object.Object
	used   bool
}

func (c *call) identity() identity { return identity{c.Type, c.result.ID} }

func (c *call) made() bool { return c.Action == providerhost.Create && c.answer.State != nil }

// Load returns the answers of an apply, or nil if this host can reach none.
func (s Store) Load(ctx context.Context, name string) (*Replay, error) {
	if name == "" {
		return nil, nil
	}
	records, err := s.read(ctx, name)
	if err != nil {
		return nil, err
	}
	return newReplay(records), nil
}

func newReplay(records []record) *Replay {
	slices.SortFunc(records, func(a, b record) int { return cmp.Or(cmp.Compare(a.Number, b.Number), b.Answered.Compare(a.Answered)) })
	r := &Replay{byKey: map[string][]*call{}}
	var packed []byte
	for _, rec := range slices.CompactFunc(records, func(a, b record) bool { return a.Number == b.Number }) {
		if rec.Input != nil { // its parts are numbered from -1 down
			packed = slices.Concat(rec.Input, packed)
			continue
		}
		c := &call{record: rec, answer: providerhost.ParseAnswer(rec.Action, rec.Message)}
		c.result = object.FromMessagePack(c.answer.State)
		r.calls, r.byKey[c.Key] = append(r.calls, c), append(r.byKey[c.Key], c)
	}
	r.equalCreates = slices.ContainsFunc(r.calls, func(c *call) bool { return c.made() && len(r.byKey[c.Key]) > 1 })
	var err error
	if r.Input, err = unpack(packed); err != nil {
		return nil // the run died as it wrote them, and so before its first create
	}
	return r
}

// Start readies the replay for an apply onto a state.
func (r *Replay) Start(current statefile.State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.present, r.changes = index(current), 0
	for _, c := range r.calls {
		c.used = false
	}
}

// Needed reports whether the dead run made or began any change.
func (r *Replay) Needed() bool {
	return slices.ContainsFunc(r.calls, func(c *call) bool { return c.Action != providerhost.Read && (c.Answered.IsZero() || c.Message != nil) })
}

// InDoubt reports whether a create was sent and never answered.
func (r *Replay) InDoubt() bool {
	return slices.ContainsFunc(r.calls, func(c *call) bool { return c.Answered.IsZero() })
}

// Answer stands in for the provider. An answer to a change is given once, and
// never for an object that the state has already.
func (r *Replay) Answer(e providerhost.Exchange) providerhost.Answer {
	equal := r.inOrderFor(e)
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.Action != providerhost.Read {
		r.changes++
	}
	for _, c := range equal {
		if c.used || c.Message == nil || c.made() && r.isPresent(c, len(r.byKey[c.Key]) > 1) {
			continue
		}
		c.used = e.Action != providerhost.Read
		if c.answer.State == nil {
			r.forget(e)
		}
		return c.answer
	}
	if e.Action == providerhost.Read {
		return e.Unchanged()
	}
	for _, c := range equal {
		if !c.used && c.Answered.IsZero() {
			c.used = true
			return e.Refuse(InFlight)
		}
	}
	return e.Refuse(NotMade)
}

// isPresent looks for a create's object in the state. Some types give many
// objects one ID, so all else must fit too; but among equal requests, where a
// mistake would put one object at two addresses, the ID is enough.
func (r *Replay) isPresent(c *call, amongEqual bool) bool {
	return slices.ContainsFunc(r.present[c.identity()], func(stored object.Object) bool {
		return amongEqual && stored.ID != "" || c.result.Within(stored)
	})
}

// forget takes note that an object is deleted or gone, so that another may be made with its ID.
func (r *Replay) forget(e providerhost.Exchange) {
	prior := object.FromMessagePack(e.Prior)
	key := identity{e.Type, prior.ID}
	alone := len(r.present[key]) == 1
	r.present[key] = slices.DeleteFunc(r.present[key], func(stored object.Object) bool { return alone || prior.Within(stored) })
}

// Reached reports whether Terraform got as far as asking for a change.
func (r *Replay) Reached() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changes > 0
}

// Made is an object that the dead run created.
type Made struct {
	Type, ID string
	At       time.Time
	Saved    bool // it is in the state
}

// Outcome lists what the dead run made. exact means that Terraform has placed
// each create, so that only those refused as InFlight are in doubt.
func (r *Replay) Outcome(saved statefile.State) (made []Made, exact bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	present, exact := index(saved), true
	for _, c := range r.calls {
		switch {
		case c.made():
			m := Made{Type: c.Type, ID: c.result.ID, At: c.Answered, Saved: len(present[c.identity()]) > 0}
			made, exact = append(made, m), exact && m.Saved
		case c.Answered.IsZero():
			exact = exact && c.used
		}
	}
	return made, exact
}
