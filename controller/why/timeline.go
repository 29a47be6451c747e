package why

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/state"
)

// A timeline covers a task's last runs that moved an instance, and the instances that moved last.
const timelineRuns, timelineLanes = 20, 50

// Timeline is what a task's last runs have done to its instances.
type Timeline struct {
	Lanes   []Lane `json:"lanes"`             // in the order in which they first moved
	Omitted int    `json:"omitted,omitempty"` // past the limit
}

// Lane is one instance, as its device had it.
type Lane struct {
	Key     string `json:"key"`
	ID      string `json:"id"`
	Service string `json:"service"`
	Spans   []Span `json:"spans"` // oldest first; each lasts until the next
}

// Span is a stretch of a Lane.
type Span struct {
	State SpanState `json:"state"`
	From  time.Time `json:"from,omitzero"` // zero if it began before the timeline
	Run   string    `json:"run,omitempty"` // that began it
}

// SpanState is where an instance stood.
type SpanState string

// The states of a span.
const (
	Waiting  SpanState = "waiting" // in Consul, and not on the device
	Live     SpanState = "live"
	Draining SpanState = "draining"
	Unsure   SpanState = "unsure" // a run that was to move it was killed
	Gone     SpanState = "gone"
)

// TimelineOf returns a task's timeline, from the history.
func TimelineOf(task string, log History) Timeline {
	history := slices.DeleteFunc(log.With(task), func(m state.Moves) bool { return m.Task != task || len(m.Instances) == 0 })
	var runs []string // one with many moves has several records
	for _, moves := range history {
		runs = append(runs, moves.Run)
	}
	runs = slices.Compact(runs)
	runs = runs[max(len(runs)-timelineRuns, 0):]

	lanes, first, last := map[string]*Lane{}, map[string]int{}, map[string]int{}
	for i, moves := range history {
		for _, m := range moves.Instances {
			lane := lanes[m.Key]
			if lane == nil {
				lane = &Lane{Key: m.Key, ID: m.ID, Service: m.Service}
				lanes[m.Key] = lane
			}
			if !slices.Contains(runs, moves.Run) {
				lane.Spans = []Span{{State: stateAfter(moves, m)}}
				continue
			}
			lane.add(moves, m)
			first[m.Key], last[m.Key] = cmp.Or(first[m.Key], i+1), i
		}
	}

	keys := slices.SortedFunc(maps.Keys(last), func(a, b string) int { return cmp.Or(cmp.Compare(last[b], last[a]), cmp.Compare(a, b)) })
	timeline := Timeline{Lanes: []Lane{}, Omitted: max(len(keys)-timelineLanes, 0)}
	keys = keys[:len(keys)-timeline.Omitted]
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(cmp.Compare(first[a], first[b]), cmp.Compare(a, b)) })
	for _, key := range keys {
		timeline.Lanes = append(timeline.Lanes, *lanes[key])
	}
	return timeline
}

func (l *Lane) add(moves state.Moves, m state.Movement) {
	arrives := m.Kind == state.MoveAdded || m.Kind == state.MoveFound
	if len(l.Spans) == 0 && !arrives { // its arrival is no longer on record
		l.Spans = append(l.Spans, Span{State: Live})
	}
	if since := cmp.Or(m.Since, moves.Since); m.Kind == state.MoveAdded && !since.IsZero() {
		if n := len(l.Spans); n == 0 || l.Spans[n-1].State == Gone && since.After(l.Spans[n-1].From) {
			l.Spans = append(l.Spans, Span{State: Waiting, From: since})
		}
	}
	l.Spans = append(l.Spans, Span{State: stateAfter(moves, m), From: moves.Time, Run: moves.Run})
}

func stateAfter(moves state.Moves, m state.Movement) SpanState {
	switch {
	case moves.Interrupted:
		return Unsure
	case m.Kind == state.MoveRemoved:
		return Gone
	case m.Kind == state.MoveDraining:
		return Draining
	}
	return Live
}
