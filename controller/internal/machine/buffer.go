package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/state"
)

// buffer gathers the changes that the next run will cover.
type buffer struct {
	first, last time.Time
	seen        string // the digest at last
	hurried     bool   // it ends at once
}

func (b *buffer) note(digest string, now time.Time) {
	if b.first.IsZero() {
		b.first = now
	}
	if b.seen != digest {
		b.seen, b.last = digest, now
	}
}

// end is after Min of quiet, and at most Max after the first change.
func (b *buffer) end(period config.BufferPeriod) time.Time {
	if !period.Enabled || b.hurried {
		return b.first
	}
	return roster.Earliest(b.last.Add(period.Min), b.first.Add(period.Max))
}

// bufferUntil brings the buffer up to date with the data, and returns its end.
// With no work pending, the data is back to what it was, and the buffer is dropped.
func (t *Task) bufferUntil(workPending bool) time.Time {
	b := &t.backlog.buffer
	if !workPending {
		*b = buffer{}
		return never
	}
	opens := b.first.IsZero()
	b.note(t.consul.digests.Trigger, t.now)
	if t.options.Once {
		return b.first
	}
	if t.blipWaitIsOver() {
		b.first = roster.Earliest(b.first, t.desired.Roster.Blip.Since)
		return t.now
	}
	if opens && t.policy().BufferPeriod.Eager {
		b.hurried = t.burst.isNew && t.onlyAdds()
	}
	end := b.end(t.policy().BufferPeriod)
	if opens && !t.reached(end) {
		t.emit(ExpectRun{})
	}
	return end
}

// burst is a series of changes with less than the buffer period's min between them. At most one run cuts it short.
type burst struct {
	last  time.Time
	isNew bool // no run has begun since it did
}

func (b *burst) note(now time.Time, quiet time.Duration) {
	b.isNew, b.last = b.isNew || now.Sub(b.last) >= quiet, now
}

// onlyAdds reports whether new instances are all that a run would apply.
func (t *Task) onlyAdds() bool {
	applied := t.memory.Applied.Data()
	if applied == nil || t.backlog.due.kind != "" || t.constraints.HasNewOutputs(t.memory.Basis) {
		return false
	}
	seen, err := t.consul.seen.WithData()
	if err != nil || seen.Rest != t.memory.Basis.Rest {
		return false
	}
	wanted := cmp.Or(t.desired.Data, seen.Data).Services
	changes := roster.Changes(applied.Services, wanted)
	return len(changes) > 0 && len(changes) == len(wanted)-len(applied.Services)
}

// DeployWaiting says that a deploy waits for a change that the buffer period delays. See View.Delays.
type DeployWaiting struct{}

func (DeployWaiting) happen(t *Task) {
	if t.state == Buffering && t.policy().BufferPeriod.Eager {
		t.backlog.buffer.hurried = true
	}
}

// Delays reports whether an eager buffer period is what keeps an instance from a goal.
func (v View) Delays(goal placement.Goal, name string) bool {
	if v.State != Buffering || !v.definition.Task.BufferPeriod.Eager {
		return false
	}
	return slices.ContainsFunc(v.Placements.Find(name), func(p placement.Placement) bool {
		return p.Pending != nil && p.Pending.Kind == state.Pending && p.Pending.Leaving == (goal == placement.Gone)
	})
}
