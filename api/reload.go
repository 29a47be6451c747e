package api

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

func (s *Server) reload(c *call) error {
	wait, err := c.flag("wait")
	if err != nil {
		return err
	}
	before, baseline := s.Controller.Tasks(), s.Controller.Baseline()
	needRestart, err := s.Reload(c.Context())
	if err != nil {
		return badRequest("the configuration was refused, and the old one goes on: %v", err)
	}
	reply := Reply{NeedRestart: append([]string{}, needRestart...), Removed: s.Controller.Removed(before)}
	for _, was := range before {
		if now, err := s.Controller.Task(was.Task.Name); err == nil && was.Origin == controller.Overridden && !was.Task.Enabled && now.Task.Enabled {
			reply.EnabledAgain = append(reply.EnabledAgain, was.Task.Name)
		}
	}
	if wait {
		s.recordAudit(c, nil) // the change is made, and the runs may take long
		if err := s.awaitReload(c, baseline, &reply); err != nil {
			return fmt.Errorf("the configuration is reloaded, but %w", err)
		}
	}
	return c.reply(http.StatusOK, reply)
}

// awaitReload adds the runs of the changed tasks to the reply. It fails unless all have succeeded.
func (s *Server) awaitReload(c *call, baseline controller.Baseline, reply *Reply) error {
	changed, err := s.Controller.AwaitReload(c.Context(), baseline, func(task string) bool {
		owner, _ := s.owner(c, task) // with none, it is waited for
		return owner != nil
	})
	if err != nil {
		return err
	}
	var failed *failure.Error
	for _, task := range changed {
		switch {
		case task.Err != nil:
			if failed == nil {
				failed = &failure.Error{Code: task.Err.Code, Message: "not every changed task is in step", Advice: "See `lockstep task show` for each."}
			}
			failed = failed.With("task %q: %v", task.Task, task.Err)
		case task.Elsewhere:
			reply.Elsewhere = append(reply.Elsewhere, task.Task)
		default:
			reply.Runs = append(reply.Runs, eventOf(*task.Run))
		}
	}
	switch {
	case failed == nil:
		return nil
	case len(reply.NeedRestart) > 0:
		return failed.With("these settings need a restart: %s", strings.Join(reply.NeedRestart, ", "))
	}
	return failed
}
