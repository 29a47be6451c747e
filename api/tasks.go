package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// The values of the run parameter.
const (
	runNow     = "now"
	runInspect = "inspect"
)

func (s *Server) listTasks(c *call) error {
	labels, err := c.labels()
	if err != nil {
		return err
	}
	listed := slices.DeleteFunc(s.visibleTasks(c), func(status controller.Status) bool { return !status.Task.HasLabels(labels) })
	tasks, byOwners := []json.RawMessage{}, s.variablesByOwners(c, listed...)
	for _, status := range listed {
		tasks = append(tasks, s.encodeTask(s.withoutHiddenTasks(c, status.Task), byOwners[status.Task.Name]))
	}
	return c.reply(http.StatusOK, Reply{Tasks: tasks})
}

func (s *Server) getTask(c *call) error {
	status, err := s.task(c)
	if err != nil {
		return err
	}
	byOwner := s.variablesByOwners(c, status)[status.Task.Name]
	return c.reply(http.StatusOK, Reply{Task: s.encodeTask(s.withoutHiddenTasks(c, status.Task), byOwner), Origin: status.Origin})
}

// taskRequest reads the body and the run parameter of a create or an update.
func (s *Server) taskRequest(c *call) (body json.RawMessage, task config.Task, run string, err error) {
	if run, err = c.option("run", runNow, runInspect); err != nil {
		return nil, task, "", err
	}
	var request struct {
		Task json.RawMessage `json:"task"`
		// These are in the answer to a GET, which may be sent back as it is.
		Origin    string `json:"origin"`
		RequestID string `json:"request_id"`
	}
	if err := c.decode(&request); err != nil {
		return nil, task, "", err
	}
	if request.Task == nil {
		return nil, task, "", badRequest(`the request's body needs "task"`)
	}
	present, err := s.Controller.Task(c.PathValue("name"))
	replaces := err == nil
	if replaces {
		request.Task = s.unmask(request.Task, present.Task)
	}
	switch task, err = s.Controller.Decode(request.Task); {
	case err != nil:
	case replaces && present.Task.HasAPIForm(request.Task):
		task = present.Task // with what the form can't say, such as its set
	default:
		err = refuseMasks(task)
	}
	if !replaces {
		c.act.Task, c.act.Labels = cmp.Or(c.PathValue("name"), task.Name), task.Labels
		if labels, taken := s.Controller.LabelsOf(c.act.Task); taken { // or the audit would show that task to another team
			c.act.Labels = labels
		}
	}
	if err == nil && run != runInspect { // a plan says more
		err = s.Controller.CheckModule(c.Context(), task)
	}
	return request.Task, task, run, err
}

func (s *Server) createTask(c *call) error {
	body, task, run, err := s.taskRequest(c)
	if err != nil {
		return err
	}
	if run == runInspect {
		if err := s.Controller.CheckFree(task.Name); err != nil {
			return err
		}
		return s.inspectRequested(c, task)
	}
	if err := s.Controller.Create(c.Context(), task.Name, body); err != nil {
		return err
	}
	reply := Reply{Task: s.encodeTask(task, nil)}
	if run != runNow || !task.Enabled {
		return c.reply(http.StatusCreated, reply)
	}

	if reply.Event, err = s.runToSuccess(c, task.Name); err == nil {
		return c.reply(http.StatusCreated, reply)
	}
	// As in CTS, a task that can't run is not created; unless it has made
	// something by now, which must not be left without its task.
	if e := reply.Event; e != nil && !e.Counts.Any() && !slices.ContainsFunc(e.Attempts, mayHaveCreated) {
		if s.Controller.Delete(context.WithoutCancel(c.Context()), task.Name) == nil {
			return fmt.Errorf("the task was not created: %w", err)
		}
	}
	return fmt.Errorf("the task was created, and will be retried: %w", err)
}

func mayHaveCreated(attempt state.Attempt) bool {
	return attempt.Error != nil && attempt.Error.Code.Class() == failure.Transient
}

func (s *Server) updateTask(c *call) error {
	if _, err := s.task(c); err != nil {
		return err
	}
	body, task, run, err := s.taskRequest(c)
	if err != nil {
		return err
	}
	if run == runInspect {
		return s.inspectRequested(c, task)
	}
	if task, err = s.Controller.Update(c.Context(), c.PathValue("name"), task, body); err != nil {
		return err
	}
	reply := Reply{Task: s.encodeTask(task, nil)}
	if run == runNow && task.Enabled {
		if reply.Event, err = s.runToSuccess(c, task.Name); err != nil {
			return fmt.Errorf("the task was updated, and will be retried: %w", err)
		}
	}
	return c.reply(http.StatusOK, reply)
}

func (s *Server) patchTask(c *call) error {
	name := c.PathValue("name")
	run, err := c.option("run", runNow, runInspect)
	if err != nil {
		return err
	}
	var request struct {
		Enabled *bool  `json:"enabled"`
		Comment string `json:"comment"` // for the audit
	}
	if err := c.decode(&request); err != nil {
		return err
	}
	if request.Enabled == nil {
		return badRequest(`the request's body needs "enabled"`)
	}
	c.action = "disable"
	if *request.Enabled {
		c.action = "enable"
	}

	if run == runInspect {
		reply := Reply{Inspect: &Inspection{}} // disabling changes nothing
		if *request.Enabled {
			reply.Inspect, err = s.inspectExisting(c, controller.PreviewOptions{})
		} else {
			_, err = s.task(c)
		}
		return c.sendUnless(err, reply)
	}
	if err := s.Controller.SetEnabled(c.Context(), name, *request.Enabled); err != nil {
		return err
	}
	if run == runNow && *request.Enabled {
		if _, err := s.runToSuccess(c, name); err != nil {
			return fmt.Errorf("the task was enabled, and will be retried: %w", err)
		}
	}
	return c.send(http.StatusOK, struct{}{})
}

func (s *Server) deleteTask(c *call) error {
	destroy, err := c.flag("destroy")
	if err != nil {
		return err
	}
	run, err := c.option("run", runInspect)
	switch {
	case err != nil:
		return err
	case run != "" && !destroy:
		return badRequest("run=inspect goes with destroy=true")
	case run != "":
		inspection, err := s.inspectExisting(c, controller.PreviewOptions{Destroy: true})
		return c.replyUnless(err, Reply{Inspect: inspection})
	case destroy:
		return s.atOwner(s.destroyTask)(c)
	}
	if err := s.Controller.Delete(c.Context(), c.PathValue("name")); err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, Reply{})
}

// runToSuccess runs a task, and fails unless that succeeds or is held: a guard
// that holds a task is doing its job.
func (s *Server) runToSuccess(c *call, name string) (*Event, error) {
	run, err := s.runAndWait(c, name)
	if err != nil {
		return nil, err
	}
	if run.Error != nil && run.Result != state.Held {
		err = run.Error
	}
	return new(eventOf(run)), err
}

func (s *Server) inspectRequested(c *call, task config.Task) error {
	inspection, err := s.inspect(c, task, controller.PreviewOptions{})
	return c.replyUnless(err, Reply{Task: s.encodeTask(task, nil), Inspection: inspection})
}

func (s *Server) inspectExisting(c *call, o controller.PreviewOptions) (*Inspection, error) {
	status, err := s.task(c)
	if err != nil {
		return nil, err
	}
	return s.inspect(c, status.Task, o)
}

func (s *Server) inspect(c *call, task config.Task, o controller.PreviewOptions) (*Inspection, error) {
	plan, err := s.Controller.Preview(c.Context(), task, o)
	if err != nil {
		return nil, err
	}
	return &Inspection{ChangesPresent: plan.HasChanges(), Plan: plan.Text, PlanID: plan.ID, Counts: plan.Counts, Changes: plan.Changes, WouldHold: plan.WouldHold, Versions: plan.Versions, Instances: plan.Instances}, nil
}

func (s *Server) inputs(c *call) error {
	inputs, err := s.Controller.Inputs(c.Context(), c.PathValue("name"))
	return c.replyUnless(err, Reply{Inputs: &inputs})
}

func (s *Server) placements(c *call) error {
	task, err := s.Controller.Task(c.PathValue("name"))
	if task.Remote {
		return errNoOwner
	}
	return c.replyUnless(err, Reply{Placements: task.Placements.All()})
}

func (s *Server) outputs(c *call) error {
	outputs, err := s.Controller.Outputs(c.Context(), c.PathValue("name"))
	return c.replyUnless(err, Reply{Outputs: outputs})
}

func (s *Server) timeline(c *call) error {
	timeline, err := s.Controller.Timeline(c.Context(), c.PathValue("name"))
	return c.sendUnless(err, timeline)
}
