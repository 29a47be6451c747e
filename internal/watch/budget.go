package watch

import (
	"context"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// An agent gives one address 200 connections. Each blocking query takes one, also
// behind a balancer that speaks HTTP/2, until its wait is over. So the budget leaves room
// for a restart and a `-once` beside it, and for sessions and other programs.
// Watches beyond the budget are polled, when an index of the whole catalog moves.
const (
	maxBlocking    = 48
	maxReads       = 8
	readsPerSecond = 1000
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

// connection grants a blocking query, or not. One that has no wakers can't be
// polled, so it always blocks.
func (b *budget) connection(q source.Query) (release func(), granted bool) {
	if len(q.Facts().Wakers) == 0 {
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
