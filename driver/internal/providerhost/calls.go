package providerhost

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// Effect is what a call may do to a device.
type Effect int

// Planning a change has no effect, although a few providers read while they plan.
// Nor has the upkeep of an ephemeral resource that is open.
const (
	NoEffect Effect = iota
	Reads           // configuring counts, since it often logs in
	Changes
)

// Call is one call from Terraform to a provider.
//
// It has no alias, because the wire has none: a provider is never told which
// block configured it. But a task's root module has one block for each provider,
// so the task's list of providers gives the alias. The calls of a provider block
// in the task's own module can't be told from those, and count against the same limit.
type Call struct {
	Provider string // its address, such as registry.terraform.io/hashicorp/aws
	Method   string // as protocol 6 names it, whichever is spoken
	Effect   Effect
}

// Limit makes a call that reads or changes a device wait for its turn. It must
// return when ctx ends. With an error the call is refused, and the provider
// never sees it; otherwise release is called when the call is over.
type Limit func(ctx context.Context, call Call) (release func(), err error)

// CallTotal sums up a session's calls of one method of one provider.
type CallTotal struct {
	Call   Call
	Count  int
	Time   time.Duration
	Waited time.Duration // for the Limit; no part of Time
}

// tally counts and times a session's calls.
type tally struct {
	observe func(Call, time.Duration)

	mu        sync.Mutex
	totals    map[Call]CallTotal
	inFlight  int
	busySince time.Time
	busy      time.Duration
}

// begin notes that a call has begun, and returns the function that ends it.
func (t *tally) begin(call Call, waited time.Duration) (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	begun := time.Now()
	if t.inFlight == 0 {
		t.busySince = begun
	}
	t.inFlight++
	return func() {
		took := time.Since(begun)
		t.end(call, took, waited)
		if t.observe != nil {
			t.observe(call, took)
		}
	}
}

func (t *tally) end(call Call, took, waited time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight--
	if t.inFlight == 0 {
		t.busy += time.Since(t.busySince)
	}
	total := t.totals[call]
	t.totals[call] = CallTotal{Call: call, Count: total.Count + 1, Time: total.Time + took, Waited: total.Waited + waited}
}

func (t *tally) sum() (totals []CallTotal, busy time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.totals), func(a, b CallTotal) int {
		return cmp.Or(cmp.Compare(a.Call.Provider, b.Call.Provider), cmp.Compare(a.Call.Method, b.Call.Method))
	}), t.busy
}
