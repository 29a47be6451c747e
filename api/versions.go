package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has both ends of the routes that move a task's versions.

// Move is what a request for an upgrade or a rollback says.
type Move struct {
	To       *state.Versions // for an upgrade that is not just to the newest
	Shown    string          // the ID of the only versions to take
	Rollout  string          // that the request is part of
	Override bool
}

type upgradeBody struct {
	To      *state.Versions `json:"to,omitempty"`
	Comment string          `json:"comment,omitempty"` // for the audit
}

func (s *Server) keptVersions(c *call) error {
	kept, err := s.Controller.KeptVersions(c.Context(), c.PathValue("name"))
	if err != nil {
		return err
	}
	return c.send(http.StatusOK, kept)
}

func (s *Server) upgradeTask(c *call) error {
	var body upgradeBody
	if err := c.decode(&body); err != nil {
		return err
	}
	request, rollout := controller.Request{Kind: controller.AskUpgrade, To: body.To}, c.URL.Query().Get("rollout")
	switch {
	case body.To != nil:
		request.Versions, body.To.Rollout, body.To.Rollback = body.To.ID, rollout, false
	case rollout != "":
		return badRequest(`an upgrade in a rollout needs "to" in its body`)
	}
	return s.moveVersions(c, request)
}

func (s *Server) rollBackTask(c *call) error {
	to, err := s.Controller.RollbackTarget(c.Context(), c.PathValue("name"), c.URL.Query().Get("rollout"))
	if err != nil {
		return err
	}
	return s.moveVersions(c, controller.Request{Kind: controller.AskRollback, To: to})
}

// moveVersions submits an upgrade or a rollback, or only plans it.
func (s *Server) moveVersions(c *call, request controller.Request) error {
	switch run, err := c.option("run", runInspect); {
	case err != nil:
		return err
	case run == "":
		request.Versions = cmp.Or(c.URL.Query().Get("versions"), request.Versions)
		return s.submit(c, request)
	}
	inspection, err := s.inspectExisting(c, controller.PreviewOptions{Upgrade: true, To: request.To})
	if err == nil && request.Kind == controller.AskRollback {
		err = controller.CheckRollback(request.To, inspection.Versions)
	}
	return c.replyUnless(err, Reply{Inspect: inspection})
}

func (s *Server) passRollout(c *call) error {
	rollout := c.URL.Query().Get("rollout")
	if rollout == "" {
		return badRequest("the parameter rollout is required")
	}
	return c.replyUnless(s.Controller.PassRollout(c.Context(), c.PathValue("name"), rollout), Reply{})
}

// withoutMove leaves out why a run took its versions, which is no news of the task.
func withoutMove(versions *state.Versions) *state.Versions {
	if versions == nil {
		return nil
	}
	plain := *versions
	plain.Rollout, plain.Rollback = "", false
	return &plain
}

// KeptVersions returns those of a task, and how it came by them.
func (c *Client) KeptVersions(ctx context.Context, name string) (state.KeptVersions, error) {
	return request[state.KeptVersions](ctx, c, http.MethodGet, taskPath(name, "versions"), nil)
}

// PlanUpgrade plans a task with some versions or, given none, with the newest that it allows.
func (c *Client) PlanUpgrade(ctx context.Context, name string, to *state.Versions) (*Inspection, error) {
	reply, err := request[Reply](ctx, c, http.MethodPost, taskPath(name, "upgrade?run="+runInspect), Move{To: to}.body())
	return reply.Inspect, err
}

// Upgrade has a task take up other versions, and waits for the run.
func (c *Client) Upgrade(ctx context.Context, name string, m Move) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "upgrade"+m.query()), m.body())
}

// PlanRollback plans a task with its previous versions.
func (c *Client) PlanRollback(ctx context.Context, name string) (*Inspection, error) {
	reply, err := request[Reply](ctx, c, http.MethodPost, taskPath(name, "rollback?run="+runInspect), nil)
	return reply.Inspect, err
}

// RollBack returns a task to its previous versions, and waits for the run.
func (c *Client) RollBack(ctx context.Context, name string, m Move) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "rollback"+m.query()), nil)
}

// PassRollout has a task keep a rollout's versions for good.
func (c *Client) PassRollout(ctx context.Context, name, rollout string) error {
	_, err := request[Reply](ctx, c, http.MethodPost, taskPath(name, "keep?rollout="+url.QueryEscape(rollout)), nil)
	return err
}

func (m Move) query() string {
	query := fmt.Sprint("?wait=true&override=", m.Override, "&versions=", url.QueryEscape(m.Shown))
	if m.Rollout != "" {
		query += "&rollout=" + url.QueryEscape(m.Rollout)
	}
	return query
}

func (m Move) body() any {
	if m.To == nil {
		return nil
	}
	return upgradeBody{To: m.To}
}
