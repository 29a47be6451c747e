package api

import (
	"cmp"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the routes that upgrade a task's versions, and roll them back.

type upgradeBody struct {
	To      *state.Versions `json:"to,omitempty"`
	Comment string          `json:"comment,omitempty"` // for the audit
}

func (s *Server) keptVersions(c *call) error {
	kept, err := s.Controller.KeptVersions(c.Context(), c.PathValue("name"))
	return c.sendUnless(err, kept)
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
