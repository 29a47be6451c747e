package watch

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// pollEvenIfQuiet bounds the time between reads, since a change of ACLs moves no index.
const pollEvenIfQuiet = 5 * time.Minute

// poller tells a query that got no connection of its own when to read again.
// It listens to the watches of the query's wakers, which many pollers share.
type poller struct {
	owner *Watcher
	facts source.Facts
	woken chan struct{}

	// The watches of the wakers while the query is polled, and of the fallback
	// while one of those fails. Watcher.mu guards them.
	wakers, fallback []*watch
}

func newPoller(owner *Watcher, q source.Query) *poller {
	return &poller{owner: owner, facts: q.Facts(), woken: make(chan struct{}, 1)}
}

// wait returns when the answer may have changed, or ctx has ended. It sleeps on
// through a wake-up after which unchanged is true.
func (p *poller) wait(ctx context.Context, unchanged func(context.Context) bool) {
	for due := time.Now().Add(jitter(pollEvenIfQuiet)); ; {
		limit := time.Until(due)
		if !p.listen(ctx) {
			limit = jitter(maxPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(limit):
			return
		case <-p.woken:
		}
		if !unchanged(ctx) {
			return
		}
	}
}

// listen starts the wakers if need be, and reports whether they can be relied on.
func (p *poller) listen(ctx context.Context) bool {
	p.owner.mu.Lock()
	defer p.owner.mu.Unlock()
	switch {
	case ctx.Err() != nil: // once the watch has ended, nobody would stop them
	case p.wakers == nil:
		p.wakers = p.attach(p.facts.Wakers)
	case !failing(p.wakers):
		p.detach(&p.fallback)
	case p.fallback == nil && len(p.facts.Fallback) > 0:
		p.fallback = p.attach(p.facts.Fallback)
	}
	return !failing(p.wakers) || p.fallback != nil && !failing(p.fallback)
}

func failing(watches []*watch) bool {
	return slices.ContainsFunc(watches, func(w *watch) bool { return w.err != nil })
}

func (p *poller) attach(wakers []source.Waker) (watches []*watch) {
	for _, waker := range wakers {
		watches = append(watches, p.owner.attach(waker.Query, p))
	}
	wait.Wake(p.woken) // a change may have come since the last read
	return watches
}

func (p *poller) detach(watches *[]*watch) {
	for _, waker := range *watches {
		p.owner.detach(waker, p)
	}
	*watches = nil
}

// stop lets go of the wakers. The caller holds Watcher.mu.
func (p *poller) stop() {
	p.detach(&p.wakers)
	p.detach(&p.fallback)
}

func (p *poller) changed(q source.Query, u update) {
	for _, waker := range slices.Concat(p.facts.Wakers, p.facts.Fallback) {
		if waker.Query == q && u.change.Wakes(waker) {
			wait.Wake(p.woken)
		}
	}
}
