package config

import (
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/cron"
)

// cron reads the setting "cron". It returns no schedule for one that is wrong.
func (b *block) cron(text *string) *cron.Schedule {
	if b.required("cron", text); *text == "" {
		return nil
	}
	schedule, err := cron.Parse(*text)
	switch fields := strings.Fields(*text); {
	case err != nil:
		b.errorf(b.where("cron"), "cron %q can't be read: %v", *text, err)
	case schedule.Next(time.Now()).IsZero(): // no error, or a configuration would go bad by itself
		b.warnf(b.where("cron"), "cron %q will not fire again", *text)
	case len(fields) == 6 && (fields[5] == "*" || fields[5] == "?"):
		b.warnf(b.where("cron"), "cron %q has six fields, so its first is the minute and its last the year; for seconds, write seven", *text)
	}
	return schedule
}

// Next returns the first tick after a time, by the clock of that time's zone. It is zero if there
// is none, as for a stored task whose expression is no longer accepted.
func (s Schedule) Next(after time.Time) time.Time {
	schedule, err := cron.Parse(s.Cron)
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(after)
}
