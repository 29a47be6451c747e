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
		applied, standings := w.mailbox.instances()
		found := map[string]Story{}
		for key, i := range cmp.Or(applied, &snapshot.Snapshot{}).Services {
			if about.isAnyOf(key, i.ID, i.Name, i.Node, i.Address) || about.isAt(i.Endpoint()) {
				found[key] = Story{Task: w.name, Key: key, ID: i.ID, Service: i.Name, Endpoint: i.Endpoint(), Applied: true}
			}
		}
		for _, s := range standings {
			if story, known := found[s.Key]; known || about.isAnyOf(s.Key, s.ID, s.Service) || about.isAt(s.Endpoint) {
				found[s.Key] = Story{Task: w.name, Key: s.Key, ID: s.ID, Service: s.Service, Endpoint: cmp.Or(story.Endpoint, s.Endpoint), Applied: known, Standing: &s}
			}
		}
		stories = slices.AppendSeq(stories, maps.Values(found))
	}
	return stories
}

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
			if !story.Applied && story.Standing == nil {
				story.Task, story.Key, story.ID, story.Service, story.Endpoint = moves.Task, m.Key, m.ID, m.Service, m.Endpoint
			}
			story.Events = append(story.Events, StoryEvent{moves.Time, m.Kind, m.Endpoint, m.Was, moves.Run, moves.By, moves.ApprovedBy})
			stories[place{moves.Task, m.Key}] = story
		}
	}
	return slices.SortedFunc(maps.Values(stories), func(a, b Story) int { return cmp.Or(cmp.Compare(a.Task, b.Task), cmp.Compare(a.Key, b.Key)) }), nil
}
