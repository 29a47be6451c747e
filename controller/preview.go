package controller

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Previewer plans tasks without changing anything, by the steps of a run. It writes no record, so it works beside a daemon.
type Previewer struct {
	Driver  *driver.Driver
	Watcher *watch.Watcher
	Secrets *secrets.Resolver
	// Store, if set, has what the tasks last applied. Without it, instances are taken as Consul has them.
	Store *store.Store

	controller *Controller // nil where only the files say which tasks there are
}

// PreviewOptions say what is to be planned, if not an ordinary run.
type PreviewOptions struct {
	Destroy bool
	Upgrade bool // with the newest module and providers that the task allows
}

// Preview plans a task against Consul's present data, as if no freeze, pause or other task kept it back.
// It keeps to provider_limit and, in a daemon, to max_parallel_tasks.
func (p Previewer) Preview(ctx context.Context, cfg *config.Config, task config.Task, o PreviewOptions) (*state.Plan, error) {
	maskSecrets(p.Driver.Redactor(), cfg, task)
	order, err := p.orderFor(ctx, cfg, task, o)
	if err != nil {
		return nil, err
	}
	release, err := p.Driver.Limiter().Run(ctx, limit.Of(order.Definition.Providers...), limit.Wish{})
	if err != nil {
		return nil, err
	}
	defer release()

	newData := make(chan struct{}, 1)
	watches := realWatcher{p.Watcher}.Subscribe(task, func() { wait.Wake(newData) })
	defer watches.Close()
	return p.plan(ctx, order, planSteps{watches: watches, newData: newData, dependencies: p.Dependencies(cfg, task)}, false)
}

// PreviewWith plans a task against given data and an empty state. It does not use Consul.
func (p Previewer) PreviewWith(ctx context.Context, cfg *config.Config, task config.Task, data snapshot.Snapshot, outputs OutputsReader) (*state.Plan, error) {
	order, err := Previewer{}.orderFor(ctx, cfg, task, PreviewOptions{})
	if err != nil {
		return nil, err
	}
	return p.plan(ctx, order, planSteps{watches: recordedInput{data}, dependencies: outputs}, true)
}

func (p Previewer) orderFor(ctx context.Context, cfg *config.Config, task config.Task, o PreviewOptions) (order attempt.Order, err error) {
	order = attempt.Order{
		Kind: attempt.Preview, Definition: &roster.Definition{Task: task, Providers: cfg.ProvidersOf(task)},
		Roster: roster.Options{Override: true, Unbuffered: true},
	}
	if o.Destroy {
		order.Destroy = &guard.Destroy{}
	}
	if o.Upgrade {
		order.Upgrade = &workspace.Upgrade{}
	}
	if p.Store != nil && roster.HandlesInstances(order.Definition, roster.Constraints{}) {
		order.Memory, err = p.Store.Memory(ctx, task.Name)
	}
	if errors.Is(err, store.ErrDamaged) { // as for a run, it is then as on a new host
		err = nil
	}
	return order, err
}

// plan takes a preview's steps in a scratch workspace. With alone, that has an empty state.
func (p Previewer) plan(ctx context.Context, order attempt.Order, s planSteps, alone bool) (*state.Plan, error) {
	slot, task := &slot{of: newSlots(1)}, order.Definition.Task
	if p.controller != nil {
		slot.of = p.controller.slots
	}
	if err := slot.take(ctx, task, limit.Wish{}); err != nil {
		return nil, err
	}
	defer slot.free()
	s.progress = watchProgress(slot, func(machine.Event) {})
	defer s.progress.pause()
	s.definition, s.waiting, s.working, s.waitsOut = order.Definition, ctx, ctx, func(error) bool { return false }
	s.credentials = &credentials{resolve: resolveWith(p.Secrets)}
	defer s.credentials.free()
	defer s.closeWorkspace()

	done := s.credentials.retryForLease(ctx, func() attempt.Done {
		return takeSteps(ctx, order, p.Driver.Redactor(), func(step attempt.Step) (r attempt.StepResult, err error) {
			switch step.(type) {
			case attempt.Lock:
				s.planner = p.Driver.Preview(task, alone, progressWriter{io.Discard, s.progress})
			case attempt.Prepared: // there is no task to tell
			default:
				r, err = s.carryOut(step)
			}
			return r, err
		})
	})
	if done.Err != nil {
		return nil, done.Err
	}
	return done.Outcome.Plan, nil
}

// recordedInput is data from a file, in the place of a task's watches.
type recordedInput struct{ data snapshot.Snapshot }

func (r recordedInput) Read() (reading, error)               { return r, nil }
func (r recordedInput) Snapshot() (snapshot.Snapshot, error) { return r.data, nil }
func (r recordedInput) Instances() (count int, watched bool) {
	return len(r.data.Services), len(r.data.Services) > 0
}
func (recordedInput) Digests() roster.Digests                         { return roster.Digests{All: "recorded"} }
func (recordedInput) InstanceKeys() map[string]bool                   { return nil }
func (recordedInput) Apart() (_, _ string, instancesTrigger bool)     { return "", "", true }
func (recordedInput) Summary() snapshot.Summary                       { return snapshot.Summary{} }
func (recordedInput) Omission() *failure.Error                        { return nil }
func (recordedInput) Verify(context.Context, *snapshot.Summary) error { return nil }
func (recordedInput) Refresh(context.Context)                         {}
func (recordedInput) Trust()                                          {}
func (recordedInput) Close()                                          {}

func (c *Controller) previewer() Previewer {
	return Previewer{Driver: c.o.Driver, Watcher: c.o.Watcher, Secrets: c.o.Secrets, Store: c.o.Store, controller: c}
}

// Preview plans a task, which need not exist.
func (c *Controller) Preview(ctx context.Context, task config.Task, o PreviewOptions) (*state.Plan, error) {
	if existing, err := c.Task(task.Name); err == nil {
		task.WorkingDir = existing.Task.WorkingDir
	}
	return c.previewer().Preview(ctx, c.Config(), task, o)
}

// Definition is what a task is to be.
type Definition = taskset.Definition

// Tasks returns the tasks as Once would find them, first those of the files in their order. With
// no Store it leaves out what the API has done, and with no Watcher those that the sets would make now.
func (p Previewer) Tasks(ctx context.Context, cfg *config.Config, members map[string]state.SetMember) (tasks []Definition, err error) {
	for _, set := range cfg.TaskSets {
		if p.Watcher == nil {
			break
		}
		reading, err := p.Watcher.OnceForSet(ctx, set)
		if err != nil {
			return nil, err
		}
		joined, _ := taskset.Follow(time.Now(), set, catalogOf(set, reading), members)
		for _, m := range joined {
			members[m.Task] = m
		}
	}
	var overrides map[string]state.Override
	if p.Store != nil {
		if overrides, err = p.Store.Overrides(ctx); err != nil {
			return nil, err
		}
	}
	all := taskset.New(cfg, overrides)
	all.Enrol(members)
	for _, name := range all.Names() {
		d := *all.Definition(name)
		if was := overrides[d.Task.RenamedFrom].Enabled; was != nil && !*was && overrides[name].Enabled == nil {
			d.Task.Enabled = false // as in carryDisabling
		}
		tasks = append(tasks, d)
	}
	if len(tasks) > config.MaxTasks {
		return nil, errTooManyTasks(len(tasks))
	}
	place := map[string]int{}
	for i, task := range cfg.Tasks {
		place[task.Name] = i - len(cfg.Tasks)
	}
	slices.SortStableFunc(tasks, func(a, b Definition) int { return cmp.Compare(place[a.Task.Name], place[b.Task.Name]) })
	return tasks, nil
}
