package api

import (
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/state"
)

const maxReason = 1000

func (s *Server) pause(c *call) error {
	var request PauseRequest
	if err := c.decode(&request); err != nil {
		return err
	}
	if c.URL.Query().Has("label") { // to ignore it would pause every task
		return badRequest(`a pause takes its labels in the body, as "labels"`)
	}
	labels, err := c.team.narrow(request.Labels)
	if err != nil {
		return err
	}
	pause := state.Pause{Labels: labels, Reason: strings.TrimSpace(request.Reason), By: c.caller, Since: time.Now()}
	if pause.Reason == "" || len(pause.Reason) > maxReason {
		return badRequest("a pause needs a reason of up to %d bytes, for whoever finds it", maxReason)
	}
	if request.For != "" {
		length, err := time.ParseDuration(request.For)
		if err != nil || length <= 0 {
			return badRequest(`"for" is a duration such as "2h", not %q`, request.For)
		}
		pause.Until = pause.Since.Add(length)
	}
	tasks, err := s.Controller.Pause(c.Context(), pause)
	c.act.Tasks, c.act.Labels = tasks, labels
	return c.replyUnless(err, Reply{Paused: tasks})
}

func (s *Server) resume(c *call) error {
	labels, err := c.labels()
	if err != nil {
		return err
	}
	if labels, err = c.team.narrow(labels); err != nil {
		return err
	}
	unlabelled, err := c.flag("unlabelled")
	switch {
	case err != nil:
	case len(labels) == 0 && !unlabelled:
		err = s.Controller.ResumeAll(c.Context())
	default:
		err = s.Controller.Resume(c.Context(), labels)
	}
	return c.replyUnless(err, Reply{})
}
