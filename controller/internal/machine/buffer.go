package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
)

// buffer gathers the changes that the next run will cover.
type buffer struct {
	first, last time.Time
	seen        string // the digest at last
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
	if !period.Enabled {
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
	if t.blipHasOutlastedWait() {
		b.first = roster.Earliest(b.first, t.desired.Roster.Blip.Since)
		return t.now
	}
	end := b.end(t.policy().BufferPeriod)
	if opens && !t.reached(end) {
		t.emit(Expect{})
	}
	return end
}
