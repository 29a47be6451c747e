package watch

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/source"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// pollEvenIfQuiet bounds the time between reads, since a change of ACLs moves no index.
const pollEvenIfQuiet = 5 * time.Minute

// poller tells a query that got no connection of its own when to read again.
// It listens to the watches of the query's wakers, which many pollers share.
type poller struct {
	owner  *Watcher
	wakers []source.Waker
	woken  chan struct{}

	watches []*watch // of the wakers, while the query is polled; Watcher.mu guards it
}

func newPoller(owner *Watcher, q source.Query) *poller {
	return &poller{owner: owner, wakers: q.Facts().Wakers, woken: make(chan struct{}, 1)}
}

// wait returns when the answer may have changed, or ctx has ended.
func (p *poller) wait(ctx context.Context) {
	limit := p.listen(ctx)
	select {
	case <-ctx.Done():
	case <-p.woken:
	case <-time.After(jitter(limit)):
	}
}

// listen starts the wakers if need be, and returns how long to rely on them.
func (p *poller) listen(ctx context.Context) time.Duration {
	p.owner.mu.Lock()
	defer p.owner.mu.Unlock()
	if p.watches == nil && ctx.Err() == nil { // once the watch has ended, nobody would stop them
		for _, waker := range p.wakers {
			p.watches = append(p.watches, p.owner.attach(waker.Query, p))
		}
		wait.Wake(p.woken) // a change may have come since the last read
	}
	for _, waker := range p.watches {
		if waker.err != nil {
			return maxPause
		}
	}
	return pollEvenIfQuiet
}

// stop lets go of the wakers. The caller holds Watcher.mu.
func (p *poller) stop() {
	for _, waker := range p.watches {
		p.owner.detach(waker, p)
	}
	p.watches = nil
}

func (p *poller) changed(q source.Query, n news) {
	for _, waker := range p.wakers {
		if waker.Query == q && n.change.Wakes(waker) {
			wait.Wake(p.woken)
		}
	}
}
