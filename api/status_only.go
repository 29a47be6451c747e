package api

import (
	"slices"
	"sync"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// This file keeps a task's variables from the callers who get only health, status and metrics.

// variableRedactor returns what masks a task's variables, which is made only if it is needed.
func variableRedactor(task config.Task) func() *redact.Redactor {
	return sync.OnceValue(func() *redact.Redactor {
		r := redact.New()
		r.Add(task.VariableStrings()...)
		return r
	})
}

// withoutVariables is for callers who get only the status: Terraform quotes values in
// its errors and addresses.
func withoutVariables(task controller.Status) controller.Status {
	variables := variableRedactor(task.Task)
	brief := func(e *failure.Error) *failure.Error {
		if e == nil {
			return nil
		}
		return variables().Error(&failure.Error{Code: e.Code, Message: e.Message, Advice: e.Advice})
	}
	task.Error = brief(task.Error)
	if task.Hold != nil {
		task.Hold = new(*task.Hold)
		task.Hold.Reason = brief(task.Hold.Reason)
		task.Hold.Next = nil
	}
	task.Recent = slices.Clone(task.Recent)
	for i := range task.Recent {
		run := &task.Recent[i]
		run.Error, run.Attempts, run.Changes, run.Adopted, run.InDoubt = brief(run.Error), slices.Clone(run.Attempts), nil, nil, nil
		for j := range run.Attempts {
			run.Attempts[j].Error = brief(run.Attempts[j].Error)
		}
	}
	return task
}

func (s *Server) hideVariables(report *placement.Report) {
	status, _ := s.Controller.Task(report.Task) // one that has just been deleted has none
	variables := variableRedactor(status.Task)
	report.Silence, report.Doubt = variables().String(report.Silence), variables().String(report.Doubt)
	for _, p := range report.Placements {
		if p.Pending != nil {
			p.Pending.Reason = variables().String(p.Pending.Reason)
		}
	}
}
