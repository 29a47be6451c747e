package providerhost

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// maxLinger is how long changes go on once their Terraform is dead.
	maxLinger = 10 * time.Minute
	// stopLimit is how long a provider that is told to stop has to say how far it got.
	stopLimit = 2 * time.Second
)

var errInterrupted = errors.New("the run was interrupted")

// changesInFlight has the changes that a session's providers are working on. They do not
// depend on Terraform: one that is cut short leaves an object that nobody knows of.
type changesInFlight struct {
	patience time.Duration

	calls   context.Context // of each change
	closed  context.Context // ends when no more may begin
	hurried context.Context // ends when the providers are to be told to stop

	abandon, close, hurry context.CancelFunc

	mu       sync.Mutex
	underWay int
	idle     chan struct{} // closed while none is under way
}

func newChangesInFlight(patience time.Duration) *changesInFlight {
	f := &changesInFlight{patience: patience, idle: make(chan struct{})}
	close(f.idle)
	f.calls, f.abandon = context.WithCancel(context.Background())
	f.hurried, f.hurry = context.WithCancel(f.calls)
	f.closed, f.close = context.WithCancel(f.hurried)
	return f
}

// begin admits a change, unless no more may begin.
func (f *changesInFlight) begin() (end func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed.Err() != nil {
		return nil, errInterrupted
	}
	if f.underWay == 0 {
		f.idle = make(chan struct{})
	}
	f.underWay++
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.underWay--
		if f.underWay == 0 {
			close(f.idle)
		}
	}, nil
}

// interrupt lets no more changes begin, and gives those under way their time.
func (f *changesInFlight) interrupt() {
	f.close()
	timer := time.AfterFunc(f.patience, f.hurry)
	context.AfterFunc(f.hurried, func() { timer.Stop() })
}

// await reports whether the changes under way have ended before ctx does.
func (f *changesInFlight) await(ctx context.Context) bool {
	f.mu.Lock()
	idle := f.idle
	f.mu.Unlock()
	select {
	case <-idle:
		return true
	default:
	}
	select {
	case <-idle:
		return true
	case <-ctx.Done():
		return false
	}
}

// finish waits for the changes that Terraform has left behind. When their time is
// up it calls stop, which tells the providers.
func (f *changesInFlight) finish(stop func(context.Context)) {
	defer f.abandon()
	f.close()
	lingering, cancel := context.WithTimeout(f.hurried, maxLinger)
	defer cancel()
	if f.await(lingering) {
		return
	}
	f.hurry()
	stopping, cancel := context.WithTimeout(f.calls, stopLimit)
	defer cancel()
	stop(stopping)
	f.await(stopping)
}
