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
	return s.submit(c, controller.Request{Kind: controller.AskRun, By: c.caller, Override: override, Join: join && !override})
}

func (s *Server) upgradeTask(c *call) error {
	run, err := c.option("run", runInspect)
	if err != nil {
		return err
	}
	if run == "" {
		request, err := requestOf(c, controller.AskUpgrade)
		if err != nil {
			return err
		}
		return s.submit(c, request)
	}
	status, err := s.task(c)
	if err != nil {
		return err
	}
	inspection, err := inspectionOf(s.Controller.Preview(c.Context(), status.Task, controller.PreviewOptions{Upgrade: true}))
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
	return s.submit(c, controller.Request{Kind: controller.AskDestroy, By: c.caller, Plan: c.URL.Query().Get("plan"), Override: override})
}

func (s *Server) approve(c *call) error {
	request, err := requestOf(c, controller.AskApprove)
	if err != nil {
		return err
	}
	return s.submit(c, request)
}

func (s *Server) reject(c *call) error {
	request, err := requestOf(c, controller.AskReject)
	if err != nil {
		return err
	}
	ticket, err := s.Controller.Ask(c.PathValue("name"), request)
	if err != nil {
		return err
	}
	if _, err := ticket.Wait(c.Context()); err != nil {
		return err
	}
	return c.reply(http.StatusOK, Reply{})
}

func (s *Server) cancel(c *call) error {
	ticket, err := s.Controller.Ask(c.PathValue("name"), controller.Request{Kind: controller.AskCancel, By: c.caller})
	if err != nil {
		return err
	}
	if _, err := ticket.Wait(c.Context()); err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, Reply{})
}

// requestOf reads a request that may name what its caller was shown.
func requestOf(c *call, kind controller.RequestKind) (controller.Request, error) {
	d := Decision{Hold: c.URL.Query().Get("hold"), Plan: c.URL.Query().Get("plan")}
	override, err := c.flag("override")
	err = cmp.Or(err, c.decode(&d))
	return controller.Request{Kind: kind, By: c.caller, Versions: c.URL.Query().Get("versions"), Hold: d.Hold, Plan: d.Plan, State: d.State, Override: override}, err
}

// submit answers 202 at once or, with wait=true, 200 with the run when it has ended.
// A request that is known to be in vain is not answered with 202.
func (s *Server) submit(c *call, request controller.Request) error {
	wait, err := c.flag("wait")
	if err != nil {
		return err
	}
	ticket, err := s.Controller.Ask(c.PathValue("name"), request)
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
