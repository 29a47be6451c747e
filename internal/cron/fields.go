package cron

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The places of the fields in an expression that has all seven.
const (
	second = iota
	minute
	hour
	dayOfMonth
	month
	dayOfWeek
	year
)

// field describes the values that one place takes.
type field struct {
	name        string
	first, last int
	cycle       int      // after how many the values repeat; 0 if they don't
	names       []string // from first on. The first three letters will do
}

var fields = [...]field{
	second:     {name: "second", last: 59, cycle: 60},
	minute:     {name: "minute", last: 59, cycle: 60},
	hour:       {name: "hour", last: 23, cycle: 24},
	dayOfMonth: {name: "day-of-month", first: 1, last: 31, cycle: 31},
	month: {
		name: "month", first: 1, last: 12, cycle: 12,
		names: strings.Fields("january february march april may june july august september october november december"),
	},
	dayOfWeek: {
		name: "day-of-week", last: 7, cycle: 7,
		names: strings.Fields("sunday monday tuesday wednesday thursday friday saturday"),
	},
	year: {name: "year", first: 1970, last: 2099},
}

// withoutRanges returns a field's text with the values of each range in its place.
func (f field) withoutRanges(text string) (string, error) {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if !strings.Contains(item, "-") {
			items = append(items, withoutLeadingZero(item))
			continue
		}
		values, err := f.valuesOf(item)
		if err != nil {
			return "", fmt.Errorf("in the %s %s, %w", f.name, item, err)
		}
		for _, value := range values {
			items = append(items, strconv.Itoa(value))
		}
	}
	return strings.Join(items, ","), nil
}

// withoutLeadingZero keeps cronexpr from reading the day of the week 05 as Sunday.
func withoutLeadingZero(item string) string {
	if len(item) > 1 && item[0] == '0' && '0' <= item[1] && item[1] <= '9' {
		return item[1:]
	}
	return item
}

// valuesOf reads FROM-TO or FROM-TO/STEP. A range that ends below its start goes round.
func (f field) valuesOf(item string) (values []int, err error) {
	bounds, stepText, hasStep := strings.Cut(item, "/")
	fromText, toText, _ := strings.Cut(bounds, "-")
	from, err := f.value(fromText)
	if err != nil {
		return nil, err
	}
	to, err := f.value(toText)
	if err != nil {
		return nil, err
	}
	step := 1
	if hasStep {
		if step, err = strconv.Atoi(stepText); err != nil || step < 1 || step > f.last {
			return nil, fmt.Errorf("the step must be from 1 to %d", f.last)
		}
	}
	switch {
	case from <= to:
	case f.cycle == 0:
		return nil, fmt.Errorf("the range must run from low to high, as in %d-%d", to, from)
	case step > 1 && f.name == fields[dayOfMonth].name:
		return nil, fmt.Errorf("the step can't pass the end of the month, whose length varies; write two ranges, as in %d-31/%d,1-%d/%[2]d", from, step, to)
	default:
		to += f.cycle
	}
	for value := from; value <= to; value += step {
		if f.cycle > 0 && value >= f.first+f.cycle {
			values = append(values, value-f.cycle)
		} else {
			values = append(values, value)
		}
	}
	return values, nil
}

func (f field) value(text string) (int, error) {
	if i := slices.IndexFunc(f.names, func(name string) bool { return text == name || text == name[:3] }); i >= 0 {
		return f.first + i, nil
	}
	value, err := strconv.Atoi(text)
	if err != nil || value < f.first || value > f.last {
		return 0, fmt.Errorf("%q is not a value from %d to %d", text, f.first, f.last)
	}
	return value, nil
}
