package controller

import (
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// maxRequests bounds what may wait for one task.
const maxRequests = 100

// request is something that an operator wants of a task's goroutine.
type request struct {
	kind     state.TriggerKind // "" for a rejection, which causes no run
	by       string
	approval *state.Approval
	plan     string // that a rejection is about, or that a destroy must match
	done     chan result
}

type result struct {
	run state.Run
	err error
}

// Ticket is a request that has been accepted.
type Ticket struct{ done <-chan result }

// Wait returns the run that the request caused, whatever its result. Giving up
// does not withdraw the request.
func (t Ticket) Wait(ctx context.Context) (state.Run, error) {
	select {
	case r := <-t.done:
		return r.run, r.err
	case <-ctx.Done():
		return state.Run{}, context.Cause(ctx)
	}
}

// Decision is an operator's answer to a hold.
type Decision struct {
	By    string
	Plan  string       // if set, it must be the held plan's ID
	State state.Choice // for a state_conflict
}

// RunNow runs a task with no buffer period, even if nothing has changed.
func (c *Controller) RunNow(name, by string) (Ticket, error) {
	return c.ask(name, func(Status) (request, error) { return request{kind: state.TriggerManual, by: by}, nil })
}

// Destroy destroys a task's infrastructure, and then deletes the task, its
// state and its folder. If plan is set, it does so only if that is still the plan.
func (c *Controller) Destroy(name, by, plan string) (Ticket, error) {
	return c.ask(name, func(Status) (request, error) { return request{kind: state.TriggerDestroy, by: by, plan: plan}, nil })
}

// Approve lets a held task go ahead with just what it is held for.
func (c *Controller) Approve(name string, d Decision) (Ticket, error) {
	return c.ask(name, func(s Status) (request, error) {
		if err := d.fits(s); err != nil {
			return request{}, err
		}
		approval := &state.Approval{By: d.By, Code: s.Hold.Reason.Code, Input: s.Hold.Input, State: d.State}
		if s.Hold.Plan != nil {
			approval.Plan = s.Hold.Plan.ID
		}
		if (approval.Code == failure.StateConflict) != slices.Contains([]state.Choice{state.Restore, state.Fresh}, d.State) {
			return request{}, refuse("task %q is held for %s; a state_conflict, and nothing else, is approved with the state restore or fresh", name, approval.Code)
		}
		return request{kind: state.TriggerApproval, by: d.By, approval: approval}, nil
	})
}

// Reject records that a held plan is not to be applied. The task stays held
// until newer data gives another plan.
func (c *Controller) Reject(name string, d Decision) (Ticket, error) {
	return c.ask(name, func(s Status) (request, error) {
		if err := d.fits(s); err != nil {
			return request{}, err
		}
		if s.Hold.Plan == nil {
			return request{}, refuse("task %q is held for %s, and has no plan to reject", name, s.Hold.Reason.Code)
		}
		return request{by: d.By, plan: s.Hold.Plan.ID}, nil
	})
}

func (d Decision) fits(s Status) error {
	switch {
	case s.Hold == nil:
		return refuse("task %q is not held", s.Task.Name)
	case d.Plan != "" && (s.Hold.Plan == nil || s.Hold.Plan.ID != d.Plan):
		return refuse("%s is not the plan that task %q is held for; look at it again", d.Plan, s.Task.Name)
	}
	return nil
}

func (c *Controller) ask(name string, build func(Status) (request, error)) (Ticket, error) {
	r, d, err := c.defined(name)
	if err != nil {
		return Ticket{}, err
	}
	status := r.snapshotStatus()
	if status.Remote {
		return Ticket{}, ErrMoved
	}
	req, err := build(status)
	if err != nil {
		return Ticket{}, err
	}
	if !d.task.Enabled && req.kind != state.TriggerDestroy {
		return Ticket{}, refuse("task %q is disabled", name)
	}
	req.done = make(chan result, 1)

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.status.Remote:
		return Ticket{}, ErrMoved
	case r.stopped:
		return Ticket{}, errStopped
	case len(r.requests) >= maxRequests:
		return Ticket{}, refuse("%d requests are already waiting for task %q", maxRequests, name)
	}
	r.requests = append(r.requests, req)
	wait.Wake(r.nudge)
	r.wakeLocked()
	return Ticket{req.done}, nil
}

// takeRequests removes and returns the requests that the next run will answer:
// a destroy by itself, or else all of them.
func (r *runner) takeRequests() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.nudge:
	default:
	}
	taken := r.requests
	if i := slices.IndexFunc(taken, isDestroy); i >= 0 {
		destroy := taken[i]
		r.requests = slices.Delete(taken, i, i+1)
		return []request{destroy}
	}
	r.requests = nil
	return taken
}

// requeue leaves requests for the next look.
func (r *runner) requeue(requests []request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(requests, r.requests...)
	r.wakeLocked()
}

func isDestroy(req request) bool { return req.kind == state.TriggerDestroy }

func (r *runner) wantsDestroy() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.requests, isDestroy)
}

func (r *runner) failRequests(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	answer(r.requests, state.Run{}, err)
	r.requests = nil
}

func answer(requests []request, run state.Run, err error) {
	for _, req := range requests {
		req.done <- result{run, err}
	}
}

// settleRejections answers the requests that need no run, and returns the rest.
func (l *loop) settleRejections(ctx context.Context, requests []request) []request {
	return slices.DeleteFunc(requests, func(req request) bool {
		if req.kind != "" {
			return false
		}
		if l.memory.Hold == nil || planID(l.memory.Hold.Plan) != req.plan {
			req.done <- result{err: refuse("task %q is no longer held for plan %s", l.name, req.plan)}
			return true
		}
		hold := *l.memory.Hold
		hold.RejectedBy = req.by
		l.memory.Hold, l.memory.Approval = &hold, nil
		l.saveMemory(ctx)
		l.showRest()
		l.log.Info("the held plan was rejected", "plan", req.plan, "by", req.by)
		req.done <- result{}
		return true
	})
}
