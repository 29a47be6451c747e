package api

import (
	"cmp"
	"net/http"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
)

func (s *Server) listRuns(c *call) error {
	runs, err := s.Controller.Runs(c.Context(), c.PathValue("name"))
	if err != nil {
		return err
	}
	events := make([]Event, len(runs))
	for i, run := range runs {
		events[i] = eventOf(run)
	}
	return c.reply(http.StatusOK, Reply{Runs: events})
}

func (s *Server) getRun(c *call) error {
	run, err := s.Controller.RunByID(c.Context(), c.PathValue("name"), c.PathValue("id"))
	if err != nil {
		return err
	}
	event := eventOf(run)
	event.Approved = run.Approved
	return c.send(http.StatusOK, event)
}

func (s *Server) runLog(c *call) error {
	name, id := c.PathValue("name"), c.PathValue("id")
	follow, err := c.flag("follow")
	if err != nil {
		return err
	}
	if _, err := s.Controller.RunByID(c.Context(), name, id); err != nil {
		return err
	}
	c.setHeader("Content-Type", "text/plain; charset=utf-8")
	c.takeTime()
	out := &streamWriter{to: c.ResponseWriter}
	if err := s.Controller.Output(c.Context(), name, id, follow, out); !out.begun {
		return err
	}
	return nil
}

// streamWriter sends each write at once, and drops a reader that has stalled.
type streamWriter struct {
	to    http.ResponseWriter
	begun bool
}

func (w *streamWriter) Write(p []byte) (int, error) {
	w.begun = true
	control := http.NewResponseController(w.to)
	_ = control.SetWriteDeadline(time.Now().Add(writeLimit))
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
	override, err := c.flag("override")
	if err != nil {
		return err
	}
	run := s.Controller.RunNow
	if override {
		run = s.Controller.RunAnyway
	} else if join {
		run = s.Controller.JoinRun
	}
	return s.submit(c, func() (controller.Ticket, error) { return run(c.PathValue("name"), c.caller) })
}

func (s *Server) upgradeTask(c *call) error {
	run, err := c.option("run", runInspect)
	if err != nil {
		return err
	}
	if run == "" {
		decision, err := decisionOf(c)
		if err != nil {
			return err
		}
		return s.submit(c, func() (controller.Ticket, error) {
			return s.Controller.Upgrade(c.PathValue("name"), c.URL.Query().Get("versions"), decision)
		})
	}
	status, err := s.task(c)
	if err != nil {
		return err
	}
	inspection, err := inspectionOf(s.Controller.PreviewUpgrade(c.Context(), status.Task))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, Reply{Inspect: inspection})
}

func (s *Server) destroyTask(c *call) error {
	override, err := c.flag("override")
	if err != nil {
		return err
	}
	destroy := s.Controller.Destroy
	if override {
		destroy = s.Controller.DestroyAnyway
	}
	return s.submit(c, func() (controller.Ticket, error) {
		return destroy(c.PathValue("name"), c.caller, c.URL.Query().Get("plan"))
	})
}

func (s *Server) approve(c *call) error {
	decision, err := decisionOf(c)
	if err != nil {
		return err
	}
	return s.submit(c, func() (controller.Ticket, error) { return s.Controller.Approve(c.PathValue("name"), decision) })
}

func (s *Server) reject(c *call) error {
	decision, err := decisionOf(c)
	if err != nil {
		return err
	}
	ticket, err := s.Controller.Reject(c.PathValue("name"), decision)
	if err != nil {
		return err
	}
	if _, err := ticket.Wait(c.Context()); err != nil {
		return err
	}
	return c.reply(http.StatusOK, Reply{})
}

func (s *Server) cancel(c *call) error {
	ticket, err := s.Controller.Cancel(c.PathValue("name"), c.caller)
	if err != nil {
		return err
	}
	if _, err := ticket.Wait(c.Context()); err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, Reply{})
}

func decisionOf(c *call) (controller.Decision, error) {
	d := Decision{Hold: c.URL.Query().Get("hold"), Plan: c.URL.Query().Get("plan")}
	override, err := c.flag("override")
	err = cmp.Or(err, c.decode(&d))
	return controller.Decision{By: c.caller, Hold: d.Hold, Plan: d.Plan, State: d.State, Override: override}, err
}

// submit answers 202 at once or, with wait=true, 200 with the run when it has ended.
// A request that is known to be in vain is not answered with 202.
func (s *Server) submit(c *call, request func() (controller.Ticket, error)) error {
	wait, err := c.flag("wait")
	if err != nil {
		return err
	}
	ticket, err := request()
	if err != nil {
		return err
	}
	s.record(c, nil)
	if !wait && !ticket.Doomed {
		return c.reply(http.StatusAccepted, Reply{})
	}
	run, err := ticket.Wait(c.Context())
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, Reply{Event: new(eventOf(run))})
}
