package cron

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestWhatEachFormMeans(t *testing.T) {
	const friday = "2026-06-05T12:00:00Z"
	for _, test := range []struct{ cron, after, want string }{
		{"0 0 * * SAT-SUN", friday, "Sat Jun 6 00:00, Sun Jun 7 00:00, Sat Jun 13 00:00"},
		{"0 0 * * FRI-MON", friday, "Sat Jun 6 00:00, Sun Jun 7 00:00, Mon Jun 8 00:00, Fri Jun 12 00:00"},
		{"0 0 * * 6-7", friday, "Sat Jun 6 00:00, Sun Jun 7 00:00, Sat Jun 13 00:00"},
		{"0 0 * * 0-0", friday, "Sun Jun 7 00:00, Sun Jun 14 00:00"},
		{"0 0 * * 05", friday, "Fri Jun 12 00:00"},
		{"0 23-1 * * *", friday, "Fri Jun 5 23:00, Sat Jun 6 00:00, Sat Jun 6 01:00, Sat Jun 6 23:00"},
		{"0 0 1 DEC-JAN *", friday, "Tue Dec 1 00:00, Fri Jan 1 00:00, Wed Dec 1 00:00"},
		{"0 0 9 * MON", friday, "Mon Jun 8 00:00, Tue Jun 9 00:00"},
		{"0 0 */1 * MON", friday, "Mon Jun 8 00:00, Mon Jun 15 00:00"},
		{"0 0 29 2 *", friday, "Tue Feb 29 00:00"},
		{"*/10 * * * * *", friday, "Fri Jun 5 12:10"},
		{"0 0 1 1 * 2027", friday, "Fri Jan 1 00:00, never"},
		{"@hourly", friday, "Fri Jun 5 13:00"},
		{"@daily", friday, "Sat Jun 6 00:00"},
		{"@midnight", friday, "Sat Jun 6 00:00"},
		{"@weekly", friday, "Sun Jun 7 00:00"},
		{"@monthly", friday, "Wed Jul 1 00:00"},
		{"@yearly", friday, "Fri Jan 1 00:00"},
		{" @annually ", friday, "Fri Jan 1 00:00"},
		// Berlin's clocks skip from 02:00 to 03:00 on 29 March 2026, and repeat that hour on 25 October.
		{"30 2 * * *", "2026-03-29T00:00:00+01:00", "Sun Mar 29 03:00, Mon Mar 30 02:30"},
		{"30 2 * * *", "2026-10-25T00:00:00+02:00", "Sun Oct 25 02:30, Mon Oct 26 02:30"},
		{"30 * * * *", "2026-10-25T02:00:00+02:00", "Sun Oct 25 02:30, Sun Oct 25 02:30, Sun Oct 25 03:30"},
		{"0 12 * * *", "2040-12-30T13:00:00+01:00", "Mon Dec 31 12:00, Tue Jan 1 12:00"},
	} {
		schedule, err := Parse(test.cron)
		if err != nil {
			t.Errorf("%s: %v", test.cron, err)
			continue
		}
		at, _ := time.Parse(time.RFC3339, test.after)
		if test.after != friday {
			at = at.In(zone(t, "Europe/Berlin"))
		}
		var got []string
		for range strings.SplitSeq(test.want, ",") {
			if at = schedule.Next(at); at.IsZero() {
				got = append(got, "never")
			} else {
				got = append(got, at.Format("Mon Jan 2 15:04"))
			}
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%s fires at %q, want %s", test.cron, got, test.want)
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"":                     "fields, not 0",
		"0 0 * *":              "fields, not 4",
		"0 0 0 * * * * reboot": "fields, not 8",
		"@reboot":              "the macros are",
		"@every 5m":            "the macros are",
		"@daily 5":             "the macros are",
		"0 0 30 2 *":           "never fires",
		"0 0 29 2 * 2027":      "never fires",
		"0 0 */2 * MON":        "write 1-31/2 and mon",
		"0 0 1 * */2":          "write 1 and 0-6/2",
		"0 0 28-3/2 * *":       "28-31/2,1-3/2",
		"0 0 * * * 2030-2027":  "as in 2027-2030",
		"0 22-24 * * *":        `"24" is not a value from 0 to 23`,
		"0 0 * * MON-":         "day-of-week",
		"0 0 * * 1-2-3":        "day-of-week",
		"0 0 * * 8":            "day-of-week",
		"0-59/0 * * * *":       "the step",
		"*/90 * * * *":         "*/90",
		", * * * *":            "minute",
		"0 0 12 * * MON":       "year",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func zone(t *testing.T, name string) *time.Location {
	location, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return location
}

// term is a field's text together with its meaning, so that the oracle needs no parser.
type term struct {
	text    string
	matches func(clock time.Time) bool
}

// randomTerm makes a list of values, ranges and steps over the values of a field, which are given in order.
func randomTerm(r *rand.Rand, first, count int, of func(time.Time) int, spell func(int) string, special func() term) term {
	if r.IntN(3) == 0 {
		return term{"*", func(time.Time) bool { return true }}
	}
	var items []term
	for range 1 + r.IntN(3) {
		from, length, step := r.IntN(count), r.IntN(count), 1+r.IntN(3)
		to := (from + length) % count
		text := fmt.Sprintf("%s-%s/%d", spell(first+from), spell(first+to), step)
		switch kind := r.IntN(6); {
		case kind == 0:
			text, length = spell(first+from), 0
		case kind == 1:
			text, length = fmt.Sprintf("%d/%d", first+from, step), count-1-from
		case kind == 2 && special == nil:
			text, from, length, step = fmt.Sprint("*/", step+1), 0, count-1, step+1
		case kind == 2:
			items = append(items, special())
			continue
		case count == 7 && from == 0 && to == 0:
			text = "sun-sun" // where 0-7 would be the whole week
		case kind == 3 || count == 31 && to < from:
			text, step = spell(first+from)+"-"+spell(first+to), 1
		}
		items = append(items, term{text, func(clock time.Time) bool {
			past := (of(clock) - first - from + count) % count
			return past <= length && past%step == 0
		}})
	}
	var texts []string
	for _, item := range items {
		texts = append(texts, item.text)
	}
	return term{strings.Join(texts, ","), func(clock time.Time) bool {
		return slices.ContainsFunc(items, func(item term) bool { return item.matches(clock) })
	}}
}

// oracle is an expression of five fields.
type oracle struct{ minute, hour, dayOfMonth, month, dayOfWeek term }

func randomOracle(r *rand.Rand) oracle {
	number := func(n int) string { return fmt.Sprintf([]string{"%d", "%02d"}[r.IntN(2)], n) }
	named := func(n int, name string) string {
		return []string{number(n), name, strings.ToUpper(name[:3])}[r.IntN(3)]
	}
	weekday := func(n int) string {
		if n == 0 && r.IntN(2) == 0 {
			return "7"
		}
		return named(n, time.Weekday(n).String())
	}
	isLast := func(clock time.Time, days int) bool { return clock.AddDate(0, 0, days).Month() != clock.Month() }
	ofMonth := func() term {
		day := 1 + r.IntN(28)
		return []term{
			{"L", func(clock time.Time) bool { return isLast(clock, 1) }},
			{"LW", func(clock time.Time) bool {
				return isNearestWorkday(clock, time.Date(clock.Year(), clock.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day())
			}},
			{number(day) + "W", func(clock time.Time) bool { return isNearestWorkday(clock, day) }},
		}[r.IntN(3)]
	}
	ofWeek := func() term {
		day, week := r.IntN(7), 1+r.IntN(5)
		return []term{
			{weekday(day) + "L", func(clock time.Time) bool { return int(clock.Weekday()) == day && isLast(clock, 7) }},
			{fmt.Sprint(weekday(day), "#", week), func(clock time.Time) bool { return int(clock.Weekday()) == day && (clock.Day()+6)/7 == week }},
		}[r.IntN(2)]
	}
	return oracle{
		minute:     randomTerm(r, 0, 60, time.Time.Minute, number, nil),
		hour:       randomTerm(r, 0, 24, time.Time.Hour, number, nil),
		dayOfMonth: randomTerm(r, 1, 31, time.Time.Day, number, ofMonth),
		month:      randomTerm(r, 1, 12, func(c time.Time) int { return int(c.Month()) }, func(n int) string { return named(n, time.Month(n).String()) }, nil),
		dayOfWeek:  randomTerm(r, 0, 7, func(c time.Time) int { return int(c.Weekday()) }, weekday, ofWeek),
	}
}

func isNearestWorkday(clock time.Time, day int) bool {
	for _, distance := range []int{0, -1, 1, -2, 2} {
		near := clock.AddDate(0, 0, day+distance-clock.Day())
		if near.Month() == clock.Month() && near.Weekday() != time.Saturday && near.Weekday() != time.Sunday {
			return near.Day() == clock.Day()
		}
	}
	return false
}

func (o oracle) String() string {
	return strings.Join([]string{o.minute.text, o.hour.text, o.dayOfMonth.text, o.month.text, o.dayOfWeek.text}, " ")
}

func (o oracle) matches(clock time.Time) bool {
	if !o.minute.matches(clock) || !o.hour.matches(clock) || !o.month.matches(clock) {
		return false
	}
	if o.dayOfMonth.text == "*" || o.dayOfWeek.text == "*" {
		return o.dayOfMonth.matches(clock) && o.dayOfWeek.matches(clock)
	}
	return o.dayOfMonth.matches(clock) || o.dayOfWeek.matches(clock)
}

// fires wakes each minute, as cron does. For a fixed time it goes through each minute of the clock just once.
func (o oracle) fires(after, until time.Time) (times []time.Time) {
	clockAt := func(t time.Time) time.Time {
		return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), 0, 0, time.UTC)
	}
	fixedTime := o.minute.text[0] != '*' && o.hour.text[0] != '*'
	now := after.Add(-3 * time.Hour).Truncate(time.Minute)
	for done := clockAt(now); now.Before(until); now = now.Add(time.Minute) {
		clock := clockAt(now)
		due := !fixedTime && o.matches(clock)
		for ; fixedTime && done.Before(clock); done = done.Add(time.Minute) {
			due = due || o.matches(done.Add(time.Minute))
		}
		if due && now.After(after) {
			times = append(times, now)
		}
	}
	return times
}

func TestAScheduleFiresWhenAPlainCronWould(t *testing.T) {
	// These change by an hour, at midnight, by half an hour and by two hours.
	zones := []string{"UTC", "Europe/Berlin", "America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll"}
	fired := 0
	for seed := range uint64(800) {
		r := rand.New(rand.NewPCG(seed, 0))
		o := randomOracle(r)
		after := time.Date(2026+r.IntN(20), 1, 1+r.IntN(366), 0, 0, r.IntN(86400), 0, zone(t, zones[r.IntN(len(zones))]))
		if _, change := after.ZoneBounds(); !change.IsZero() && r.IntN(3) > 0 {
			after = change.Add(time.Duration(r.IntN(30*3600)-27*3600) * time.Second)
		}
		until := after.Add(48 * time.Hour)
		want := o.fires(after, until)
		fired += min(len(want), 1)

		text := fmt.Sprintf([]string{"%s", "%s *", "0 %s 2020-2060"}[r.IntN(3)], o)
		schedule, err := Parse(text)
		if err != nil {
			if len(want) > 0 || !strings.Contains(err.Error(), "never fires") {
				t.Fatalf("seed %d: %s: %v", seed, text, err)
			}
			continue
		}
		for _, fires := range want {
			if r.IntN(1+len(want)/50) == 0 { // a sample will do
				if got := schedule.Next(after); !got.Equal(fires) {
					t.Fatalf("seed %d: after %s, %s fires at %s, want %s", seed, after, text, got, fires)
				}
			}
			after = fires
		}
		if got := schedule.Next(after); !got.IsZero() && got.Before(until) {
			t.Fatalf("seed %d: after %s, %s fires at %s, want no time before %s", seed, after, text, got, until)
		}
	}
	if fired < 400 {
		t.Errorf("only %d schedules fired at all", fired)
	}
}
