package api

import (
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/controller/why"
)

// Stories is the answer of /v1/instances.
type Stories struct {
	Instances []why.Story `json:"instances"`
	Omitted   int         `json:"omitted,omitempty"` // past the limit
	Tasks     []string    `json:"tasks"`             // that apply any of them, or keep any back
	// Unanswered names the members that did not say what their tasks apply.
	Unanswered []string `json:"unanswered,omitempty"`
	// Silent names the tasks that no member has spoken for, and that may have any instance.
	Silent []string `json:"silent,omitempty"`
	// Watching names the tasks that would take instances of a service with that name, and have none.
	Watching []string `json:"watching,omitempty"`
}

func (s *Server) instances(c *call) error {
	text := strings.TrimSpace(c.URL.Query().Get("q"))
	limit, err := c.limit(200)
	switch {
	case err != nil:
		return err
	case text == "":
		return badRequest("the parameter q is needed: an address, an instance's ID, a service or a node")
	case c.fromMember:
		return c.send(http.StatusOK, Stories{Instances: s.visibleStories(c, s.Controller.Present(text))})
	}
	var unanswered []string
	present := func(text string) []why.Story {
		if len(unanswered) > 0 { // each question would take them as long again
			return s.Controller.Present(text)
		}
		var stories []why.Story
		stories, unanswered = s.gatherPresent(c, text)
		return stories
	}
	silent := func(task string) bool {
		if status, err := s.Controller.Task(task); err != nil || !status.Remote {
			return false
		}
		owner, owned := s.Cluster.Owner(task)
		return !owned || slices.Contains(unanswered, owner.ID)
	}
	stories, err := s.Controller.Why(c.Context(), text, present, silent)
	if err != nil {
		return err
	}
	stories = s.visibleStories(c, stories)
	answer := Stories{Instances: []why.Story{}, Tasks: []string{}, Omitted: max(len(stories)-limit, 0), Unanswered: unanswered}
	for i, story := range stories {
		if i < limit {
			story.Events = append([]why.Event{}, story.Events...) // not null
			answer.Instances = append(answer.Instances, story)
		}
		if story.IsPresent() {
			answer.Tasks = append(answer.Tasks, story.Task)
		}
	}
	answer.Tasks = slices.Compact(answer.Tasks)
	// Any text may match a task's expression, so that counts only if nothing else explains the text.
	mayBeService := !strings.Contains(text, ":") && net.ParseIP(text) == nil &&
		(len(stories) == 0 || slices.ContainsFunc(stories, func(story why.Story) bool { return strings.EqualFold(story.Service, text) }))
	for _, status := range s.visibleTasks(c) {
		switch task := status.Task; {
		case status.Remote && task.MayWatch("") && silent(task.Name):
			answer.Silent = append(answer.Silent, task.Name)
		case mayBeService && task.MayWatch(text) && !slices.Contains(answer.Tasks, task.Name):
			answer.Watching = append(answer.Watching, task.Name)
		}
	}
	return c.send(http.StatusOK, answer)
}

func (s *Server) visibleStories(c *call, stories []why.Story) []why.Story {
	return slices.DeleteFunc(stories, func(story why.Story) bool { return !s.sees(c, story.Task) })
}

func (s *Server) gatherPresent(c *call, text string) (present []why.Story, unanswered []string) {
	present = s.Controller.Present(text)
	if s.Cluster == nil || c.forwarded() {
		return present, nil
	}
	for _, answer := range askPeers[Stories](s, c, s.Cluster.Peers(), instancesPath(text, 1), peerTimeout) {
		present = append(present, answer.value.Instances...)
		if answer.err != nil {
			unanswered = append(unanswered, answer.peer.ID)
		}
	}
	return present, unanswered
}
