package controller

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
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
	hides     bool         // ACLs cut the answer down
	newer     []string     // what the next check of an answer finds in Consul instead
	wakers    map[*fakeSubscription]func()

	devices    map[string][]string // by task
	lockFreed  chan struct{}       // set while a person has the lock of a state
	lockOf     string              // the task whose state that is
	locked     bool                // by a job
	hold       failure.Code        // state_conflict or resource_tainted, until it is approved
	deadRun    bool
	hangs      bool   // web's applies that begin now never end by themselves
	sticksIn   string // the step at which web next stops, and hears nothing until unstuck is closed
	unstuck    chan struct{}
	refused    []string // the instances with which no plan can be made
	planFaults []failure.Code
	faults     []failure.Code // of the next applies
	hookFaults int
	secret     fakeSecret
	panics     string // the part that does, once
}

func (w *world) ports() ports {
	return ports{
		dependencies: func(config.Task) OutputsReader { return nil },
		terraform:    w, watches: w, afterApply: w.afterApply, notify: w.notify,
		resolve: w.resolve,
		jitter:  func(time.Duration) time.Duration { return 0 },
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

func (w *world) AwaitService(context.Context, time.Duration) { w.trace.add(called, "await Consul") }

func (*world) HasBeenWell() bool { return false }

func (s *fakeSubscription) Trust() {}
func (s *fakeSubscription) Close() { s.change(func() { delete(s.wakers, s) }) }

func (s *fakeSubscription) Read() (reading, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outage != "" {
		return nil, failure.New(s.outage, "no answer")
	}
	return fakeReading{s.world, s.instances, s.input, s.scheduled}, nil
}

type fakeReading struct {
	from      *world
	instances []string
	input     string
	scheduled bool
}

func (r fakeReading) Digests() (all, trigger, weights string) {
	trigger = fmt.Sprint(r.instances)
	if r.scheduled {
		trigger = "none"
	}
	return fmt.Sprint(r.instances, r.input), trigger, ""
}

func (r fakeReading) Snapshot() (snapshot.Snapshot, error) {
	s := snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	for _, id := range r.instances {
		s.Services[id] = snapshot.Instance{ID: id, Name: "web", Address: id}
	}
	return s, nil
}

func (r fakeReading) Summary() snapshot.Summary {
	digest, _, _ := r.Digests()
	return snapshot.Summary{Digest: digest, Sources: map[string]snapshot.Source{"web": {Count: len(r.instances)}}}
}

func (r fakeReading) Instances() (int, bool) { return len(r.instances), true }
func (r fakeReading) Apart() (all, trigger string, instancesTrigger bool) {
	return "+" + r.input, "", !r.scheduled
}

func (r fakeReading) InstanceKeys() map[string]bool {
	keys := map[string]bool{}
	for _, id := range r.instances {
		keys[id] = true
	}
	return keys
}

func (r fakeReading) Omission() *failure.Error { return nil }
func (r fakeReading) Refresh(context.Context)  {}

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

func (w *world) Lock(ctx context.Context, task config.Task, o driver.LockOptions) (lockedState, error) {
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
	return w, nil
}

func (w *world) Limiter() *limit.Limiter { return &w.limiter }
func (w *world) Expect(string)           {}
func (w *world) Dismiss(string)          {}

func (w *world) Unlock() { w.change(func() { w.locked = false }) }

func (w *world) Try(_ context.Context, r driver.Request) (err error) {
	w.change(func() { err = w.refusal(r) })
	return err
}

func (w *world) refusal(r driver.Request) error {
	for _, id := range w.refused {
		if _, has := r.Snapshot.Services[id]; has {
			return failure.New(failure.ModuleInvalid, "a value is invalid")
		}
	}
	return nil
}

func (w *world) Remove(context.Context) error {
	w.trace.add(called, "remove the state")
	return nil
}

// plan is named by its changes, as in "+a-b". An instance that is draining has a ~ after it.
func (w *world) plan(r driver.Request) (plan *state.Plan, wanted []string) {
	for id := range r.Snapshot.Services {
		if !r.Destroy {
			wanted = append(wanted, id)
		}
	}
	slices.Sort(wanted)
	for i, id := range wanted {
		if r.Snapshot.Services[id].Status == snapshot.Draining {
			wanted[i] += "~"
		}
	}
	device := w.devices[r.Task.Name]
	plan = &state.Plan{Resources: len(device)}
	note := func(sign string, action state.Action, these, butNot []string) {
		for _, id := range these {
			action, bare := action, strings.TrimSuffix(id, "~")
			if slices.Contains(butNot, bare) || slices.Contains(butNot, bare+"~") {
				if action == state.Delete || slices.Contains(butNot, id) {
					continue
				}
				action = state.Update
			}
			plan.ID += sign + id
			plan.Counts.Count(action)
			plan.Changes = append(plan.Changes, state.Change{Address: id, Action: action})
		}
	}
	note("+", state.Create, wanted, device)
	note("-", state.Delete, device, wanted)
	return plan, wanted
}

// begin is what a plan and an apply have in common.
func (w *world) begin(ctx context.Context, r driver.Request) error {
	var died bool
	w.change(func() { died, w.deadRun = w.deadRun, false })
	if died {
		dead := state.Run{ID: uuid.Nil.String(), Task: r.Task.Name, Result: state.Interrupted, Error: failure.New(failure.Interrupted, "it died")}
		if err := r.Recovered(dead); err != nil {
			return err
		}
	}
	w.stickIn("init", r.Task, r.Output)
	if !wait.Sleep(ctx, time.Second) {
		return failure.From(context.Cause(ctx), failure.Interrupted)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.panicIf("driver")
	if w.hold == failure.StateConflict && r.State != "" || w.hold == failure.ResourceTainted && r.ReplaceTainted {
		w.hold = ""
	}
	if w.hold != "" {
		return failure.New(w.hold, "a person must decide")
	}
	return next(&w.planFaults)
}

func next(faults *[]failure.Code) error {
	if len(*faults) == 0 {
		return nil
	}
	code := (*faults)[0]
	*faults = (*faults)[1:]
	return failure.New(code, "it failed")
}

func (w *world) Plan(ctx context.Context, r driver.Request) (plan *state.Plan, err error) {
	if !r.Destroy {
		w.trace.addOf(r.Task.Name, called, "plan")
		err = w.begin(ctx, r)
	}
	if err == nil {
		w.change(func() { plan, _ = w.plan(r) })
	}
	return plan, err
}

func (w *world) Apply(ctx context.Context, r driver.Request) (out driver.Outcome, err error) {
	var plan *state.Plan
	var wanted []string
	var hangs bool
	w.change(func() { plan, wanted = w.plan(r); hangs = w.hangs && r.Task.Name == "web" })
	w.trace.addOf(r.Task.Name, called, "apply %v%s", wanted, flagsOf(r))
	if err := w.begin(ctx, r); err != nil {
		return out, err
	}
	if err := w.Try(ctx, r); err != nil {
		return driver.Outcome{Versions: &state.Versions{}}, err
	}
	if r.Review != nil {
		if err := r.Review(plan); err != nil {
			return driver.Outcome{Plan: plan}, err
		}
	}
	r.Applying()
	for hangs {
		fmt.Fprintln(r.Output, "a: Still creating...")
		if !wait.Sleep(ctx, 10*time.Second) {
			return driver.Outcome{Started: true}, context.Cause(ctx)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err := next(&w.faults); err != nil {
		return driver.Outcome{Started: true}, err
	}
	w.devices[r.Task.Name] = wanted
	return driver.Outcome{Started: plan.Counts.Any(), Counts: plan.Counts, Changes: plan.Changes}, nil
}

func flagsOf(r driver.Request) string {
	var flags strings.Builder
	for _, flag := range []struct {
		set  bool
		text string
	}{
		{r.Destroy, "destroy"}, {r.SkipRefresh, "no-refresh"}, {r.Parallelism > 0, fmt.Sprint("parallelism=", r.Parallelism)},
		{r.State != "", "state=" + string(r.State)}, {r.ReplaceTainted, "replace-tainted"}, {r.Review != nil, "reviewed"},
	} {
		if flag.set {
			flags.WriteString(" " + flag.text)
		}
	}
	return flags.String()
}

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
