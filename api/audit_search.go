package api

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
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

func (s *Server) acts(c *call) error {
	q, err := auditQueryOf(c)
	if err != nil {
		return err
	}
	acts, next, err := s.Audit.Search(c.Context(), q, func(act state.Act) (state.Act, bool) { return s.actFor(c, act) })
	return c.replyUnless(err, Reply{Acts: acts, Next: next})
}

// actFor gives a team the acts on what was its own at the time, and the pauses that covered its tasks.
func (s *Server) actFor(c *call, act state.Act) (_ state.Act, seen bool) {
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
	act.Tasks = s.seenOf(c, act.Tasks)
	return act, len(act.Tasks) > 0
}

// definesTask reports whether an action sends a task's definition. That is checked against all other tasks, so
// its errors name those in ways that nameHider can't tell from other text: in a cycle, or as a suggestion.
func definesTask(action string) bool {
	action = strings.TrimPrefix(action, previewPrefix)
	return action == "create" || action == "update"
}

// Acts returns a page of the audit, newest first, and the Before of the next page if there is one.
func (c *Client) Acts(ctx context.Context, q audit.Query) (page []state.Act, next string, err error) {
	values := url.Values{"task": {q.Task}, "action": {q.Action}, "by": {q.By}, "before": {q.Before}, "limit": {strconv.Itoa(q.Limit)}}
	for _, outcome := range q.Outcomes {
		values.Add("outcome", string(outcome))
	}
	reply, err := request[Reply](ctx, c, http.MethodGet, "/v1/audit?"+values.Encode(), nil)
	return reply.Acts, reply.Next, err
}
