package controller

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
)

// world stands in for Consul, Terraform and the device, and writes down what is
// asked of them. Terraform and an after_apply command take a second each.
type world struct {
	trace   *trace
	limiter limit.Limiter

	mu        sync.Mutex
	instances []string
	input     string       // a module input, which triggers nothing
	outage    failure.Code // of every read
	wipes     uint64       // how often Consul has lost its data
	hides     bool         // ACLs cut the answer down
	newer     []string     // what the next check of an answer finds in Consul instead
	wakers    map[*fakeSubscription]func()

	leftByLastHost map[string]state.Memory // by task

	devices        map[string][]string // by task
	lockFreed      chan struct{}       // set while a person has the lock of a state
	lockOf         string              // the task whose state that is
	locked         bool                // by an attempt
	hold           failure.Code        // state_conflict, resource_tainted or create_in_doubt, until it is approved
	deadRun        bool
	hangs          bool   // web's applies that begin now never end by themselves
	sticksIn       string // the step at which web next stops, and hears nothing until unstuck is closed
	unstuck        chan struct{}
	refused        []string // the instances with which no plan can be made
	rejected       []string // those with which the device takes no list
	inUse          []string // those whose objects another task has
	byAddress      bool     // no plan can be made with two instances at one address
	objects        int      // that the state is said to have
	ignoresStatus  bool
	movesInPlace   bool     // a new address is an update, and no replacement
	refusesTaken   bool     // the device gives no instance an address that another has
	refusedMembers []string // the instances whose own resources the device refuses, for no known reason
	unanswered     string   // the instance that the next apply makes, and never hears of
	planFaults     []failure.Code
	faults         []failure.Code // of the next applies
	outputs        string         // that web's next apply gives; once it is set, its dependents take them
	stateOutputs   string         // that web's state has
	hookFaults     int
	secret         fakeSecret
	panics         string // the part that does, once
}

func (w *world) ports() ports {
	return ports{
		dependencies: w.dependencies,
		terraform:    w, watches: w, afterApply: w.afterApply, notify: w.notify,
		resolve: w.resolve,
		jitter:  func(time.Duration) time.Duration { return 0 },
	}
}

func (w *world) dependencies(config.Task) OutputsReader {
	return func(context.Context) (outputs workspace.Outputs, _ error) {
		w.change(func() { outputs = workspace.Outputs{"web": {"name": {Value: []byte(w.stateOutputs)}}} })
		return outputs, nil
	}
}

func (w *world) panicIf(part string) {
	if w.panics == part {
		w.panics = ""
		panic("the " + part + " has a bug")
	}
}

func (w *world) notify(e notify.Event) {
	w.change(func() { w.panicIf("notifier") })
	w.trace.addOf(e.Task, notified, "notify %s %s", e.Kind, e.Code)
}

func (w *world) change(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// changeConsul also wakes the tasks.
func (w *world) changeConsul(change func()) {
	w.change(func() {
		change()
		for _, wake := range w.wakers {
			wake()
		}
	})
}

type fakeSubscription struct {
	*world
	scheduled bool // so that instances trigger nothing
}

func (w *world) Subscribe(task config.Task, wake func()) subscription {
	s := &fakeSubscription{w, task.Condition.Schedule != nil}
	w.change(func() { w.wakers[s] = wake })
	return s
}

func (w *world) AwaitConsistentRead(context.Context, time.Duration) {
	w.trace.add(called, "await Consul")
}

func (*world) RecentlyHealthy() bool { return false }

func (s *fakeSubscription) Trust() {}
func (s *fakeSubscription) Close() { s.change(func() { delete(s.wakers, s) }) }

func (s *fakeSubscription) Read() (reading, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outage != "" {
		return nil, failure.New(s.outage, "no answer")
	}
	return fakeReading{s.world, s.instances, s.input, s.scheduled, s.wipes}, nil
}

type fakeReading struct {
	from      *world
	instances []string
	input     string
	scheduled bool
	wipes     uint64
}

func (r fakeReading) Digests() roster.Digests {
	digests := roster.Digests{All: fmt.Sprint(r.instances, r.input), Trigger: fmt.Sprint(r.instances)}
	if r.scheduled {
		digests.Trigger = "none"
	}
	return digests
}

func (r fakeReading) Snapshot() (snapshot.Snapshot, error) {
	s := snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	for _, word := range r.instances {
		id, address, _ := strings.Cut(word, "@") // with none, its address is its ID
		s.Services[id] = snapshot.Instance{ID: id, Name: "web", Address: cmp.Or(address, id)}
	}
	return s, nil
}

func (r fakeReading) Summary() snapshot.Summary {
	return snapshot.Summary{Digest: r.Digests().All, Sources: map[string]snapshot.Source{"web": {Count: len(r.instances)}}, Indexes: snapshot.Indexes{1000 - r.wipes}}
}

func (r fakeReading) Instances() (int, bool) { return len(r.instances), true }
func (r fakeReading) DigestsWithoutInstances() (all, trigger string, instancesTrigger bool) {
	return "+" + r.input, "", !r.scheduled
}

func (r fakeReading) InstanceKeys() map[string]bool {
	keys := map[string]bool{}
	for _, word := range r.instances {
		id, _, _ := strings.Cut(word, "@")
		keys[id] = true
	}
	return keys
}

func (r fakeReading) Omission() *failure.Error                 { return nil }
func (r fakeReading) Refresh(context.Context, ...string) error { return nil }

func (r fakeReading) Verify(_ context.Context, applied *snapshot.Summary) error {
	r.from.mu.Lock()
	defer r.from.mu.Unlock()
	if r.from.newer != nil {
		r.from.instances, r.from.newer = r.from.newer, nil
		return watch.ErrStale
	}
	if r.from.hides && len(r.instances) < applied.Sources["web"].Count {
		return failure.New(failure.InputsUntrusted, "ACLs may be hiding some")
	}
	if r.Summary().Indexes.Behind(applied.Indexes) {
		applied.Rewind = &snapshot.Rewind{}
	}
	return nil
}

// stickIn may stop at a step. Once it is freed, it prints a line and takes another half minute.
func (w *world) stickIn(step string, task config.Task, output io.Writer) {
	var unstuck chan struct{}
	w.change(func() {
		if w.sticksIn == step && task.Name == "web" {
			w.sticksIn, unstuck = "", w.unstuck
		}
	})
	if unstuck != nil {
		<-unstuck
		fmt.Fprintln(output, "going on")
		time.Sleep(30 * time.Second)
	}
}

func (w *world) Lock(ctx context.Context, task config.Task, o driver.LockOptions) (lockedWorkspace, error) {
	var freed chan struct{}
	w.stickIn("lock", task, io.Discard)
	w.change(func() {
		if task.Name == w.lockOf {
			freed = w.lockFreed
		}
	})
	if freed != nil {
		held := failure.New(failure.LockHeld, "a person has it")
		if o.Waiting != nil {
			o.Waiting(held)
		}
		select {
		case <-freed:
		case <-time.After(task.Lock.Timeout):
			return nil, held
		case <-ctx.Done():
			return nil, failure.From(context.Cause(ctx), failure.Interrupted)
		}
	}
	w.change(func() { w.locked = true })
	return &fakeWorkspace{world: w, task: task, output: o.Output}, nil
}

func (w *world) Limiter() *limit.Limiter { return &w.limiter }
func (w *world) Expect(string)           {}
func (w *world) Dismiss(string)          {}

func (w *world) afterApply(_ context.Context, task config.Task, _ []config.Provider, run state.Run, output io.Writer) (err error) {
	w.change(func() {
		if w.locked {
			w.trace.add(called, "after_apply is under the lock")
		}
		if w.hookFaults > 0 {
			w.hookFaults--
			err = failure.New(failure.AfterApplyFailed, "it failed")
		}
	})
	w.trace.add(called, "after_apply for %s", run.Counts)
	w.stickIn("after_apply", task, output)
	time.Sleep(time.Second)
	return err
}
