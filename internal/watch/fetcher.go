package watch

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/hcat/dep"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

const (
	readTimeout = 30 * time.Second
	// maxPause keeps the first change after a restart of Consul within 5 s.
	maxPause = 2 * time.Second
)

// fetcher makes the requests of one watch. It is a dep.Dependency, which hcat
// calls from one goroutine at a time.
//
// hcat never sees Consul's index or an error. It would keep a stale index after
// most errors, and end the loop for good at others. So the fetcher keeps the
// index and gives hcat a serial number in its place, and errors are results.
type fetcher struct {
	watch  *watch
	poller *poller
	ctx    context.Context // ends with the watch
	cancel context.CancelFunc

	epoch    *epoch         // to which index belongs
	index    uint64         // to wait for a change from; 0 to read at once
	last     *source.Answer // whatever errors have come since
	failures int            // in a row
	latest   result         // that hcat was given
}

func newFetcher(w *watch) *fetcher {
	ctx, cancel := context.WithCancel(context.Background())
	return &fetcher{watch: w, poller: newPoller(w.owner, w.query), ctx: ctx, cancel: cancel}
}

func (f *fetcher) ID() string     { return f.watch.id }
func (f *fetcher) String() string { return f.watch.id }
func (f *fetcher) Stop()          { f.cancel() }

// Fetch makes one request. With nothing new it returns the latest result again,
// which hcat knows by its number and does not carry twice.
func (f *fetcher) Fetch(dep.Clients) (any, *dep.ResponseMetadata, error) {
	if now := f.watch.owner.currentEpoch(); now != f.epoch {
		f.epoch, f.index = now, 0
	}
	ctx, cancel := wait.Either(f.ctx, f.epoch.ctx)
	defer cancel()

	answer, err := f.request(ctx)
	if err == nil && (isBehind(answer, f.last) || isBehind(answer, f.watch.shown())) {
		// A server that has just started answers while it replays its log, and a correction may
		// overtake an answer on its way. Only a consistent read shows that Consul has gone back.
		answer, err = f.watch.owner.read(ctx, f.watch.query, consistent)
	}
	if f.ctx.Err() != nil {
		return nil, nil, dep.ErrStopped
	}
	if ctx.Err() == nil {
		f.record(answer, err)
	}
	return f.latest, &dep.ResponseMetadata{LastIndex: f.latest.serial}, nil
}

// isBehind reports whether an answer has older data than another, which may be nil.
func isBehind(answer, other *source.Answer) bool {
	return other != nil && answer.Index < other.Index && answer.Digest != other.Digest
}

func (f *fetcher) record(answer *source.Answer, err error) {
	if err != nil {
		f.index = 0 // a Consul that comes back may be behind the old index
		f.failures++
		f.watch.owner.errors.Add(1)
	} else {
		f.index, f.last, f.failures = answer.Index, answer, 0
	}
	r := result{epoch: f.epoch, answer: answer, err: failure.From(err, failure.ConsulUnreachable)}
	if numbered, isNew := f.watch.receive(r); isNew {
		f.latest = numbered
	}
}

// request returns the first answer at once, and a later one when it may have changed.
func (f *fetcher) request(ctx context.Context) (*source.Answer, error) {
	owner, q := f.watch.owner, f.watch.query
	if f.failures > 0 {
		wait.Sleep(ctx, backoff(f.failures))
	}
	if f.last == nil { // so there is no index by which to tell an answer from half of a log
		return owner.read(ctx, q, consistent)
	}
	if f.index == 0 {
		return owner.read(ctx, q, defaultConsistency)
	}
	if release, granted := owner.budget.connection(q); granted {
		// When a snapshot is restored, Consul ends each blocking query early, with the answer from before.
		// The next one would wait for an index above the old one, and so never show that it has dropped.
		// A query also keeps the ACL policy that it began with, so one that times out must not undo a correction.
		begun := time.Now()
		answer, err := f.block(ctx, release)
		if err != nil || answer.Index != f.index || time.Since(begun) >= consul.BlockFor && f.watch.agreesWith(answer) {
			return answer, err
		}
		return owner.read(ctx, q, defaultConsistency)
	}
	f.poller.wait(ctx, f.unchanged)
	return owner.read(ctx, q, defaultConsistency)
}

// unchanged reports whether a batched read has found the query's answer to be what the watch shows.
func (f *fetcher) unchanged(ctx context.Context) bool {
	w, latest := f.watch, f.latest.answer
	q, batchable := w.query.(source.Batchable)
	if !batchable || latest == nil || !w.owner.keyBatcher.unchanged(ctx, q, latest.Digest) {
		return false
	}
	w.owner.mu.Lock()
	defer w.owner.mu.Unlock()
	return w.published != w.received || w.shows(f.latest) // or else a correction has come between
}

func backoff(failures int) time.Duration {
	return jitter(min(50*time.Millisecond<<min(failures, 8), maxPause))
}

// jitter returns from half of d to all of it.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2) }

// block sends a blocking query. It calls release once the agent has let go of
// the connection.
func (f *fetcher) block(ctx context.Context, release func()) (*source.Answer, error) {
	owner, q := f.watch.owner, f.watch.query
	owner.mu.Lock()
	f.poller.stop()
	owner.mu.Unlock()

	deadline := time.Now().Add(consul.BlockLimit)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	options := q.Options(ctx)
	options.WaitIndex, options.WaitTime = f.index, consul.BlockFor
	answer, err := source.Ask(owner.client, q, options)
	if err == nil {
		f.watch.inheritFiltered(answer)
	}
	if ctx.Err() == nil {
		release()
	} else {
		time.AfterFunc(time.Until(deadline), release) // the agent counts a cancelled query until its wait is over
	}
	return answer, err
}

// consistency says whether the leader must check with a quorum before it answers.
type consistency bool

const (
	defaultConsistency consistency = false
	consistent         consistency = true
)

// read asks without blocking, within the budget for such requests.
func (w *Watcher) read(ctx context.Context, q source.Query, mode consistency) (*source.Answer, error) {
	release, err := w.budget.request(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	options := q.Options(ctx)
	options.RequireConsistent = mode == consistent
	return source.Ask(w.client, q, options)
}
