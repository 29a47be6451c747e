package roster

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Gate is a freeze, a pause or a dependency that keeps a task back.
type Gate struct {
	Reason *failure.Error
	Until  time.Time // zero if that is not known
	// A freeze may let these through.
	Additions, Removals bool

	HasAllowedChange bool // there is one of those to make
}

// IsPartial reports whether there is a gate, and it lets some changes through.
func (g *Gate) IsPartial() bool { return g != nil && (g.Additions || g.Removals) }

// gateAt returns the pauses and freezes that are on, as one gate, and when that changes.
func gateAt(now time.Time, freezes []config.Freeze, pauses []state.Pause) (gate *Gate, next time.Time) {
	for _, f := range freezes {
		on, until := f.At(now)
		next = Earliest(next, until)
		if !on {
			continue
		}
		this := &Gate{Until: until, Additions: f.AllowsAdditions, Removals: f.AllowsRemovals}
		this.Reason = failure.New(failure.Frozen, "the freeze %q is on until %s", f.Name, until.Format("Mon 2 Jan 15:04 MST"))
		gate = stricter(gate, this)
	}
	for _, p := range pauses {
		if !p.Over(now) {
			next = Earliest(next, p.Until)
			gate = stricter(gate, &Gate{Reason: failure.New(failure.Paused, "%s has paused the task: %s", p.By, p.Reason), Until: p.Until})
		}
	}
	return gate, next
}

// stricter allows what both gates allow, and gives the reason of the one that lasts longer.
func stricter(a, b *Gate) *Gate {
	if a == nil {
		return b
	}
	both := *b
	if a.Until.IsZero() || !b.Until.IsZero() && a.Until.After(b.Until) {
		both = *a
	}
	both.Additions, both.Removals = a.Additions && b.Additions, a.Removals && b.Removals
	return &both
}
