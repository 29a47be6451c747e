package api

import (
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/state"
)

func auditQueryOf(c *call) (q audit.Query, err error) {
	values := c.URL.Query()
	q = audit.Query{Task: values.Get("task"), Action: values.Get("action"), By: values.Get("by")}
	for _, text := range values["outcome"] {
		outcome := state.ActOutcome(text)
		if !slices.Contains([]state.ActOutcome{state.Accepted, state.Refused, state.Forbidden}, outcome) {
			return q, badRequest("the parameter outcome is one of accepted, refused, denied, not %q", text)
		}
		q.Outcomes = append(q.Outcomes, outcome)
	}
	if text := values.Get("before"); text != "" {
		id, err := uuid.Parse(text)
		if err != nil {
			return q, badRequest("the parameter before is the ID of an act, not %q", text)
		}
		q.Before = id.String()
	}
	q.Limit, err = c.limit(100)
	return q, err
}

func (s *Server) searchAudit(c *call) error {
	q, err := auditQueryOf(c)
	if err != nil {
		return err
	}
	acts, next, err := s.Audit.Search(c.Context(), q, func(act state.Act) (state.Act, bool) { return s.visibleAct(c, act) })
	return c.replyUnless(err, Reply{Acts: acts, Next: next})
}

// visibleAct gives a team the acts on tasks that were its own at the time, and the pauses that covered its tasks.
func (s *Server) visibleAct(c *call, act state.Act) (_ state.Act, seen bool) {
	if !c.team.isConfined() {
		return act, true
	}
	if act.Outcome == state.Refused && definesTask(act.Action) {
		act.Reason = "the definition was refused; a token with no labels can read why"
	}
	switch {
	case c.team.has(act.Labels):
		return act, true
	case act.Task != "":
		return act, act.Labels == nil && s.sees(c, act.Task)
	}
	act.Tasks = s.visibleNames(c, act.Tasks)
	return act, len(act.Tasks) > 0
}

// definesTask reports whether an action sends a task's definition. That is checked against all other tasks, so
// its errors name those in ways that nameHider can't tell from other text: in a cycle, or as a suggestion.
func definesTask(action string) bool {
	action = strings.TrimPrefix(action, previewPrefix)
	return action == "create" || action == "update"
}
