package controller

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
)

// buffer gathers the changes that the next run will cover.
type buffer struct {
	first, last time.Time
	seen        string // the digest at last
	applies     bool   // even to a run that is owed anyway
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
	return earliest(b.last.Add(period.Min), b.first.Add(period.Max))
}
