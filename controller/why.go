package controller

import (
	"cmp"
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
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
	Applied  bool   `json:"applied"`           // the task's last successful run has it
	Pending  bool   `json:"pending,omitempty"` // Consul has it so, and no run has applied that
	// Standing says why it is not applied as Consul has it.
	Standing *state.Standing `json:"standing,omitempty"`
	Events   []StoryEvent    `json:"events"` // oldest first
}

// StoryEvent is what one run did to an instance.
type StoryEvent struct {
	Time       time.Time      `json:"time"`
	What       state.MoveKind `json:"what"`
	Endpoint   string         `json:"endpoint"`
	Was        string         `json:"was,omitempty"`
	Run        string         `json:"run"`
	By         string         `json:"by,omitempty"`
	ApprovedBy string         `json:"approved_by,omitempty"`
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

// Present returns a Story, with no events, for each instance of the tasks that run here which an address, ID, service or node means.
func (c *Controller) Present(text string) []Story {
	c.mu.Lock()
	workers := slices.Collect(maps.Values(c.workers))
	c.mu.Unlock()
	about := subjectOf(text)
	var stories []Story
	for _, w := range workers {
		stories = slices.AppendSeq(stories, maps.Values(w.present(about)))
	}
	return stories
}

// present returns the task's stories by their keys.
func (w *worker) present(about subject) map[string]Story {
	view, watches := w.mailbox.sight()
	found := about.storiesIn(w.name, view.Applied)
	for key, story := range found {
		story.Applied = true
		found[key] = story
	}
	if watches != nil && (view.Pending || view.State != machine.Idle) { // or else Consul has nothing more
		for key, story := range about.storiesIn(w.name, snapshotOf(watches)) {
			if _, applied := found[key]; !applied {
				story.Pending = true
				found[key] = story
			}
		}
	}
	for _, s := range view.Instances {
		if story, known := found[s.Key]; known || about.isAnyOf(s.Key, s.ID, s.Service) || about.isAt(s.Endpoint) {
			found[s.Key] = Story{Task: w.name, Key: s.Key, ID: s.ID, Service: s.Service, Endpoint: cmp.Or(story.Endpoint, s.Endpoint), Applied: story.Applied, Standing: &s}
		}
	}
	return found
}

// snapshotOf returns nil while Consul's answer is not known.
func snapshotOf(watches subscription) *snapshot.Snapshot {
	reading, err := watches.Read()
	if err != nil {
		return nil
	}
	data, err := reading.Snapshot()
	if err != nil {
		return nil
	}
	return &data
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

// Why adds their events to what is Present on every member, and the stories of the instances that have left. They are sorted.
func (c *Controller) Why(ctx context.Context, text string, present []Story) ([]Story, error) {
	about := subjectOf(text)
	history, err := c.o.Store.MovesWith(ctx, string(about))
	if err != nil {
		return nil, err
	}
	type place struct{ task, key string }
	stories := map[place]Story{}
	for _, story := range present {
		stories[place{story.Task, story.Key}] = story
	}
	for _, moves := range history {
		for _, m := range moves.Instances {
			if !about.isAnyOf(m.Key, m.ID, m.Service, m.Node) && !about.isAt(m.Endpoint) && !about.isAt(m.Was) {
				continue
			}
			story := stories[place{moves.Task, m.Key}]
			if !story.IsPresent() {
				story.Task, story.Key, story.ID, story.Service, story.Endpoint = moves.Task, m.Key, m.ID, m.Service, m.Endpoint
			}
			story.Events = append(story.Events, StoryEvent{moves.Time, m.Kind, m.Endpoint, m.Was, moves.Run, moves.By, moves.ApprovedBy})
			stories[place{moves.Task, m.Key}] = story
		}
	}
	return slices.SortedFunc(maps.Values(stories), func(a, b Story) int { return cmp.Or(cmp.Compare(a.Task, b.Task), cmp.Compare(a.Key, b.Key)) }), nil
}
