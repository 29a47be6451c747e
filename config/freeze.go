package config

import (
	"cmp"
	"reflect"
	"slices"
	"time"
	_ "time/tzdata" // a freeze's zone must not depend on the host's files

	"github.com/lockstep-sync/lockstep/internal/cron"
)

// Freeze is a recurring window in which tasks change nothing, or only what it allows.
// Both of its ends follow the zone's clock, so it is an hour longer or shorter when that changes.
type Freeze struct {
	Name            string
	Cron            string
	Duration        time.Duration
	Timezone        string
	AllowsAdditions bool
	AllowsRemovals  bool
	Labels          map[string]string // of the tasks that it covers

	schedule *cron.Schedule
	zone     *time.Location
}

func (c *Config) decodeFreezes(top *block) {
	top.eachLabelled("freeze", nil, func(name string, b *block) {
		f := Freeze{Name: name}
		f.schedule = b.cron(&f.Cron)
		if reported := len(b.problems); !b.duration("duration", &f.Duration, time.Second) && len(b.problems) == reported {
			b.errorf(b.at, "%s needs duration", b.name)
		}
		b.text("timezone", &f.Timezone)
		var err error
		if f.zone, err = time.LoadLocation(cmp.Or(f.Timezone, "Local")); err != nil {
			b.errorf(b.where("timezone"), `timezone is a name such as "Europe/Berlin" or "UTC", not %q`, f.Timezone)
		}
		var allowed []string
		b.list("allow", &allowed)
		for _, kind := range allowed {
			f.AllowsAdditions, f.AllowsRemovals = f.AllowsAdditions || kind == "additions", f.AllowsRemovals || kind == "removals"
			if kinds := []string{"additions", "removals"}; !slices.Contains(kinds, kind) {
				b.errorf(b.where("allow"), "a freeze can allow additions or removals, and not %q%s", kind, suggest(kind, kinds))
			}
		}
		b.labels(&f.Labels)
		if slices.ContainsFunc(c.Freezes, func(other Freeze) bool { return other.Name == name }) {
			b.errorf(b.at, "there is already a freeze %q", name)
		}
		c.Freezes = append(c.Freezes, f)
	})
}

// FreezesOf returns the freezes that cover a task.
func (c *Config) FreezesOf(t Task) (freezes []Freeze) {
	for _, f := range c.Freezes {
		if t.HasLabels(f.Labels) {
			freezes = append(freezes, f)
		}
	}
	return freezes
}

// Equal reports whether two freezes are written alike.
func (f Freeze) Equal(other Freeze) bool {
	f.schedule, f.zone = other.schedule, other.zone
	return reflect.DeepEqual(f, other)
}

// At reports whether the freeze is on at some time, and when that changes, which may be never.
// Windows that overlap count as one.
func (f Freeze) At(now time.Time) (on bool, until time.Time) {
	// The schedule is worked out on a clock that never changes, which UTC stands in for.
	const (
		widestChange = 2 * time.Hour
		mostWindows  = 20_000 // of a schedule that has one each second
	)
	_, offset := now.In(f.zone).Zone()
	clock := now.UTC().Add(time.Duration(offset) * time.Second)
	opens := clock.Add(-f.Duration - widestChange)
	for range mostWindows {
		if opens = f.schedule.Next(opens); opens.IsZero() {
			break
		}
		begins, _ := f.instants(opens)
		_, ends := f.instants(opens.Add(f.Duration))
		switch {
		case !ends.After(now):
		case !on && begins.After(now):
			return false, begins
		case on && begins.After(until), on && begins.After(now.Add(f.Duration)):
			return true, until
		default:
			on, until = true, ends
		}
	}
	return on, until
}

// instants returns the first and the last time at which the zone's clock shows
// some time. For one that the clock skips, both are the moment of the skip.
func (f Freeze) instants(clock time.Time) (first, last time.Time) {
	_, before := clock.Add(-24 * time.Hour).In(f.zone).Zone()
	_, after := clock.Add(24 * time.Hour).In(f.zone).Zone()
	var valid []time.Time
	for _, offset := range []int{before, after} {
		instant := clock.Add(-time.Duration(offset) * time.Second).In(f.zone)
		if _, actual := instant.Zone(); actual == offset {
			valid = append(valid, instant)
		}
	}
	if len(valid) == 0 {
		_, skip := clock.Add(-24 * time.Hour).In(f.zone).ZoneBounds()
		return skip, skip
	}
	return valid[0], valid[len(valid)-1]
}
