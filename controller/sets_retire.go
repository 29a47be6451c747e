package controller

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
)

// This file ends the tasks whose services are gone.

// retire drops each task that is due, or names it if it is to be destroyed first. It also reports whether any may be due later.
//
// Such a task has applied no instance, which its own trust checks and guards have
// let through. What is left to doubt is a catalog that hides the service.
func (s *sets) retire(ctx context.Context) (destroy []string, waiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, set := range s.c.Config().TaskSets {
		for task, m := range s.members {
			if m.Set != set.Name || m.Gone.IsZero() || !m.Dropped.IsZero() {
				continue
			}
			waiting = true
			switch {
			case time.Since(m.Gone) < set.RemoveAfter || !s.mayRetire(task) || !s.isTrulyGone(ctx, set, m):
			case set.Destroys:
				destroy = append(destroy, task)
			default:
				m.Dropped = time.Now()
				_ = s.save(ctx, m) // it is tried again
			}
		}
	}
	return destroy, waiting
}

// endOf returns when a task's set drops it, if its service is gone, and whether that destroys it.
func (s *sets) endOf(task config.Task) (end time.Time, destroys bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	set, gone := s.c.setNamed(task.Set), s.members[task.Name].Gone
	if set == nil || gone.IsZero() {
		return end, false
	}
	return gone.Add(set.RemoveAfter), set.Destroys
}

func (s *sets) mayRetire(task string) bool {
	w, err := s.c.worker(task)
	return err == nil && s.owns(task) && w.mailbox.mayRetire()
}

func (s *sets) isTrulyGone(ctx context.Context, set config.TaskSet, m state.SetMember) bool {
	listing, absence := s.listings[listingOf(set)], cmp.Or(s.untrusted[m.Task], &untrustedAbsence{})
	if listing == nil || time.Now().Before(absence.next) {
		return false
	}
	reading, err := listing.Read()
	if err != nil || catalogOf(set, reading).Has(m) {
		return false
	}
	err = reading.VerifyGone(ctx, m.Service, m.Index, &absence.Summary)
	delete(s.untrusted, m.Task)
	if err != nil && !errors.Is(err, watch.ErrStale) {
		absence.cause, absence.next = failure.From(err, failure.HostError).With("so task %q is kept", m.Task), time.Now().Add(untrustedPause)
		s.untrusted[m.Task] = absence
	}
	return err == nil
}

// checkGone refuses to end a task that its set would make again at once.
func (s *sets) checkGone(task config.Task) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if task.Set != "" && s.members[task.Name].Gone.IsZero() && s.surplus[task.Set][task.Name] == "" {
		return machine.Refuse("the task_set %q keeps task %q for as long as Consul has the service; disable it instead", task.Set, task.Name)
	}
	return nil
}

// drop ends a set's task.
func (s *sets) drop(ctx context.Context, task string, destroyed bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.members[task]
	m.Dropped, m.Destroyed = time.Now(), destroyed
	return s.save(ctx, m)
}
