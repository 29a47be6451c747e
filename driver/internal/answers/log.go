package answers

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Log keeps the answers of one apply. It writes nothing until a change is to be
// made. It is safe for concurrent use.
type Log struct {
	ctx   context.Context // ends with the lock
	store Store
	name  string
	input Input

	mu         sync.Mutex
	numbered   int
	next       *group     // of records that wait for a write
	unanswered int        // creates
	made       []identity // by the creates that were answered

	// writing is held for each write. Calls that come meanwhile share the next.
	writing sync.Mutex
	begun   bool // the input has been written
	batches int  // in Consul
	key     *key // nil unless they are encrypted
}

// group is the records of one write.
type group struct {
	records []record
	written bool
	err     error
}

// Begin returns the log of an apply. ctx bounds its writes to Consul.
func (s Store) Begin(ctx context.Context, name string, in Input) *Log {
	return &Log{ctx: ctx, store: s, name: name, input: in, next: &group{}}
}

// Pass keeps what a replay needs of one call. A create that can't be noted is
// not made: if the host were lost, nobody would know to look for its object.
func (l *Log) Pass(e providerhost.Exchange, ask func() (providerhost.Answer, error)) (providerhost.Answer, error) {
	if e.Action == providerhost.Read {
		return l.passRead(e, ask)
	}
	r := l.newRecord(e)
	if e.Action == providerhost.Create {
		if err := l.write(r); err != nil {
			r.Answered = time.Now()
			l.add(r) // for the next write, in case this one did arrive
			return providerhost.Answer{}, &NotKeptError{err}
		}
		l.noteCreate(+1, nil)
	}

	answer, err := ask()
	changedNothing := answer.Failed && answer.State == nil
	if err != nil || changedNothing && answer.Stopped {
		return answer, err // it is not known what the provider did
	}
	r.Answered = time.Now()
	if !changedNothing {
		r.Message = answer.Message
	}
	_ = l.write(r) // without it, the object is only in doubt; Terraform must see it all the same
	switch {
	case e.Action == providerhost.Create && changedNothing:
		l.noteCreate(-1, nil)
	case e.Action == providerhost.Create:
		l.noteCreate(-1, &identity{e.Type, object.FromMessagePack(answer.State).ID})
	}
	return answer, nil
}

// NotKeptError says why a create was not made.
type NotKeptError struct{ Cause error }

func (e *NotKeptError) Error() string { return e.Cause.Error() }

// passRead keeps a read that found drift, since the changes follow from that.
func (l *Log) passRead(e providerhost.Exchange, ask func() (providerhost.Answer, error)) (providerhost.Answer, error) {
	answer, err := ask()
	if err != nil || answer.Failed {
		return answer, err
	}
	if answer.State == nil || !slices.Equal(object.FromMessagePack(answer.State).Facts, object.FromMessagePack(e.Prior).Facts) {
		r := l.newRecord(e)
		r.Answered, r.Message = time.Now(), answer.Message
		l.add(r)
	}
	return answer, nil
}

func (l *Log) newRecord(e providerhost.Exchange) record {
	r := record{Action: e.Action, Type: e.Type, Key: keyOf(e)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.numbered++
	r.Number = l.numbered
	return r
}

func (l *Log) noteCreate(unanswered int, made *identity) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unanswered += unanswered
	if made != nil {
		l.made = append(l.made, *made)
	}
}

// add has records go with the next write.
func (l *Log) add(records ...record) *group {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.records = append(l.next.records, records...)
	return l.next
}

func (l *Log) write(records ...record) error {
	g := l.add(records...)
	l.writing.Lock()
	defer l.writing.Unlock()
	if !g.written {
		l.mu.Lock()
		l.next = &group{}
		l.mu.Unlock()
		g.written, g.err = true, l.flush(g.records)
	}
	return g.err
}

func (l *Log) flush(records []record) (err error) {
	if c := l.store.Cipher; !l.begun && l.key == nil && c != nil && c.InUse() {
		if l.key, err = newKey(l.ctx, c); err != nil {
			return err
		}
	}
	room := maxBatch
	if l.key != nil {
		room = maxBatch * 2 / 3 // for another round of Base64, and the key
	}
	if !l.begun {
		var parts []record
		for part := range slices.Chunk(l.input.pack(), inputPart) {
			parts = append(parts, record{Number: -1 - len(parts), Input: part})
		}
		records = append(parts, records...)
	}
	for len(records) > 0 {
		n, size := 1, records[0].size()
		for ; n < len(records) && size+records[n].size() <= room; n++ {
			size += records[n].size()
		}
		if failed := l.put(encode(records[:n])); failed != nil {
			err = failed
		}
		records = records[n:]
	}
	l.begun = l.begun || err == nil
	return err
}

// put returns an error unless the batch is where the next run will look. What
// Consul does not take still goes to the file, for a next run on this host.
func (l *Log) put(text []byte) error {
	if l.key != nil {
		text = l.key.seal(text)
	}
	if l.store.Shared == nil || len(text) > maxBatch { // which can only be one answer
		return l.store.append(l.name, text)
	}
	err := l.store.share(l.ctx, l.name, l.batches, text)
	switch {
	case err == nil:
		l.batches++
		return nil
	case failure.CodeOf(err) == failure.ACLDenied && l.batches == 0:
		l.store.Shared = nil
		return l.store.append(l.name, text)
	}
	_ = l.store.append(l.name, text) // err says more
	return err
}

// Seal writes what is left, so that the next run finds a log even if no change was made.
func (l *Log) Seal() error { return l.write() }

// Discard deletes the log, once the state has all that it says.
func (l *Log) Discard(ctx context.Context) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if !l.begun {
		return nil
	}
	return l.store.Delete(ctx)
}

// InDoubt reports whether a create was sent and never answered.
func (l *Log) InDoubt() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unanswered > 0
}

// Unsaved reports whether a state lacks an object that was created.
func (l *Log) Unsaved(saved statefile.State) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.made) == 0 {
		return false
	}
	present := index(saved)
	return slices.ContainsFunc(l.made, func(made identity) bool { return len(present[made]) == 0 })
}

func index(s statefile.State) map[identity][]object.Object {
	objects := map[identity][]object.Object{}
	for _, stored := range s.Objects {
		o := object.FromAttributes(object.Attributes(stored.Attributes))
		key := identity{stored.Type(), o.ID}
		objects[key] = append(objects[key], o)
	}
	return objects
}
