// Package why tells what each task has done with an instance, for `lockstep why`. It is
// pure: the controller gives it what the tasks have now, and the history of their runs.
package why

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// Story is what one task has done with one instance.
type Story struct {
	Task     string         `json:"task"`
	Key      string         `json:"key"`
	ID       string         `json:"id"`
	Service  string         `json:"service"`
	Endpoint string         `json:"endpoint"`
	InConsul string         `json:"in_consul,omitempty"` // its endpoint there
	OnDevice state.Presence `json:"on_device"`
	Applied  bool           `json:"applied"` // a run has put it on the device, and none is known to have taken it off
	// Pending means that the device has yet to follow Consul, with no rule for single instances to keep it back.
	Pending  bool   `json:"pending,omitempty"`
	Cause    string `json:"cause,omitempty"`    // why
	Leaving  bool   `json:"leaving,omitempty"`  // the task has it, and Consul no longer does
	Orphaned bool   `json:"orphaned,omitempty"` // its task was deleted, and it was never removed
	// Standing says why it is not applied as Consul has it.
	Standing *state.Standing `json:"standing,omitempty"`
	Events   []Event         `json:"events"` // oldest first
	// UnsureSince is when a run first touched it, if none has finished since. What runs did from then on is not yet fact.
	UnsureSince time.Time `json:"unsure_since,omitzero"`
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

// Present returns a Story, with no events, for each of a task's instances that an address, ID, service or node means.
func Present(text, task string, table placement.Table) (stories []Story) {
	about := subjectOf(text)
	for _, p := range table.All() {
		if about.isAnyOf(p.Key, p.ID, p.Service, p.Node) || about.isAt(p.InConsul) || slices.ContainsFunc(p.At, about.isAt) {
			stories = append(stories, storyOf(task, p, table.Applied.Data()))
		}
	}
	return append(stories, about.catalogStories(task, table)...)
}

func storyOf(task string, p placement.Placement, applied *snapshot.Snapshot) Story {
	story := Story{Task: task, Key: p.Key, ID: p.ID, Service: p.Service, Endpoint: p.Endpoint(), InConsul: p.InConsul, OnDevice: p.OnDevice, UnsureSince: p.UnsureSince}
	if !p.UnsureSince.IsZero() {
		story.Applied = p.InConsul == ""
	} else if applied != nil {
		_, story.Applied = applied.Services[p.Key]
	}
	if s := p.Pending; s != nil {
		story.Endpoint, story.Leaving, story.Pending = cmp.Or(story.Endpoint, s.Endpoint), s.Leaving, s.Kind == state.Pending || s.Kind == state.Gated
		if s.Kind == state.Pending {
			story.Cause = s.Reason
		} else {
			story.Standing = s
		}
	}
	return story
}

// catalogStories has one with no instance for a service in catalog_services.
func (s subject) catalogStories(task string, table placement.Table) (stories []Story) {
	find := func(data *snapshot.Snapshot) string {
		if data != nil {
			for name := range data.Catalog {
				if s.isAnyOf(name) {
					return name
				}
			}
		}
		return ""
	}
	applied, inConsul := find(table.Applied.Data()), find(table.Consul.Data())
	name := cmp.Or(applied, inConsul)
	if name == "" {
		return nil
	}
	story := Story{Task: task, Key: name, Service: name, OnDevice: state.Absent, Applied: applied != "", Pending: applied != inConsul && table.Consul.Data() != nil}
	if story.Applied {
		story.OnDevice = state.Live
	}
	if story.Pending {
		story.Cause = table.Cause.Reason
	}
	return []Story{story}
}

// IsPresent reports whether the task has the instance now, applied or not.
func (s Story) IsPresent() bool { return s.Applied || s.Pending || s.Standing != nil }

// History is what the tasks' runs have done to instances.
type History interface {
	With(texts ...string) []state.Moves
}

// ServicesOf names the services that have had an instance with some key, ID or endpoint, in the tasks that count.
func ServicesOf(name string, log History, counts func(task string) bool) (services []string) {
	for _, moves := range log.With(name) {
		for _, m := range moves.Instances {
			if counts(moves.Task) && slices.Contains([]string{m.Key, m.ID, m.Endpoint, m.Was}, name) && !slices.Contains(services, m.Service) {
				services = append(services, m.Service)
			}
		}
	}
	return services
}

// Sources are what the stories are told from.
type Sources struct {
	History History
	Present func(text string) []Story // on all members
	// Silent is true of a task whose member has not answered, and which is told of from the history alone.
	Exists, Silent func(task string) bool
}

// Tell returns the stories of the instances that some text means, or once meant, with their events. They are sorted.
func Tell(text string, from Sources) []Story {
	about, stories, log := subjectOf(text), storybook{}, from.History
	for _, story := range from.Present(text) {
		stories[storyKey{story.Task, story.Key}] = &story
	}
	history := log.With(string(about))
	if keys := stories.open(about, history); len(keys) > 0 {
		history = log.With(append(keys, string(about))...)
	}
	stories.setEvents(history)
	if stories.findMoved(from.Present) {
		stories.setEvents(history)
	}

	all := make([]Story, 0, len(stories))
	for _, story := range stories {
		if !story.IsPresent() && story.endsOnTheDevice() {
			switch {
			case !from.Exists(story.Task):
				story.OnDevice, story.Orphaned = state.Unsure, true
			case from.Silent(story.Task):
				story.OnDevice, story.Applied, story.Cause = state.Unsure, true, "no member answers for it"
			}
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
				b[key] = &Story{Task: moves.Task, Key: m.Key, ID: m.ID, Service: m.Service, OnDevice: state.Absent}
			}
			if !byName {
				keys = append(keys, m.Key)
			}
		}
	}
	return sorted.Set(keys)
}

// findMoved takes from their tasks the stories of the instances that are now at another address than was asked for.
// It reports whether there are any.
func (b storybook) findMoved(present func(key string) []Story) (found bool) {
	const mostAsked = 20
	asked := map[string]bool{}
	for _, story := range b {
		if !story.IsPresent() && story.endsOnTheDevice() && len(asked) < mostAsked {
			asked[story.Key] = true
		}
	}
	for key := range asked {
		for _, story := range present(key) {
			if at := (storyKey{story.Task, story.Key}); b[at] != nil {
				b[at], found = &story, true
			}
		}
	}
	return found
}

// setEvents gives each story its events from some history, in the place of any that it has.
func (b storybook) setEvents(history []state.Moves) {
	for _, story := range b {
		story.Events = nil
	}
	for _, moves := range history {
		for _, m := range moves.Instances {
			story := b[storyKey{moves.Task, m.Key}]
			if story == nil || !story.UnsureSince.IsZero() && !moves.Time.Before(story.UnsureSince) && !moves.Interrupted {
				continue
			}
			if !story.IsPresent() {
				story.Endpoint = m.Endpoint
			}
			story.Events = append(story.Events, Event{moves.Time, m.Kind, m.Endpoint, m.Was, moves.Run, moves.By, moves.ApprovedBy, moves.Interrupted})
		}
	}
}

// endsOnTheDevice reports whether the last run that is known to have finished left the instance on the device.
func (s Story) endsOnTheDevice() bool {
	for _, event := range slices.Backward(s.Events) {
		if !event.Interrupted {
			return event.What != state.MoveRemoved
		}
	}
	return false
}
