package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	// setPause is how often the sets look at what has failed, or waits for its time.
	setPause = time.Second
	// untrustedPause comes after a service's absence could not be trusted.
	untrustedPause = 5 * time.Second
)

// SetStatus is the status of a task_set.
type SetStatus struct {
	Name  string         `json:"name"`
	Error *failure.Error `json:"error,omitempty"` // why it can't follow the catalog

	isPending bool // Consul has yet to answer
}

// sets keeps the members of each task_set in step with the catalog. Any daemon adds
// one. Only the owner of a task says that its service is gone, and drops it.
type sets struct {
	c        *Controller
	woken    chan struct{}
	unread   atomic.Bool // the store may have news
	statuses atomic.Pointer[[]SetStatus]
	defined  atomic.Pointer[map[string]state.SetMember] // the members, once they have their tasks

	mu        sync.Mutex                 // is held while Consul is asked
	members   map[string]state.SetMember // by task. It never changes: a new one replaces it
	listings  map[listingKey]*watch.Subscription
	untrusted map[string]*untrustedAbsence // by task
	surplus   map[string]map[string]string // by set, what taskset.Surplus last gave
}

// listingKey is equal for sets that watch the same part of the catalog.
type listingKey struct{ regexp, tag, filter, datacenter, namespace string }

func listingOf(set config.TaskSet) listingKey {
	return listingKey{set.Regexp, set.Tag, set.Filter, set.Datacenter, set.Namespace}
}

// untrustedAbsence is what is remembered of an absence that could not be trusted.
type untrustedAbsence struct {
	snapshot.Summary
	cause *failure.Error
	next  time.Time
}

func newSets(c *Controller) *sets {
	s := &sets{c: c, woken: make(chan struct{}, 1), listings: map[listingKey]*watch.Subscription{}, untrusted: map[string]*untrustedAbsence{}, surplus: map[string]map[string]string{}}
	s.unread.Store(true)
	s.statuses.Store(new([]SetStatus))
	s.defined.Store(new(map[string]state.SetMember))
	return s
}

// Sets returns the status of each task_set.
func (c *Controller) Sets() []SetStatus { return *c.sets.statuses.Load() }

// TasksOfSets returns the tasks that the sets have made so far, by name.
func TasksOfSets(ctx context.Context, cfg *config.Config, shared *store.Store) (map[string]config.Task, error) {
	if len(cfg.TaskSets) == 0 {
		return nil, nil
	}
	members, err := shared.SetMembers(ctx)
	return taskset.TasksOf(cfg, members), err
}

func (s *sets) wake() { wait.Wake(s.woken) }

func (s *sets) run(ctx context.Context) {
	defer s.close()
	var watching sync.WaitGroup
	defer watching.Wait()
	startWatching := sync.OnceFunc(func() {
		watching.Go(func() {
			watchStore(ctx, s.c.options.Shared.AwaitSetMembers, func(context.Context) error {
				s.unread.Store(true)
				s.wake()
				return nil
			})
		})
	})
	for ctx.Err() == nil {
		var later <-chan time.Time
		if len(s.c.Config().TaskSets) > 0 {
			startWatching()
		}
		settled := s.syncWithCatalog(ctx) == nil
		destroy, waiting := s.retire(ctx)
		for _, task := range destroy {
			_, _ = s.c.Ask(task, destroyBySet) // a task that refuses is asked again
		}
		if !settled || waiting {
			later = time.After(setPause)
		}
		select {
		case <-s.woken:
		case <-later:
		case <-ctx.Done():
		}
	}
}

var destroyBySet = machine.Request{Kind: machine.AskDestroy, By: "its task_set", Guarded: true}

// discover waits until each set has its members, for -once.
func (s *sets) discover(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, attempt.ReadLimit, errSlowRead)
	defer cancel()
	for {
		err := s.syncWithCatalog(ctx)
		if !errors.Is(err, watch.ErrPending) && !consul.IsOutage(err) {
			return err
		}
		select {
		case <-s.woken:
		case <-time.After(setPause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *sets) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchOnly(nil)
}

// watchOnly watches the catalog for just these sets.
func (s *sets) watchOnly(sets []config.TaskSet) {
	for _, set := range sets {
		if s.listings[listingOf(set)] == nil {
			s.listings[listingOf(set)] = s.c.options.Watcher.SubscribeSet(set, s.wake)
		}
	}
	for key, listing := range s.listings {
		if !slices.ContainsFunc(sets, func(set config.TaskSet) bool { return listingOf(set) == key }) {
			listing.Close()
			delete(s.listings, key)
		}
	}
}

// syncWithCatalog updates the sets' members from the store and the catalog.
func (s *sets) syncWithCatalog(ctx context.Context) (failed error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sets := s.c.Config().TaskSets
	s.watchOnly(sets)
	var unread error
	if len(sets) > 0 && s.unread.Swap(false) {
		if unread = s.read(ctx); unread != nil {
			s.unread.Store(true)
		}
	}
	statuses := make([]SetStatus, len(sets))
	for i, set := range sets {
		err := unread
		if err == nil {
			err = s.syncSet(ctx, set)
		}
		statuses[i], failed = s.statusOf(set, err), cmp.Or(failed, err)
	}
	s.statuses.Store(&statuses)
	return failed
}

// statusOf returns a set's status, and logs an error that is new.
func (s *sets) statusOf(set config.TaskSet, err error) SetStatus {
	status := SetStatus{Name: set.Name, isPending: errors.Is(err, watch.ErrPending)}
	if !status.isPending {
		status.Error = failure.From(err, failure.HostError)
	}
	for _, task := range slices.Sorted(maps.Keys(s.untrusted)) {
		if s.members[task].Set == set.Name {
			status.Error = cmp.Or(status.Error, s.untrusted[task].cause)
		}
	}
	isKnown := func(was SetStatus) bool {
		return was.Name == set.Name && was.Error != nil && was.Error.Code == status.Error.Code
	}
	if status.Error = s.c.options.Redactor.Error(status.Error); status.Error != nil && !slices.ContainsFunc(s.c.Sets(), isKnown) {
		s.c.options.Log.Error("a task_set can't follow the catalog", "set", set.Name, "code", status.Error.Code, "error", status.Error.Message)
	}
	return status
}

// read loads the members from Consul, and writes back any that Consul has lost.
func (s *sets) read(ctx context.Context) error {
	stored, err := s.c.options.Shared.SetMembers(ctx)
	if err != nil {
		return err
	}
	var lost []state.SetMember
	for task, m := range s.members {
		if _, kept := stored[task]; !kept && m.Dropped.IsZero() {
			stored[task], lost = m, append(lost, m)
		}
	}
	for task, m := range stored {
		if !m.Dropped.IsZero() && time.Since(m.Dropped) > absentRetention {
			_ = s.c.options.Shared.ForgetSetMember(ctx, task) // or else at the next read
		}
	}
	s.setMembers(stored)
	return s.c.options.Shared.SaveSetMembers(ctx, lost...)
}

func catalogOf(set config.TaskSet, reading watch.Reading) taskset.Catalog {
	return taskset.NewCatalog(set, reading.Kinds(), reading.CatalogIndex())
}

func (s *sets) syncSet(ctx context.Context, set config.TaskSet) error {
	listing := s.listings[listingOf(set)]
	reading, err := listing.Read()
	if err != nil {
		return err
	}
	catalog := catalogOf(set, reading)
	if catalog.HasAll(set, s.members) { // so a service that goes later has nothing to do with any loss of Consul's data so far
		listing.Trust()
	}
	if catalog.IsEmpty() { // a token that sees nothing must not pass for an empty set
		if err := reading.Verify(ctx, &snapshot.Summary{}); err != nil {
			return err
		}
	}
	joined, changed := taskset.MemberChanges(time.Now(), set, catalog, s.members)
	if len(joined) > 0 { // another daemon may have made the task already, under another spelling
		if err := s.read(ctx); err != nil {
			return err
		}
		joined, changed = taskset.MemberChanges(time.Now(), set, catalog, s.members)
	}
	s.noteSurplus(set, catalog)
	changed = slices.DeleteFunc(changed, func(m state.SetMember) bool { return !s.owns(m.Task) })
	var tooMany error
	if count := s.c.taskCount() + len(joined); count > config.MaxTasks && len(joined) > 0 {
		joined, tooMany = nil, errTooManyTasks(count)
	}
	if err := s.save(ctx, append(joined, changed...)...); err != nil {
		return err
	}
	if tooMany != nil {
		return tooMany
	}
	if s.c.owners.differingConfigs() != nil { // a member that has the set's former name would make a dropped task again
		return nil
	}
	return s.save(ctx, taskset.Superseded(time.Now(), set, s.members)...)
}

// noteSurplus warns once of each task that the set keeps only because it has it.
func (s *sets) noteSurplus(set config.TaskSet, catalog taskset.Catalog) {
	surplus := taskset.Surplus(set, catalog, s.members)
	for task, reason := range surplus {
		if s.surplus[set.Name][task] == "" {
			s.c.options.Log.Warn("a task_set keeps a task that it would not make today; end it with `lockstep task delete`, and add -destroy to remove its resources",
				"set", set.Name, "task", task, "reason", reason)
		}
	}
	s.surplus[set.Name] = surplus
}

func errTooManyTasks(count int) error {
	return failure.New(failure.InputInvalid, "with a task for each service of the sets there would be %d, and the limit is %d", count, config.MaxTasks).
		Advise("No task is added until there is room for all. Narrow the set's regexp, tag or filter.")
}

// owns reports whether a task is a set's, and runs here.
func (s *sets) owns(task string) bool {
	status, err := s.c.Task(task)
	return err == nil && status.Task.Set != "" && !status.Remote
}

// save stores members before their tasks come or go.
func (s *sets) save(ctx context.Context, members ...state.SetMember) error {
	if err := s.c.options.Shared.SaveSetMembers(ctx, members...); err != nil {
		return err
	}
	s.put(members...)
	return nil
}

func (s *sets) put(members ...state.SetMember) {
	if len(members) == 0 {
		return
	}
	next := map[string]state.SetMember{}
	maps.Copy(next, s.members)
	for _, m := range members {
		next[m.Task] = m
		delete(s.untrusted, m.Task)
	}
	s.setMembers(next)
}

func (s *sets) setMembers(members map[string]state.SetMember) {
	s.members = members
	s.c.definitions.setMembers(members)
	s.defined.Store(&members)
}

// catchUp finds out whether a task's last owner has dropped it.
func (s *sets) catchUp(ctx context.Context, task string) error {
	member, err := s.c.options.Shared.SetMember(ctx, task)
	if !member.Dropped.IsZero() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.put(member)
	}
	return err
}

func (c *Controller) setNamed(name string) *config.TaskSet {
	sets := c.Config().TaskSets
	if i := slices.IndexFunc(sets, func(set config.TaskSet) bool { return set.Name == name }); i >= 0 {
		return &sets[i]
	}
	return nil
}
