package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/state"
)

// previewPrefix begins the action of a request that only plans.
const previewPrefix = "preview of "

// recordAudit puts a request into the audit, if it is an act or has been denied. One that
// waits is recorded as soon as it is accepted, and again only if it is then refused.
func (s *Server) recordAudit(c *call, err error) {
	act := c.act
	act.By, act.Role, act.Request = c.caller, c.role.String(), c.id
	act.Action, act.Task, act.Outcome = c.action, cmp.Or(act.Task, c.PathValue("name")), state.Accepted
	if _, hidden := errors.AsType[hiddenTask](err); hidden {
		err = statusError{http.StatusForbidden, "the task lacks the token's labels"}
	}
	refusal, _ := errors.AsType[statusError](err)
	switch {
	case refusal.status == http.StatusUnauthorized || refusal.status == http.StatusForbidden:
		act.Outcome, act.Reason, act.Action = state.Forbidden, refusal.message, cmp.Or(c.action, c.Method+" "+c.URL.Path)
	case c.action == "", c.recorded && (err == nil || c.Context().Err() != nil):
		return
	case c.fromMember && (c.Request.Header.Get(stepHeader) != "" || refusal == errMoved || refusal == errNoOwner): // that member has it, or will ask again
		return
	case err != nil:
		act.Outcome, act.Reason = state.Refused, err.Error()
	}
	if c.action != "" && c.previews() {
		act.Action = previewPrefix + act.Action
	}
	act.Details, act.Comment = c.auditDetails()
	maps.Copy(act.Details, c.act.Details)
	c.recorded = true
	s.Audit.Record(c.Context(), act)
}

// auditDetails returns what a request says besides its task. It leaves out a task's definition, which may hold secrets.
func (c *call) auditDetails() (details map[string]string, comment string) {
	var body struct {
		Hold, Plan, State, For, Reason, Comment string
		Labels                                  map[string]string
	}
	_ = json.Unmarshal(c.body, &body) // the route says what is wrong with it
	query := c.URL.Query()
	labels := slices.Concat(query["label"], LabelPairs(body.Labels))
	details = map[string]string{
		"hold": cmp.Or(body.Hold, query.Get("hold")), "plan": cmp.Or(body.Plan, query.Get("plan")), "state": body.State, "for": body.For,
		"labels": strings.Join(labels, ","), "run": query.Get("run"), "versions": query.Get("versions"), "rollout": query.Get("rollout"),
		"unlabelled": query.Get("unlabelled"), "override": query.Get("override"), "only": strings.Join(query["only"], ","), "destroy": query.Get("destroy"),
	}
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" || value == "false" })
	return details, cmp.Or(body.Comment, query.Get("comment"), body.Reason)
}
