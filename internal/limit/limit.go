// Package limit enforces provider_limit: how many runs and calls a device gets
// at once, and how many calls in a second.
//
// Each of the three is a queue, of which only the first few may go ahead. A
// rate is a queue for one, whose place is kept for the time between two calls,
// so no two hosts need agree on the time. A queue is kept in this process. In a
// cluster, whoever gets through that one then joins another in Consul.
package limit

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
)

// ErrBusy is returned in place of a wait, to a caller that has set WaitOptions.Yield.
var ErrBusy = errors.New("the provider's limit is reached")

// Limits are the limits that one task is under. Every caller takes them in this
// order, so that no two can deadlock.
type Limits []config.ProviderLimit

// Of returns the limits of a task's providers.
func Of(providers ...config.Provider) Limits {
	var limits Limits
	for _, p := range providers {
		limits = append(limits, p.Limits...)
	}
	slices.SortFunc(limits, func(a, b config.ProviderLimit) int { return strings.Compare(a.Provider, b.Provider) })
	return limits
}

// Unhosted returns the limits for a run whose calls can't be counted. It keeps
// one call's place from start to end, so no more such runs fit than calls.
func (limits Limits) Unhosted() Limits {
	lowered := slices.Clone(limits)
	for i, limit := range lowered {
		if limit.Calls > 0 {
			lowered[i].Tasks = min(limit.Tasks, limit.Calls)
		}
	}
	return lowered
}

// Limiter has the queues of all limits. It is safe for concurrent use.
type Limiter struct {
	local  queues
	shared *sharedQueues // nil for a single daemon
}

// New returns a Limiter for this process alone.
func New() *Limiter { return &Limiter{} }

// Close ends what a Limiter has in Consul. Every place must have been released.
func (l *Limiter) Close() {
	if l.shared != nil {
		l.shared.close()
	}
}

// WaitOptions say how somebody wants to wait for a place.
type WaitOptions struct {
	// Waiting, if set, is told of each limit that can't be passed at once.
	Waiting func(provider string)
	// Yield, if set, only borrows the place. A borrower gets ErrBusy in place of
	// a wait, and Yield is called once a run of this process waits behind it.
	Yield func()
}

// ticket asks for one of the first size places of a queue.
type ticket struct {
	queue   string
	size    int
	waiting func()
	yield   func()
}

func queueName(limit config.ProviderLimit, kind string) string {
	return url.PathEscape(limit.Provider) + "/" + kind
}

// Run waits until a run may use its providers.
func (l *Limiter) Run(ctx context.Context, limits Limits, options WaitOptions) (release func(), err error) {
	var tickets []ticket
	for _, limit := range limits {
		t := ticket{queue: queueName(limit, "tasks"), size: limit.Tasks, yield: options.Yield}
		if options.Waiting != nil {
			t.waiting = func() { options.Waiting(limit.Provider) }
		}
		tickets = append(tickets, t)
	}
	return l.takeAll(ctx, tickets)
}

// Overbook counts a run that is going on already, in this process alone, whether or
// not there is room for it. yield is as in WaitOptions.
func (l *Limiter) Overbook(limits Limits, yield func()) (release func()) {
	var taken []func()
	for _, limit := range limits {
		taken = append(taken, l.local.overbook(ticket{queue: queueName(limit, "tasks"), size: limit.Tasks, yield: yield}))
	}
	return all(taken)
}

// Call waits until a call may begin. release is for when it has ended.
func (l *Limiter) Call(ctx context.Context, limits Limits) (release func(), err error) {
	if release, err = l.ReserveCall(ctx, limits); err != nil {
		return nil, err
	}
	// The rate comes last, so that nothing delays a call once its turn has come.
	if err := l.Pace(ctx, limits); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Pace waits until the rates allow a call, for a caller that has used ReserveCall.
func (l *Limiter) Pace(ctx context.Context, limits Limits) error {
	for _, limit := range limits {
		if limit.PerSecond == 0 {
			continue
		}
		endTurn, err := l.take(ctx, ticket{queue: queueName(limit, "rate"), size: 1})
		if err != nil {
			return err
		}
		// Each turn is timed from the call, which comes when all have been had.
		defer time.AfterFunc(time.Duration(float64(time.Second)/limit.PerSecond), endTurn)
	}
	return nil
}

// ReserveCall waits for the right to make calls one after another, at any rate.
func (l *Limiter) ReserveCall(ctx context.Context, limits Limits) (release func(), err error) {
	var tickets []ticket
	for _, limit := range limits {
		tickets = append(tickets, ticket{queue: queueName(limit, "calls"), size: limit.Calls})
	}
	return l.takeAll(ctx, tickets)
}

// takeAll takes every place or none. A ticket with no size is for no limit.
func (l *Limiter) takeAll(ctx context.Context, tickets []ticket) (release func(), err error) {
	var taken []func()
	for _, t := range tickets {
		if t.size == 0 {
			continue
		}
		leave, err := l.take(ctx, t)
		if err != nil {
			all(taken)()
			return nil, err
		}
		taken = append(taken, leave)
	}
	return all(taken), nil
}

func (l *Limiter) take(ctx context.Context, t ticket) (leave func(), err error) {
	leaveLocal, err := l.local.join(ctx, t)
	if err != nil || l.shared == nil {
		return leaveLocal, err
	}
	return l.shared.join(ctx, t, leaveLocal)
}

// all calls each function, the first time that it is called.
func all(functions []func()) func() {
	return sync.OnceFunc(func() {
		for _, f := range functions {
			f()
		}
	})
}
