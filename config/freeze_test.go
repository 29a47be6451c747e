package config

import (
	"fmt"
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
