package answers

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// A provider's call carries no address, but Terraform prints one before it makes the call. An update
// or a delete is told from the others that were announced by the object that it is for. A create has
// nothing of the kind, so creates take turns: Terraform plans each again just before it announces it,
// and gets the answer to that only once the previous create of the type has arrived. That takes
// a millisecond, and the calls themselves run side by side.
//
// If a call could still be one of several, it gets no address. It never gets a wrong one.

// turnLimit ends a turn whose create never comes, as when Terraform refuses the provider's plan.
const turnLimit = 5 * time.Second

// addresses follows one apply. It is safe for concurrent use.
type addresses struct {
	before  statefile.State
	deposed map[string][]string // the places of that state's deposed objects, by address
	catchUp func()              // returns once step has been told of all that Terraform has printed

	mu        sync.Mutex
	planned   bool              // so Terraform has begun to apply
	moves     map[string]string // where each moved object is in that state, by its new address
	replacing map[string]bool   // the addresses that are to be replaced, and still have their old objects
	announced map[kind][]string // the addresses whose calls have not been told apart
	turns     map[string]*turn  // by type; only the hosted ones have any
}

type kind struct {
	resourceType string
	action       state.Action
}

type turn struct {
	taken   chan struct{} // has room for one
	expiry  *time.Timer   // nil unless it is taken
	limit   time.Duration
	unbound int // calls that have come for some of the announced creates
}

func newAddresses(before statefile.State, catchUp func()) *addresses {
	return &addresses{
		before: before, deposed: before.Deposed(), catchUp: catchUp,
		moves: map[string]string{}, replacing: map[string]bool{}, announced: map[kind][]string{}, turns: map[string]*turn{},
	}
}

// step takes what Terraform has printed. It reports whether that announces a create whose call is going to pass by.
func (a *addresses) step(e state.JournalEntry) (awaited bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if e.Step == state.StepPlanned {
		a.planned, a.replacing[e.Address] = true, a.replacing[e.Address] || e.Action == state.Replace
		if e.From != "" && e.From != e.Address {
			a.moves[e.Address] = e.From
		}
		return false
	}
	k := kind{statefile.ParseAddress(e.Address).Type, e.Action}
	t := a.turns[k.resourceType]
	if e.Step == state.StepStarted {
		a.announced[k] = append(a.announced[k], e.Address)
		if e.Action == state.Delete && len(a.deposed[a.origin(e.Address)]) == 0 {
			a.replacing[e.Address] = false
		}
		return e.Action == state.Create && t != nil
	}
	if a.claim(k, e.Address) && e.Action == state.Create && t != nil {
		t.unbound = max(0, t.unbound-1)
	}
	return false
}

func (a *addresses) claim(k kind, address string) bool {
	i := slices.Index(a.announced[k], address)
	if i >= 0 {
		a.announced[k] = slices.Delete(a.announced[k], i, i+1)
	}
	return i >= 0
}

func (a *addresses) origin(address string) string {
	return cmp.Or(a.moves[address], address)
}

// awaitTurn comes before Terraform is given a provider's plan for a create.
func (a *addresses) awaitTurn(ctx context.Context, resourceType string) {
	a.catchUp()
	a.mu.Lock()
	if a.turns[resourceType] == nil {
		a.turns[resourceType] = &turn{taken: make(chan struct{}, 1), limit: turnLimit}
	}
	t, applying := a.turns[resourceType], a.planned
	a.mu.Unlock()
	if !applying {
		return
	}
	select {
	case <-ctx.Done():
		return
	case t.taken <- struct{}{}:
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var expiry *time.Timer
	expiry = time.AfterFunc(t.limit, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if t.expiry == expiry {
			t.end(t.limit / 2) // so that many in a row take no longer than two
		}
	})
	t.expiry = expiry
}

func (t *turn) end(nextLimit time.Duration) {
	if t != nil && t.expiry != nil {
		t.expiry.Stop()
		t.expiry, t.limit = nil, nextLimit
		<-t.taken
	}
}

// locate says what a call is for, as it arrives. A create that has no address is for one of the candidates.
func (a *addresses) locate(e providerhost.Exchange) (call recovery.Call, candidates []string) {
	a.catchUp()
	for giveUp := time.Now().Add(turnLimit); e.Action == providerhost.Create && a.awaitsAnnouncement(e.Type) && time.Now().Before(giveUp); a.catchUp() {
		time.Sleep(time.Millisecond) // the output of an old engine, or of one behind a script, is late
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	call = recovery.Call{Action: state.Action(e.Action), Type: e.Type}
	k := kind{e.Type, call.Action}
	if e.Action != providerhost.Create {
		call.Address, call.Former = a.ownerOf(e.Type, object.FromMessagePack(e.Prior), a.announced[k])
		if a.claim(k, call.Address) && e.Action == providerhost.Delete && call.Former.Deposed == "" {
			a.replacing[call.Address] = false
		}
		return call, nil
	}

	t := a.turns[e.Type]
	if candidates = slices.Clone(a.announced[k]); t != nil && t.unbound+1 != len(candidates) {
		t.unbound++
		return call, candidates
	} else if t != nil {
		t.unbound = 0
	}
	delete(a.announced, k)
	t.end(turnLimit)
	if len(candidates) == 1 {
		call.Address = candidates[0]
		call.Former = a.generation(a.origin(call.Address))
		call.Deposes = call.Former != nil && a.replacing[call.Address]
	}
	return call, candidates
}

func (a *addresses) awaitsAnnouncement(resourceType string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.turns[resourceType]
	return t != nil && len(a.announced[kind{resourceType, state.Create}]) <= t.unbound
}

func (a *addresses) generation(place string) *recovery.Generation {
	stored, exists := a.before.Objects[place]
	if !exists {
		return nil
	}
	o := object.FromJSON(stored.Attributes)
	_, key := statefile.CutDeposed(place)
	return &recovery.Generation{Deposed: key, ID: o.ID, Digest: o.Digest()}
}

// ownerOf finds the one object at some addresses that a provider is asked to change.
func (a *addresses) ownerOf(resourceType string, prior object.Object, announced []string) (string, *recovery.Generation) {
	owners := map[*recovery.Generation]string{}
	for _, address := range sorted.Set(announced) {
		for _, place := range append([]string{a.origin(address)}, a.deposed[a.origin(address)]...) {
			if g := a.generation(place); g != nil && g.ID == prior.ID {
				owners[g] = address
			}
		}
	}
	if len(owners) > 1 || prior.ID == "" || !statefile.OnDevice(resourceType) { // so the ID does not tell
		digest := prior.Digest()
		maps.DeleteFunc(owners, func(g *recovery.Generation, _ string) bool { return g.Digest != digest })
	}
	for g, address := range owners {
		if len(owners) == 1 {
			return address, g
		}
	}
	return "", nil
}

func (a *addresses) allMoves() map[string]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.moves)
}
