package api

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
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
	if pause, err = s.Controller.Pause(c.Context(), pause); err != nil {
		return err
	}

	c.act = s.actOfPause(pause)
	reply, statuses := Reply{Pause: &pause, Paused: c.act.Tasks}, s.gatherStatuses(c, false)
	for _, name := range reply.Paused {
		if statuses[name].Phase == controller.Running {
			reply.Finishing = append(reply.Finishing, name)
		}
	}
	return c.reply(http.StatusOK, reply)
}

// actOfPause is what the audit has of a pause that begins or ends.
func (s *Server) actOfPause(p state.Pause) state.Act {
	act := state.Act{Tasks: s.Controller.CoveredBy(p), Labels: p.Labels, Details: map[string]string{"pause": p.ID}}
	if len(p.Labels) > 0 {
		act.Details["labels"] = strings.Join(LabelPairs(p.Labels), ",")
	}
	return act
}

// resume ends the pauses that have just some labels, or else all that are the caller's to end.
func (s *Server) resume(c *call) error {
	asked, err := c.labels()
	if err != nil {
		return err
	}
	labels, err := c.team.narrow(asked)
	if err != nil {
		return err
	}
	unlabelled, err := c.flag("unlabelled")
	switch {
	case err != nil:
		return err
	case c.URL.Query().Has("id"): // to ignore it would end every pause
		return badRequest("one pause is ended by DELETE /v1/pause/ID")
	case len(asked) == 0 && !unlabelled:
		return s.endPauses(c, func(p state.Pause) bool { return c.team.has(p.Labels) }, nil)
	}
	return s.endPauses(c, func(p state.Pause) bool { return maps.Equal(p.Labels, labels) },
		badRequest("no pause has just those labels; `lockstep status` lists the pauses"))
}

func (s *Server) resumeOne(c *call) error {
	id := c.PathValue("id")
	c.act.Details = map[string]string{"pause": id}
	if slices.ContainsFunc(s.visiblePauses(c), func(p state.Pause) bool { return p.ID == id && !c.team.has(p.Labels) }) {
		return c.team.refusal("that pause is for others too")
	}
	return s.endPauses(c, func(p state.Pause) bool { return p.ID == id && c.team.has(p.Labels) },
		badRequest("no pause has the ID %q, so it may have ended already", id))
}

// endPauses ends those that are picked. Each gets its own act in the audit, so that a search for a task finds the pauses that covered it.
func (s *Server) endPauses(c *call, picks func(state.Pause) bool, ifNone error) error {
	ended, err := s.Controller.Resume(c.Context(), picks)
	if err == nil && len(ended) == 0 {
		err = ifNone
	}
	for _, p := range ended {
		c.act, c.recorded = s.actOfPause(p), false
		c.act.Details["paused_by"] = p.By
		s.recordAudit(c, nil)
	}
	return c.replyUnless(err, Reply{Resumed: ended})
}
