package config

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// Berlin's clocks skip from 02:00 to 03:00 on 29 March 2026, and repeat that hour on 25 October.
func TestAFreezeGoesByTheZonesClock(t *testing.T) {
	for _, test := range []struct {
		cron, duration, now string
		on                  bool
		until               string
	}{
		{"0 17 * * 5", "62h", "2026-06-05T16:59:59+02:00", false, "2026-06-05T17:00:00+02:00"},
		{"0 17 * * 5", "62h", "2026-06-05T17:00:00+02:00", true, "2026-06-08T07:00:00+02:00"},
		{"0 17 * * 5", "62h", "2026-06-08T07:00:00+02:00", false, "2026-06-12T17:00:00+02:00"},
		{"0 17 * * 5", "62h", "2026-03-28T12:00:00+01:00", true, "2026-03-30T07:00:00+02:00"},
		{"0 17 * * 5", "62h", "2026-10-26T06:30:00+01:00", true, "2026-10-26T07:00:00+01:00"},
		{"30 2 * * *", "1h", "2026-03-29T01:00:00+01:00", false, "2026-03-29T03:00:00+02:00"},
		{"30 2 * * *", "1h", "2026-03-29T03:10:00+02:00", true, "2026-03-29T03:30:00+02:00"},
		{"0 2 * * *", "30m", "2026-10-25T02:45:00+02:00", true, "2026-10-25T02:30:00+01:00"},
		{"0 0 * * SAT-SUN", "24h", "2026-06-07T12:00:00+02:00", true, "2026-06-08T00:00:00+02:00"},
		{"0 22-2 * NOV-FEB *", "1h", "2026-01-05T01:30:00+01:00", true, "2026-01-05T03:00:00+01:00"},
		{"0 9,10 * * *", "90m", "2026-06-05T09:10:00+02:00", true, "2026-06-05T11:30:00+02:00"},
	} {
		cfg, err := load(t, "a.hcl", fmt.Sprintf(`freeze "f" { cron = %q, duration = %q, timezone = "Europe/Berlin" }`, test.cron, test.duration))
		if err != nil {
			t.Fatal(err)
		}
		now, _ := time.Parse(time.RFC3339, test.now)
		if on, until := cfg.Freezes[0].At(now.UTC()); on != test.on || until.Format(time.RFC3339) != test.until {
			t.Errorf("%+v: got %v until %s", test, on, until.Format(time.RFC3339))
		}
	}
}

// A window is open from when the clock first reaches its start, until the clock has passed its end for good.
func TestAFreezeIsOnWhenAPlainSearchFindsAWindow(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		name := []string{"Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"}[r.IntN(3)]
		firstHour, hours, firstDay, days := (20+r.IntN(8))%24, r.IntN(5), r.IntN(7), r.IntN(7)
		cron := fmt.Sprintf("15 %d-%d * * %d-%d", firstHour, (firstHour+hours)%24, firstDay, (firstDay+days)%7)
		duration := time.Duration(1+r.IntN([]int{90, 3000}[r.IntN(2)])) * time.Minute
		freeze := mustLoad(t, "a.hcl", fmt.Sprintf(`freeze "f" { cron = %q, duration = %q, timezone = %q }`, cron, duration, name)).Freezes[0]
		_, change := time.Date(2026+r.IntN(10), time.Month(2+r.IntN(7)), 1, 0, 0, 0, 0, freeze.zone).ZoneBounds()
		clock := func(t time.Time) time.Time {
			return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), 0, 0, time.UTC)
		}
		isOn := func(now time.Time) bool {
			reached, passed := clock(now), clock(now)
			for away := time.Minute; away <= time.Hour; away += time.Minute {
				if earlier := clock(now.Add(-away)); earlier.After(reached) {
					reached = earlier
				}
				if later := clock(now.Add(away)); later.Before(passed) {
					passed = later
				}
			}
			for opens := reached; opens.Add(duration).After(passed); opens = opens.Add(-time.Minute) {
				if opens.Minute() == 15 && (opens.Hour()-firstHour+24)%24 <= hours && (int(opens.Weekday())-firstDay+7)%7 <= days {
					return true
				}
			}
			return false
		}
		for range 10 {
			now := change.Add(time.Duration(r.IntN(600)-300) * time.Minute)
			on, until := freeze.At(now.UTC())
			if on != isOn(now) || !until.After(now) || on != isOn(until.In(freeze.zone).Add(-time.Minute)) {
				t.Fatalf("%s for %s, at %s: got %v until %s", cron, duration, now, on, until)
			}
		}
	}
}
