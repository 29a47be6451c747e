package watch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/hcat/dep"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	blockFor = time.Minute
	// blockLimit allows for the sixteenth that Consul adds, and for the network.
	blockLimit = blockFor + blockFor/16 + 5*time.Second
	readLimit  = 30 * time.Second
	// maxPause keeps the first change after a restart of Consul within 5 s.
	maxPause = 2 * time.Second
)

// watch keeps the answer to one query fresh.
//
// hcat runs its loop and spaces its requests 100 ms apart. All else is done in
// Fetch, which hands hcat neither data nor errors: hcat would hold a quick
// answer back, keep a stale index after most errors, and stop at others.
type watch struct {
	query
	owner  *Watcher
	id     string
	ctx    context.Context
	cancel context.CancelFunc
	poke   chan struct{} // asks a polled watch to read again

	// Only the loop uses these.
	index    uint64
	failures int

	// Watcher.mu guards these.
	listeners    map[listener]bool
	answer       *answer // the latest; stale while err is set
	err          *failure.Error
	failingSince time.Time
	rewinds      int                     // how often the index has gone backwards
	epoch        int                     // the Watcher's, when the index was last read afresh
	unblock      context.CancelCauseFunc // of the latest blocking query
	wakers       []*watch                // set while it is polled
}

func newWatch(owner *Watcher, q query, generation int) *watch {
	ctx, cancel := context.WithCancel(context.Background())
	return &watch{
		query: q, owner: owner, ctx: ctx, cancel: cancel,
		id:        fmt.Sprintf("%s #%d", q, generation),
		poke:      make(chan struct{}, 1),
		listeners: map[listener]bool{},
	}
}

// These make a watch both a dependency and its own notifier, to hcat.
func (w *watch) ID() string      { return w.id }
func (w *watch) Stop()           { w.cancel() }
func (w *watch) Notify(any) bool { return false }

// Fetch makes one request and publishes its result.
func (w *watch) Fetch(dep.Clients) (any, *dep.ResponseMetadata, error) {
	a, err := w.next()
	if w.ctx.Err() != nil {
		return nil, nil, dep.ErrStopped
	}
	if err != nil {
		// A Consul that comes back may be behind the old index.
		w.index, w.failures = 0, w.failures+1
		w.owner.errors.Add(1)
	} else {
		w.index, w.failures = a.index, 0
	}
	w.owner.mu.Lock()
	defer w.owner.mu.Unlock()
	w.publish(a, failure.From(err, failure.ConsulUnreachable))
	return nil, &dep.ResponseMetadata{}, nil
}

func (w *watch) next() (*answer, error) {
	if w.failures > 0 {
		pause := min(50*time.Millisecond<<min(w.failures, 8), maxPause)
		wait.Sleep(w.ctx, pause/2+rand.N(pause/2))
	}
	w.owner.mu.Lock()
	rewound := w.epoch != w.owner.epoch
	w.epoch = w.owner.epoch
	w.owner.mu.Unlock()
	if w.index == 0 || rewound {
		return w.read(w.ctx, false)
	}

	release, granted := w.owner.budget.connection(w.query, w.owner.client.Multiplexed())
	if !granted {
		return w.poll()
	}
	ctx, cancel := context.WithTimeout(w.ctx, blockLimit)
	defer cancel()
	deadline, _ := ctx.Deadline()
	ctx, unblock := context.WithCancelCause(ctx)
	defer unblock(nil)
	w.owner.mu.Lock()
	w.stopPolling()
	if w.unblock = unblock; w.epoch != w.owner.epoch {
		unblock(errRewound)
	}
	w.owner.mu.Unlock()

	options := w.options(ctx)
	options.WaitIndex, options.WaitTime = w.index, blockFor
	a, err := w.ask(w.owner.client, options)
	if ctx.Err() == nil {
		release()
		return a, err
	}
	// The agent counts a cancelled query until its wait is over.
	if time.AfterFunc(time.Until(deadline), release); errors.Is(context.Cause(ctx), errRewound) {
		return w.read(w.ctx, false)
	}
	return a, err
}

// read asks without blocking, within the budget for such requests.
func (w *watch) read(ctx context.Context, consistent bool) (*answer, error) {
	release, err := w.owner.budget.request(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	options := w.options(ctx)
	options.RequireConsistent = consistent
	return w.ask(w.owner.client, options)
}

// publish records a result and tells the listeners if it is news.
func (w *watch) publish(now *answer, err *failure.Error) {
	before, failed := w.answer, w.err
	if w.err = err; err != nil {
		if failed == nil {
			w.failingSince = time.Now()
			w.owner.log.Debug("a watch failed", "query", w.String(), "code", err.Code, "error", err.Message)
		}
		if failed == nil || failed.Code != err.Code {
			w.tell(before, nil)
		}
		return
	}

	// The index of a list of keys also drops when Consul collects tombstones.
	if before != nil && now.index < before.index && w.kind != kindPrefix {
		w.rewinds++
	}
	if w.answer = now; failed != nil {
		before = nil
	}
	if before == nil || before.digest != now.digest || before.index != now.index {
		w.tell(before, now)
	}
}

func (w *watch) tell(before, now *answer) {
	for l := range w.listeners {
		l.changed(w.query, before, now)
	}
}
