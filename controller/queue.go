package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/state"
)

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

// failRequests turns away all that is waiting. It is logged, since a caller who
// did not wait has been told that the request was accepted.
func (r *runner) failRequests(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, req := range r.requests {
		r.log.Warn("a request was dropped", "kind", req.name(), "by", req.by, "error", err)
	}
	answer(r.requests, state.Run{}, err)
	r.requests = nil
}

// closeQueue refuses further requests, and returns those that were waiting.
func (r *runner) closeQueue() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := r.requests
	r.requests, r.closed = nil, true
	return waiting
}

// errGone is the answer to a request for a task that is not run here.
func (r *runner) errGone() error {
	if r.c.o.Cluster != nil {
		return ErrMoved
	}
	return errStopped
}

func answer(requests []request, run state.Run, err error) {
	for _, req := range requests {
		req.done <- result{run, err}
	}
}

// settleRejections answers the requests that need no run, and returns the rest.
// A rejection withdraws the approvals of its plan that came before it.
func (l *loop) settleRejections(ctx context.Context, requests []request) (rest []request) {
	for _, req := range requests {
		if req.kind != "" {
			rest = append(rest, req)
			continue
		}
		err := l.reject(ctx, req)
		rest = slices.DeleteFunc(rest, func(earlier request) bool {
			withdrawn := earlier.approval != nil && earlier.approval.Plan == req.plan
			if withdrawn {
				earlier.done <- result{err: refuse("plan %s was rejected by %s before it was applied", req.plan, req.by)}
			}
			return withdrawn
		})
		req.done <- result{err: err}
	}
	return rest
}

func (l *loop) reject(ctx context.Context, req request) error {
	if l.memory.Hold == nil || planID(l.memory.Hold.Plan) != req.plan {
		return refuse("task %q is no longer held for plan %s", l.name, req.plan)
	}
	hold := *l.memory.Hold
	hold.RejectedBy = req.by
	l.memory.Hold, l.memory.Approval = &hold, nil
	err := l.store.SaveMemory(ctx, l.name, l.memory)
	l.showRest()
	l.log.Info("the held plan was rejected", "plan", req.plan, "by", req.by)
	if err != nil {
		return fmt.Errorf("the rejection could not be saved: %w", err)
	}
	return nil
}
