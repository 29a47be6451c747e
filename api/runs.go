package api

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/state"
)

func (s *Server) listRuns(c *call) error {
	runs, err := s.Controller.Runs(c.Context(), c.PathValue("name"))
	events := make([]Event, len(runs))
	for i, run := range runs {
		events[i] = eventOf(run)
	}
	return c.replyUnless(err, Reply{Runs: events})
}

func (s *Server) getRun(c *call) error {
	run, err := s.Controller.RunByID(c.Context(), c.PathValue("name"), c.PathValue("id"))
	if err != nil {
		return unavailableIfUnanswered(err)
	}
	event := eventOf(run.Run)
	event.Approved = run.Approved
	return c.send(http.StatusOK, struct {
		Event
		Unanswered bool `json:"unanswered,omitempty"`
	}{event, !run.StoredAt.IsZero()})
}

// unavailableIfUnanswered gives the status 503 to a read that only a silent member could answer.
func unavailableIfUnanswered(err error) error {
	if errors.Is(err, controller.ErrUnanswered) {
		return statusError{http.StatusServiceUnavailable, err.Error()}
	}
	return err
}

func (s *Server) runLog(c *call) error {
	name, id := c.PathValue("name"), c.PathValue("id")
	follow, err := c.flag("follow")
	if err != nil {
		return err
	}
	if _, err := s.Controller.RunByID(c.Context(), name, id); err != nil {
		return unavailableIfUnanswered(err)
	}
	c.setHeader("Content-Type", "text/plain; charset=utf-8")
	c.setHeader("X-Accel-Buffering", "no") // or nginx keeps it back until the run has ended
	c.clearWriteDeadline()
	out := &streamWriter{to: c.ResponseWriter}
	err = s.Controller.Output(c.Context(), name, id, follow, out)
	if out.begun { // an error can no longer be sent
		return nil
	}
	return err
}

// streamWriter sends each write at once, and drops a reader that has stalled.
type streamWriter struct {
	to    http.ResponseWriter
	begun bool
}

func (w *streamWriter) Write(p []byte) (int, error) {
	w.begun = true
	control := http.NewResponseController(w.to)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // a writer without deadlines needs none lifted
	n, err := w.to.Write(p)
	if err != nil {
		return n, err
	}
	return n, control.Flush()
}

func (s *Server) runTask(c *call) error {
	join, err := c.flag("join")
	if err != nil {
		return err
	}
	return s.submit(c, controller.Request{Kind: controller.AskRun, Join: join})
}

func (s *Server) destroyTask(c *call) error {
	return s.submit(c, controller.Request{Kind: controller.AskDestroy, Plan: c.URL.Query().Get("plan")})
}

func (s *Server) approve(c *call) error {
	request, err := decisionOf(c, controller.AskApprove)
	if err != nil {
		return err
	}
	return s.submit(c, request)
}

// preview plans a task's next run, as it would be once a hold with no plan is approved.
func (s *Server) preview(c *call) error {
	var d Decision
	if err := c.decode(&d); err != nil {
		return err
	}
	inspection, err := s.inspectExisting(c, controller.PreviewOptions{State: d.State, Approved: d.Hold})
	return c.replyUnless(err, Reply{Inspect: inspection})
}

func (s *Server) reject(c *call) error {
	request, err := decisionOf(c, controller.AskReject)
	if err != nil {
		return err
	}
	return s.submitWithoutRun(c, request, http.StatusOK)
}

func (s *Server) cancel(c *call) error {
	return s.submitWithoutRun(c, controller.Request{Kind: controller.AskCancel, Run: c.URL.Query().Get("run_id")}, http.StatusAccepted)
}

// decisionOf reads a request that may name what its caller was shown.
func decisionOf(c *call, kind controller.RequestKind) (controller.Request, error) {
	d := Decision{Hold: c.URL.Query().Get("hold"), Plan: c.URL.Query().Get("plan")}
	err := c.decode(&d)
	return controller.Request{Kind: kind, Hold: d.Hold, Plan: d.Plan, State: d.State}, err
}

// submitWithoutRun makes a request that causes no run, and answers once the task has heard it.
func (s *Server) submitWithoutRun(c *call, request controller.Request, code int) error {
	if _, err := s.askAndWait(c, c.PathValue("name"), request); err != nil {
		return err
	}
	return c.reply(code, Reply{})
}

func (s *Server) askAndWait(c *call, name string, request controller.Request) (state.Run, error) {
	request.By = c.caller
	ticket, err := s.Controller.Ask(name, request)
	if err != nil {
		return state.Run{}, err
	}
	return ticket.Wait(c.Context())
}

// submit answers 202 at once or, with wait=true, 200 with the run when it has ended.
// A request that is known to fail is not answered with 202.
func (s *Server) submit(c *call, request controller.Request) error {
	override, badOverride := c.flag("override")
	wait, badWait := c.flag("wait")
	if err := cmp.Or(badOverride, badWait); err != nil {
		return err
	}
	request.By, request.Override, request.Join = c.caller, override, request.Join && !override
	if request.Only = c.URL.Query()["only"]; len(request.Only) > 0 && !override {
		return badRequest("the parameter only goes with override=true")
	}
	ticket, err := s.Controller.Ask(c.PathValue("name"), request)
	if err != nil {
		return err
	}
	s.recordAudit(c, nil)
	if !wait && !ticket.Doomed {
		return c.reply(http.StatusAccepted, Reply{})
	}
	run, err := ticket.Wait(c.Context())
	return c.replyUnless(err, Reply{Event: new(eventOf(run))})
}
