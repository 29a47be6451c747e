package controller

import (
	"cmp"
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

func (req request) name() string { return cmp.Or(string(req.kind), "rejection") }

type result struct {
	run state.Run
	err error
}

// Ticket is a request that has been accepted.
type Ticket struct {
	done <-chan result
	// Doomed marks a destroy that came while the task was on its way to another
	// member, or the daemon was stopping. Wait says which, once the run in progress ends.
	Doomed bool
}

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
	case r.closed:
		return Ticket{}, r.errGone()
	case len(r.requests) >= maxRequests:
		return Ticket{}, refuse("%d requests are already waiting for task %q", maxRequests, name)
	}
	r.requests = append(r.requests, req)
	r.log.Debug("a request is waiting", "kind", req.name(), "by", req.by)
	wait.Wake(r.nudge)
	r.wakeLocked()
	select {
	case <-r.leaving:
		return Ticket{done: req.done, Doomed: isDestroy(req)}, nil
	default:
		return Ticket{done: req.done}, nil
	}
}
