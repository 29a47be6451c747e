package answers

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
)

// Equal requests, as from a count, get different objects. Each must return to its
// own address, or what was made from it would no longer match. A call carries no
// address, so such a replay makes one at a time, and goes by Terraform's output.

// placementLimit is how long a call waits for the line that announces it.
const placementLimit = 2 * time.Second

type placement struct {
	ids    map[string]string // by address, as the dead run's journal has them
	placed map[string]bool   // those IDs

	mu       sync.Mutex
	creating []string // addresses that have been announced, and have not had their call
}

// HasEqualCreates reports whether the replay needs Creating.
func (r *Replay) HasEqualCreates() bool { return r.equalCreates }

// Place says at which addresses the dead run had put its objects.
func (r *Replay) Place(ids map[string]string) {
	r.placement.ids, r.placement.placed, r.placement.creating = ids, map[string]bool{}, nil
	for _, id := range ids {
		r.placement.placed[id] = true
	}
}

// Creating says that Terraform has begun or ended a create.
func (r *Replay) Creating(address string, begun bool) {
	p := &r.placement
	p.mu.Lock()
	defer p.mu.Unlock()
	p.creating = slices.DeleteFunc(p.creating, func(other string) bool { return other == address })
	if begun {
		p.creating = append(p.creating, address)
	}
}

// claim returns the address of the create of a type that is being asked for, or "".
func (p *placement) claim(resourceType string) string {
	for giveUp := time.Now().Add(placementLimit); time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
		p.mu.Lock()
		i := slices.IndexFunc(p.creating, func(address string) bool { return strings.Contains("."+address, "."+resourceType+".") })
		if i >= 0 {
			defer p.mu.Unlock()
			address := p.creating[i]
			p.creating = slices.Delete(p.creating, i, i+1)
			return address
		}
		p.mu.Unlock()
	}
	return ""
}

// inOrderFor returns the kept calls that equal one. A create gets its own answer
// first, and never one that the journal has put elsewhere.
func (r *Replay) inOrderFor(e providerhost.Exchange) []*call {
	equal, p := r.byKey[keyOf(e)], &r.placement
	if e.Action != providerhost.Create || len(p.ids) == 0 || !r.equalCreates {
		return equal
	}
	address := p.claim(e.Type) // every create takes its own, so that none is left for another
	if len(equal) < 2 || address == "" {
		return equal
	}
	own := p.ids[address]
	all := equal
	equal = slices.DeleteFunc(slices.Clone(all), func(c *call) bool { return c.result.ID != own && p.placed[c.result.ID] && !isShared(c, all) })
	rank := func(c *call) int {
		if c.result.ID == own && own != "" {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(equal, func(a, b *call) int { return cmp.Compare(rank(a), rank(b)) })
	return equal
}

// isShared is true of an ID that tells nothing, since a type gives it to many objects.
func isShared(c *call, equal []*call) bool {
	return slices.ContainsFunc(equal, func(other *call) bool { return other != c && other.result.ID == c.result.ID })
}
