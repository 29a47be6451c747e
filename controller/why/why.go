// Package why tells what each task has done with an instance, for `lockstep why`. It is
// pure: the controller gives it what the tasks have now, and the history of their runs.
package why

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Story is what one task has done with one instance.
type Story struct {
	Task     string `json:"task"`
	Key      string `json:"key"`
	ID       string `json:"id"`
	Service  string `json:"service"`
	Endpoint string `json:"endpoint"`
	Applied  bool   `json:"applied"` // the task's last successful run has it
	// Pending means that it has come into Consul or, if it is applied, left it, and that no run has applied that.
	Pending  bool   `json:"pending,omitempty"`
	Cause    string `json:"cause,omitempty"`    // why a task with such a change is failing or held
	Orphaned bool   `json:"orphaned,omitempty"` // its task was deleted, and it was never removed
	// Standing says why it is not applied as Consul has it.
	Standing *state.Standing `json:"standing,omitempty"`
	Events   []Event         `json:"events"` // oldest first
}

// Event is what one run did to an instance.
type Event struct {
	Time        time.Time      `json:"time"`
	What        state.MoveKind `json:"what"`
	Endpoint    string         `json:"endpoint"`
	Was         string         `json:"was,omitempty"`
	Run         string         `json:"run"`
	By          string         `json:"by,omitempty"`
	ApprovedBy  string         `json:"approved_by,omitempty"`
	Interrupted bool           `json:"interrupted,omitempty"` // the run was killed, and may not have got that far
}

// subject is what somebody asks about. It matches a whole name or address, whatever its case.
type subject string

func subjectOf(text string) subject {
	text = strings.TrimSpace(text)
	if address, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		text = address.String()
	}
	return subject(text)
}

func (s subject) isAnyOf(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, string(s)) })
}

func (s subject) isAt(endpoint string) bool {
	host, _, _ := net.SplitHostPort(endpoint)
	return endpoint != "" && s.isAnyOf(endpoint, host)
}

// Task is what one task has now.
type Task struct {
	Name      string
	Applied   *snapshot.Snapshot // nil if it is not known
	InConsul  *snapshot.Snapshot // nil if it is not known, or no different
	Standings []state.Standing
	Error     *failure.Error // why it is failing or held
}

// Present returns a Story, with no events, for each of a task's instances that an address, ID, service or node means.
func Present(text string, task Task) []Story {
	about := subjectOf(text)
	found := about.storiesIn(task.Name, task.Applied)
	for key, story := range found {
		story.Applied = true
		found[key] = story
	}
	notePending(found, about, task)
	for _, s := range task.Standings {
		if story, known := found[s.Key]; known || about.isAnyOf(s.Key, s.ID, s.Service) || about.isAt(s.Endpoint) {
			found[s.Key] = Story{Task: task.Name, Key: s.Key, ID: s.ID, Service: s.Service, Endpoint: cmp.Or(story.Endpoint, s.Endpoint), Applied: story.Applied, Standing: &s}
		}
	}
	return slices.Collect(maps.Values(found))
}

// notePending adds to the stories of what is applied where Consul differs, if that is known.
func notePending(stories map[string]Story, about subject, task Task) {
	if task.InConsul == nil {
		return
	}
	for key, story := range about.storiesIn(task.Name, task.InConsul) {
		if !stories[key].Applied {
			stories[key] = story
		}
	}
	for key, story := range stories {
		_, isInstance := task.InConsul.Services[key]
		_, isService := task.InConsul.Catalog[key]
		story.Pending = story.Applied != (isInstance || isService)
		if story.Pending && task.Error != nil {
			story.Cause = task.Error.Message
		}
		stories[key] = story
	}
}

// storiesIn looks through a task's data, which may be nil. A service in catalog_services is a story with no instance.
func (s subject) storiesIn(task string, data *snapshot.Snapshot) map[string]Story {
	found := map[string]Story{}
	if data == nil {
		return found
	}
	for key, i := range data.Services {
		if s.isAnyOf(key, i.ID, i.Name, i.Node, i.Address) || s.isAt(i.Endpoint()) {
			found[key] = Story{Task: task, Key: key, ID: i.ID, Service: i.Name, Endpoint: i.Endpoint()}
		}
	}
	for name := range data.Catalog {
		if s.isAnyOf(name) {
			found[name] = Story{Task: task, Key: name, Service: name}
		}
	}
	return found
}

// IsPresent reports whether the task has the instance now, applied or not.
func (s Story) IsPresent() bool { return s.Applied || s.Pending || s.Standing != nil }

// History is what the tasks' runs have done to instances.
type History interface {
	With(texts ...string) []state.Moves
}

// Tell adds their events to the stories of what is Present, and the stories of the instances that have left. They are sorted.
// For a task that is silent, because its member did not answer, it goes by the history alone.
func Tell(text string, present []Story, log History, exists, silent func(task string) bool) []Story {
	about, stories := subjectOf(text), storybook{}
	for _, story := range present {
		stories[storyKey{story.Task, story.Key}] = &story
	}
	history := log.With(string(about))
	if keys := stories.open(about, history); len(keys) > 0 {
		history = log.With(append(keys, string(about))...)
	}
	stories.tell(history)

	all := make([]Story, 0, len(stories))
	for _, story := range stories {
		if !story.IsPresent() && story.endsOnTheDevice() {
			story.Orphaned = !exists(story.Task)
			hasMoved := !about.isAt(story.Endpoint) && !about.isAnyOf(story.Key, story.ID, story.Service)
			story.Applied = !story.Orphaned && (silent(story.Task) || hasMoved)
		}
		all = append(all, *story)
	}
	slices.SortFunc(all, func(a, b Story) int { return cmp.Or(cmp.Compare(a.Task, b.Task), cmp.Compare(a.Key, b.Key)) })
	return all
}

type storyKey struct{ task, instance string }

type storybook map[storyKey]*Story

// open begins a story for each instance that some history mentions. It returns the keys of those that
// are meant by their address, since their other events may be at another.
func (b storybook) open(about subject, history []state.Moves) (keys []string) {
	for _, moves := range history {
		for _, m := range moves.Instances {
			byName, key := about.isAnyOf(m.Key, m.ID, m.Service, m.Node), storyKey{moves.Task, m.Key}
			if !byName && !about.isAt(m.Endpoint) && !about.isAt(m.Was) {
				continue
			}
			if b[key] == nil {
				b[key] = &Story{Task: moves.Task, Key: m.Key, ID: m.ID, Service: m.Service}
			}
			if !byName {
				keys = append(keys, m.Key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (b storybook) tell(history []state.Moves) {
	for _, moves := range history {
		for _, m := range moves.Instances {
			story := b[storyKey{moves.Task, m.Key}]
			if story == nil {
				continue
			}
			if !story.IsPresent() {
				story.Endpoint = m.Endpoint
			}
			story.Events = append(story.Events, Event{moves.Time, m.Kind, m.Endpoint, m.Was, moves.Run, moves.By, moves.ApprovedBy, moves.Interrupted})
		}
	}
}

// endsOnTheDevice goes by the last run that is known to have got that far.
func (s Story) endsOnTheDevice() bool {
	for _, event := range slices.Backward(s.Events) {
		if !event.Interrupted {
			return event.What != state.Left
		}
	}
	return false
}
