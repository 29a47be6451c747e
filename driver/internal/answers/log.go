package answers

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Apply is what a Log follows.
type Apply struct {
	Name      string
	Input     Input
	Before    statefile.State
	Resources func() map[string]tfmodule.Resource
	Origins   func() map[string]map[string]tfmodule.Origin
	// CatchUp returns once the Log has been told of every Step that Terraform has printed.
	CatchUp func()
	// Journal gets those steps. A create through the host begins there only once it is noted, and about to be sent.
	Journal func(state.JournalEntry)
}

// Log keeps the answers of one apply. It writes nothing until a change is to be
// made. It is safe for concurrent use.
type Log struct {
	ctx       context.Context // ends with the lock
	store     Store
	apply     Apply
	addresses *addresses
	input     func() []byte // packed

	mu           sync.Mutex
	numbered     int
	records      []record
	next         *group         // of records that wait for a write
	provisioning map[string]int // the numbers of the creates whose provisioners are due, by address

	// writing is held for each write. Calls that come meanwhile share the next.
	writing sync.Mutex
	begun   bool // a write has succeeded
	batches int  // that were sent to Consul
	key     *key // nil until the first write
}

// group is the records of one write.
type group struct {
	records []record
	written bool
	err     error
}

// Begin returns the log of an apply. ctx bounds its writes to Consul.
func (s Store) Begin(ctx context.Context, apply Apply) *Log {
	input := sync.OnceValue(apply.Input.pack)
	go input() // while Terraform starts, since the first change waits for it
	return &Log{ctx: ctx, store: s, apply: apply, addresses: newAddresses(apply.Before, apply.CatchUp), input: input, next: &group{}, provisioning: map[string]int{}}
}

// Step takes each step of the plan and of the apply.
func (l *Log) Step(e state.JournalEntry) {
	if !l.addresses.step(e) {
		l.apply.Journal(e)
	}
	l.mu.Lock()
	number := l.provisioning[e.Address]
	l.mu.Unlock()
	if number != 0 && e.Action == state.Create && e.Step == state.StepDone {
		l.add(record{Number: number, Call: recovery.Call{Finished: true}}) // the journal has the last few
	}
}

// AwaitTurn comes before Terraform is given a provider's plan for a create.
func (l *Log) AwaitTurn(ctx context.Context, resourceType string) {
	l.addresses.awaitTurn(ctx, resourceType)
}

// NotKeptError says why a create was not made.
type NotKeptError struct{ Cause error }

func (e *NotKeptError) Error() string { return e.Cause.Error() }

// Arrive takes a change as Terraform asks for it, and returns the function that wraps the call. A create
// that can't be noted is not made: if the host were lost, nobody would know to look for its object.
func (l *Log) Arrive(e providerhost.Exchange) providerhost.Pass {
	call, candidates := l.addresses.locate(e)
	call.Planned = object.ToJSON(e.Planned)
	l.mu.Lock()
	l.numbered++
	r := record{Number: l.numbered, Call: call}
	l.mu.Unlock()
	return func(_ context.Context, ask providerhost.Ask) (providerhost.Answer, error) {
		if e.Action == providerhost.Create {
			if err := l.write(r); err != nil {
				r.Answered = time.Now()
				l.add(r) // for the next write, in case this one did arrive
				return providerhost.Answer{}, &NotKeptError{err}
			}
			for _, address := range candidates {
				l.apply.Journal(state.JournalEntry{Address: address, Action: state.Create, Step: state.StepStarted})
			}
		}
		answer, err := ask()
		if err != nil || len(answer.Errors) > 0 && answer.State == nil && answer.Stopped {
			return answer, err // it is not known what the provider did
		}
		if e.Action == providerhost.Create || r.Address != "" { // or else the next refresh finds it
			l.keep(r, e.Schema(), answer)
		}
		return answer, nil
	}
}

func (l *Log) keep(r record, schema providerhost.Schema, answer providerhost.Answer) {
	r.Answered, r.Planned = time.Now(), nil
	r.Call = withAnswer(r.Call, answer)
	if r.Attributes != nil {
		block := statefile.ParseAddress(r.Address).Block
		r.SchemaVersion, r.Sensitive, r.Resource, r.Origins = &schema.Version, schema.Sensitive, l.apply.Resources()[block], l.apply.Origins()[block]
	}
	if r.Action == state.Create && r.Resource.Provisioned {
		l.mu.Lock()
		l.provisioning[r.Address] = r.Number
		l.mu.Unlock()
	}
	_ = l.write(r) // without it, the object is only in doubt; Terraform must see it all the same
}

func withAnswer(call recovery.Call, answer providerhost.Answer) recovery.Call {
	call.Attributes, call.Private, call.Errors = object.ToJSON(answer.State), answer.Private, answer.Errors
	return call
}

// add has records go with the next write.
func (l *Log) add(records ...record) *group {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records, l.next.records = append(l.records, records...), append(l.next.records, records...)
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
		l.begun = l.begun || g.err == nil
	}
	return g.err
}

// flush returns an error unless the records are where the next run will look. What
// Consul does not take still goes to the file, for a next run on this host.
func (l *Log) flush(records []record) (err error) {
	if l.key == nil {
		if l.key, err = newKey(l.ctx, l.store.Keys); errors.Is(err, ErrStayOnHost) {
			l.key, l.store.Shared = &key{}, nil
		} else if err != nil {
			return err
		}
	}
	b := batch{Version: formatVersion, Records: records}
	if !l.begun {
		b.Input, b.Moves = l.input(), l.addresses.allMoves()
	}
	text, _ := json.Marshal(b) // its types all encode
	text = l.key.seal(text)
	if l.store.Shared == nil {
		return l.store.append(l.apply.Name, text)
	}
	err = l.store.share(l.ctx, l.apply.Name, l.batches, text)
	l.batches++
	switch {
	case err == nil:
		return nil
	case failure.CodeOf(err) == failure.ACLDenied && !l.begun:
		l.store.Shared = nil
		return l.store.append(l.apply.Name, text)
	}
	_ = l.store.append(l.apply.Name, text) // err says more
	return err
}

// Answers returns all that the log has been given.
func (l *Log) Answers() recovery.Answers {
	moves := l.addresses.allMoves()
	l.mu.Lock()
	defer l.mu.Unlock()
	return recovery.Answers{Moves: moves, Calls: merge(l.records)}
}

// Rewrite writes the whole log once more, since some of its writes may have failed.
func (l *Log) Rewrite() error {
	l.mu.Lock()
	l.next.records = l.records
	empty := len(l.records) == 0
	l.mu.Unlock()
	if empty {
		return nil
	}
	return l.write()
}

// Discard deletes the log, once the state has all that it says.
func (l *Log) Discard(ctx context.Context) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.key == nil {
		return nil
	}
	return l.store.Delete(ctx)
}
