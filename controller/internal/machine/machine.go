// Package machine holds the rules of one task: when it runs, retries, holds and
// notifies. Events go in and effects come out. There is no context, clock, lock
// or I/O here, so that any sequence of events can be replayed.
//
// An event only records what has happened. What the task does next is decided in
// next.go. What a run leaves behind as it ends, such as a hold or the time of a
// retry, is in result.go.
//
// A run is one entry in the task's history. It has up to three attempts. What each
// of those does is for package attempt to decide.
package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// State is what a task is doing.
type State string

// The states of a task.
const (
	Standby          State = "standby"    // another member has it, or its records are still to be read
	Disabled         State = "disabled"   // it starts no run
	WaitingForConsul State = "blind"      // Consul has not answered, or fails
	Idle             State = "idle"       // it is in step
	Buffering        State = "buffering"  // it gathers changes for a run
	Running          State = "running"    // an attempt of a run is in progress
	Backoff          State = "backoff"    // it waits to try again
	Held             State = "held"       // it waits for a person, or for the cause to go
	Gated            State = "gated"      // it has work, which a freeze, a pause or a dependency keeps back
	Rechecking       State = "rechecking" // an attempt looks whether the hold still applies
	Checking         State = "checking"   // an attempt looks for drift
	Leaving          State = "leaving"    // it will start nothing more, and waits for HandOver
	Gone             State = "gone"       // it is deleted
)

// Options are what a Task is made from.
type Options struct {
	Name   string
	Member string // of the cluster; empty for a single daemon
	// Added marks a task that was made after the daemon had started.
	Added bool

	// Once has the task leave when it has succeeded or is not worth another try.
	// It then has no buffer period, schedule or drift check.
	Once bool
	// OnConflict is Once's answer to a state conflict.
	OnConflict state.Choice

	NewRunID func() string                           // IDs must sort by time
	Jitter   func(limit time.Duration) time.Duration // from 0 to just under limit
}

// Task is the machine of one task, for as long as one owner has it.
type Task struct {
	options   Options
	state     State
	deadline  time.Time
	ownership ownership

	current   *roster.Definition // the definition that runs are made from
	definedAt time.Time          // when current was set
	latest    Defined            // replaces current between two runs
	consul    consulStatus

	constraints    roster.Constraints
	desired        roster.Desired
	decidedFrom    decisionInputs
	gatedSince     time.Time // since when a gate or another task has kept an instance back
	destroyRetryAt time.Time // when a set may repeat a destroy that has failed

	memory state.Memory
	recent []state.Run
	lag    lag
	pools  pools
	// onConflict is Options.OnConflict, until it is spent. It is never stored.
	onConflict *state.Approval

	stateDoubt *stateDoubt // nil once a run is due for it

	backlog       backlog
	burst         burst
	requests      []Request // that wait for a run
	nextTick      time.Time // of the schedule
	nextDrift     time.Time
	checkAfterRun checkAfterRun
	reads         readHistory
	run           *run // nil between runs

	// These last for one Step.
	now     time.Time
	effects []Effect
}

// ownership is how far the ownership of a task has got.
type ownership int

const (
	unowned ownership = iota
	owned
	ending
	handedOver
	deleted
)

// backlog is the work that a task still has to do.
type backlog struct {
	due       dueRun
	tried     roster.Digests // by the latest run, whatever came of it
	buffer    buffer
	retries   retries
	nextRetry time.Time // or the next recheck of a hold

	repeatedChecks int // drift checks in a row that gave no verdict, and were repeated
}

// dueRun is a run that must come even if the data does not change. The zero value is none.
type dueRun struct {
	kind     state.TriggerKind
	by       string
	buffered bool // it waits out the buffer period first
}

// New returns a task in Standby. Its first event must be Defined.
func New(o Options) *Task {
	t := &Task{options: o, state: Standby}
	if o.OnConflict != "" {
		t.onConflict = &state.Approval{By: "-on-state-conflict", Code: failure.StateConflict, State: o.OnConflict}
	}
	return t
}

// Step takes one event, and returns what is to be done, in order.
func (t *Task) Step(now time.Time, e Event) []Effect {
	t.now, t.effects = now, nil
	e.happen(t)
	for t.next() == lookAgain {
		continue
	}
	t.pools.update(t.consul.seen, t.memory.Applied.Data())
	return t.effects
}

// State returns what the task is doing.
func (t *Task) State() State { return t.state }

// Deadline is when the task needs a Tick. It is zero if only another event can
// make a difference.
func (t *Task) Deadline() time.Time { return t.deadline }

func (t *Task) emit(e Effect) { t.effects = append(t.effects, e) }

func (t *Task) saveMemory() { t.emit(Save{Memory: t.memory}) }

func (t *Task) policy() *config.Policy { return &t.current.Task.Policy }

// reached reports whether a time is set and has come.
func (t *Task) reached(when time.Time) bool { return !when.IsZero() && !t.now.Before(when) }
