// Package cron reads the expressions of schedules and freezes.
//
// The syntax is that of cronexpr, which CTS uses. That library misreads some ranges
// without an error, and loses or repeats times when the clock changes. So it is given
// lists in place of ranges, and is asked only about a clock that never changes.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/cronexpr"
)

// Schedule is an expression that has been read. It never changes.
type Schedule struct {
	expression cronexpr.Expression
	// fixedTime means that neither the minute nor the hour starts with a wildcard.
	fixedTime bool
}

var macros = map[string]string{
	"@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
	"@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
}

// Parse reads a macro, or five fields. A sixth is the year; of seven, the first is the second.
func Parse(text string) (*Schedule, error) {
	parts, err := split(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return nil, err
	}
	if err := checkDays(parts[dayOfMonth], parts[dayOfWeek]); err != nil {
		return nil, err
	}
	for i, f := range fields {
		if parts[i], err = f.withoutRanges(parts[i]); err != nil {
			return nil, err
		}
	}
	expression, err := cronexpr.Parse(strings.Join(parts, " "))
	if err != nil {
		return nil, err
	}
	s := &Schedule{expression: *expression, fixedTime: !startsWithWildcard(parts[minute]) && !startsWithWildcard(parts[hour])}
	if s.Next(time.Unix(-1, 0).UTC()).IsZero() {
		return nil, errors.New("it never fires, since none of its months has such a day")
	}
	return s, nil
}

// split returns all seven fields.
func split(text string) ([]string, error) {
	if strings.HasPrefix(text, "@") {
		if text = macros[text]; text == "" {
			return nil, errors.New("the macros are @hourly, @daily, @midnight, @weekly, @monthly, @yearly and @annually, each by itself")
		}
	}
	parts := strings.Fields(text)
	switch len(parts) {
	case 5:
		parts = append(parts, "*")
		fallthrough
	case 6:
		parts = append([]string{"0"}, parts...)
	case 7:
	default:
		return nil, fmt.Errorf("it takes five to seven fields, not %d: MINUTE HOUR DAY-OF-MONTH MONTH DAY-OF-WEEK, then YEAR, and with that SECOND in front", len(parts))
	}
	for i, part := range parts {
		if part == "*/1" {
			parts[i] = "*"
		}
	}
	return parts, nil
}

func startsWithWildcard(field string) bool { return field[0] == '*' || field[0] == '?' }

// checkDays refuses a form that crons disagree on. Where both fields of days are set, a day
// needs to match only one; but the classic cron asks for both if either starts with "*/".
func checkDays(ofMonth, ofWeek string) error {
	isSet := func(field string) bool { return field != "*" && field != "?" }
	if isSet(ofMonth) && isSet(ofWeek) && (strings.HasPrefix(ofMonth, "*/") || strings.HasPrefix(ofWeek, "*/")) {
		either := strings.Replace(ofMonth, "*/", "1-31/", 1) + " and " + strings.Replace(ofWeek, "*/", "0-6/", 1)
		return fmt.Errorf("with the days %s and %s, some crons take a day that matches either, and others one that matches both; for either, write %s", ofMonth, ofWeek, either)
	}
	return nil
}

// Next returns the first time after another at which the schedule fires, by the clock
// of that time's zone. It is zero if there is none.
//
// As in cron, a fixed time of day fires once whatever the clock does: at the moment of
// a change that skips it, and on the first pass of one that repeats it. A schedule with
// a wildcard for the minute or the hour fires whenever the clock matches.
func (s *Schedule) Next(after time.Time) time.Time {
	expression := s.expression // Next writes to it
	// Each turn looks at the stretch of time around within, in which the zone has one offset.
	for within := after; ; {
		begins, ends := zoneBounds(within)
		offset := offsetAt(within)
		from := after.UTC().Add(offset)
		if s.fixedTime && !begins.IsZero() {
			lastShown := begins.Add(-time.Nanosecond)
			lastShown = lastShown.UTC().Add(offsetAt(lastShown))
			if after.Before(begins) || lastShown.After(from) {
				from = lastShown
			}
		}
		clock := expression.Next(from)
		switch fires := clock.Add(-offset).In(after.Location()); {
		case clock.IsZero():
			return time.Time{}
		case fires.Before(begins):
			return begins
		case ends.IsZero() || fires.Before(ends):
			return fires
		}
		after, within = ends.Add(-time.Nanosecond), ends
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// zoneBounds is t.ZoneBounds, with an end that is always after t. Go ends a zone's
// year after 365 days, which in a leap year is a day early.
func zoneBounds(t time.Time) (begins, ends time.Time) {
	begins, ends = t.ZoneBounds()
	if !ends.IsZero() && !ends.After(t) {
		ends = ends.Add(24 * time.Hour)
	}
	return begins, ends
}
