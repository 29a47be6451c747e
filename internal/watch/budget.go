package watch

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/lockstep-sync/lockstep/internal/wait"
)

// An agent gives one address 200 connections. Over HTTP/1.1 each blocking query
// takes one, for up to a minute after it is cancelled. So the budget leaves room
// for a restart and a `-once` beside it, and for sessions and other programs.
// Watches beyond the budget are polled, when an index of the whole catalog moves.
const (
	maxBlocking     = 48
	maxReads        = 8
	readsPerSecond  = 1000
	pollEvenIfQuiet = 5 * time.Minute // a change of ACLs moves no index
)

type budget struct {
	blocking *semaphore.Weighted
	reads    *semaphore.Weighted
	pace     *rate.Limiter
}

func newBudget() *budget {
	return &budget{
		blocking: semaphore.NewWeighted(maxBlocking),
		reads:    semaphore.NewWeighted(maxReads),
		pace:     rate.NewLimiter(readsPerSecond, 100),
	}
}

// connection grants a blocking query, or not. Those that wake others always block.
func (b *budget) connection(q query, multiplexed bool) (release func(), granted bool) {
	if multiplexed || len(q.wakers()) == 0 {
		return func() {}, true
	}
	return func() { b.blocking.Release(1) }, b.blocking.TryAcquire(1)
}

// request waits for the turn of a request that does not block.
func (b *budget) request(ctx context.Context) (release func(), err error) {
	if err := b.reads.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := b.pace.Wait(ctx); err != nil {
		b.reads.Release(1)
		return nil, err
	}
	return func() { b.reads.Release(1) }, nil
}

// wakers lists the queries of which one moves whenever q's answer changes.
func (q query) wakers() []query {
	switch q.kind {
	case kindService:
		return []query{{kind: kindChecks, scope: q.scope}, {kind: kindCatalog, scope: q.scope}, {kind: kindNodes, scope: q.scope}}
	case kindKey, kindPrefix:
		return []query{{kind: kindAllKeys, scope: q.scope}}
	default:
		return nil
	}
}

// poll waits until the answer may have changed, and reads it.
func (w *watch) poll() (*answer, error) {
	w.owner.mu.Lock()
	if w.wakers == nil && w.ctx.Err() == nil {
		for _, q := range w.query.wakers() {
			w.wakers = append(w.wakers, w.owner.attach(q, w))
		}
		w.wake() // a change may have come since the last read
	}
	quiet := pollEvenIfQuiet
	for _, waker := range w.wakers {
		if waker.err != nil {
			quiet = maxPause
		}
	}
	w.owner.mu.Unlock()

	select {
	case <-w.ctx.Done():
	case <-w.poke:
	case <-time.After(quiet/2 + rand.N(quiet/2)):
	}
	return w.read(w.ctx, false)
}

func (w *watch) stopPolling() {
	wakers := w.wakers
	w.wakers = nil
	for _, waker := range wakers {
		w.owner.detach(waker, w)
	}
}

// changed hears from a waker. The checks' index moves with every new line of
// output, so there it matters which statuses changed.
func (w *watch) changed(waker query, before, now *answer) {
	if waker.kind != kindChecks || before == nil || now == nil {
		w.wake()
		return
	}
	if touched := now.touchedSince(before); touched[w.name] || touched[""] {
		w.wake()
	}
}

func (w *watch) wake() { wait.Wake(w.poke) }

// touchedSince returns the services whose checks differ, with "" for a node's
// own checks. It is worked out once, since every polled watch asks.
func (a *answer) touchedSince(before *answer) map[string]bool {
	if a.touched == nil {
		a.touched = map[string]bool{}
		for _, pair := range [][2]map[check]string{{a.checks, before.checks}, {before.checks, a.checks}} {
			for c, status := range pair[0] {
				if pair[1][c] != status {
					a.touched[c.service] = true
				}
			}
		}
	}
	return a.touched
}
