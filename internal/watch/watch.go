package watch

import (
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// watch holds the latest answer to one query, and tells its listeners of
// changes. It is an hcat.Notifier. Watcher.mu guards all that changes in it.
type watch struct {
	owner   *Watcher
	query   source.Query
	id      string
	fetcher *fetcher

	listeners    map[listener]bool
	answer       *source.Answer // nil while unknown; out of date while err is set
	err          *failure.Error
	failingSince time.Time
	rewinds      int // how often the index has gone backwards

	// The serial numbers of the newest result, and of the one that answer and
	// err show. They differ while hcat has a result on its way.
	received, published uint64
}

// result is what came of one request: an answer or an error.
type result struct {
	serial uint64 // first, so that hcat's comparison of two results ends here
	epoch  *epoch // in which the request was sent
	answer *source.Answer
	err    *failure.Error
}

// listener is told, with Watcher.mu held, that a watch has changed. It must not block.
type listener interface {
	changed(source.Query, update)
}

// update says how a watch has changed.
type update struct {
	answered  bool // it has an answer now, and no error
	onlyIndex bool // the data is as it was
	change    source.Change
}

// newWatch takes a number that no other watch has had. With the ID of one that
// has ended, a watch could be given that one's last result.
func newWatch(owner *Watcher, q source.Query, number int) *watch {
	w := &watch{owner: owner, query: q, id: fmt.Sprintf("%d %s", number, q), listeners: map[listener]bool{}}
	w.fetcher = newFetcher(w)
	return w
}

func (w *watch) ID() string { return w.id }

// Notify takes a result from hcat. It returns false, for there is no template
// that hcat should have rendered.
func (w *watch) Notify(carried any) bool {
	w.owner.mu.Lock()
	defer w.owner.mu.Unlock()
	w.publish(carried.(result))
	return false
}

// receive numbers a result that the fetcher is about to give to hcat. It
// reports false for one that would change nothing.
//
// hcat holds a result back until its request is 100 ms old. A blocking query
// is older than that, unless changes come thick and fast. A first read is not,
// and a task would wait twice: for a listing, and then for its services. So a
// watch that has no answer publishes the result here, and ignores hcat's copy.
func (w *watch) receive(r result) (numbered result, isNew bool) {
	w.owner.mu.Lock()
	defer w.owner.mu.Unlock()
	if w.published == w.received && w.shows(r) {
		return result{}, false
	}
	r = w.number(r)
	if w.answer == nil {
		w.publish(r)
	}
	return r, true
}

func (w *watch) number(r result) result {
	w.received++
	r.serial = w.received
	return r
}

// shows reports whether r is the very answer that the watch has.
func (w *watch) shows(r result) bool {
	return w.err == nil && w.answer != nil && r.answer != nil && sameData(w.answer, r.answer) && w.answer.Index == r.answer.Index
}

// shown returns the watch's answer, or nil.
func (w *watch) shown() *source.Answer {
	w.owner.mu.Lock()
	defer w.owner.mu.Unlock()
	return w.answer
}

// agreesWith reports whether the watch shows the data of an answer.
func (w *watch) agreesWith(answer *source.Answer) bool {
	shown := w.shown()
	return shown != nil && shown.Digest == answer.Digest
}

func sameData(a, b *source.Answer) bool { return a.Digest == b.Digest && a.Filtered == b.Filtered }

// correct publishes the answer to a consistent read, which has shown that an
// earlier one is out of date. If the watch has moved on by itself, it takes only Filtered.
func (w *watch) correct(outdated, fresh *source.Answer) {
	stillShown := w.answer == outdated ||
		w.answer != nil && sameData(w.answer, outdated) && w.answer.Index <= fresh.Index
	switch {
	case stillShown:
		w.publish(w.number(result{epoch: w.owner.epoch, answer: fresh}))
	case w.answer != nil:
		w.answer = new(*w.answer)
		w.answer.Filtered = fresh.Filtered
	}
}

// inheritFiltered copies Filtered to the answer of a blocking query from the answer before it.
// Where streaming serves such a query, Consul never sets it.
func (w *watch) inheritFiltered(blocked *source.Answer) {
	w.owner.mu.Lock()
	defer w.owner.mu.Unlock()
	blocked.Filtered = blocked.Filtered || w.answer != nil && w.answer.Filtered
}

// superseded reports whether r went out of date while hcat carried it.
func (w *watch) superseded(r result) bool {
	switch {
	case r.epoch != w.owner.epoch, r.serial == w.published:
		return true
	case r.serial < w.published: // a correction has overtaken it
		return r.answer == nil || r.answer.Index <= w.answer.Index
	default:
		return false
	}
}

// publish makes a result what tasks read.
func (w *watch) publish(r result) {
	if w.superseded(r) {
		return
	}
	w.published = r.serial
	if r.err != nil {
		w.setError(r.err)
	} else {
		w.setAnswer(r.answer)
	}
}

func (w *watch) setError(err *failure.Error) {
	before := w.err
	w.err = err
	if before == nil {
		w.failingSince = time.Now()
		w.owner.log.Debug("a watch failed", "query", w.query.String(), "code", err.Code, "error", err.Message)
	}
	if before == nil || before.Code != err.Code {
		w.announce(update{})
	}
}

func (w *watch) setAnswer(now *source.Answer) {
	before, wasFailing := w.answer, w.err != nil
	w.answer, w.err = now, nil
	// A streaming view's index can trail the leader's, so with the same data it means nothing.
	if isBehind(now, before) && w.query.Facts().IndexWitness == nil {
		w.rewinds++
	}
	switch {
	case before == nil || wasFailing:
		w.announce(update{answered: true})
	case before.Digest != now.Digest || before.Index != now.Index:
		w.announce(update{answered: true, onlyIndex: before.Digest == now.Digest, change: source.Compare(before, now)})
	}
}

// forget makes the answer unknown, until the fetcher has read it again.
func (w *watch) forget() {
	w.answer = nil
	w.announce(update{})
}

func (w *watch) announce(u update) {
	for l := range w.listeners {
		l.changed(w.query, u)
	}
}
