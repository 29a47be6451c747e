package watch

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// This file watches for a task_set. The first part of such a reading is the catalog, and each other a service in that.

// SubscribeSet is Subscribe for the services that a set may take.
func (w *Watcher) SubscribeSet(set config.TaskSet, wake func()) *Subscription {
	return w.subscribe(source.ForSet(set), wake)
}

// OnceForSet is Once for the services that a set may take. It questions each empty answer.
func (w *Watcher) OnceForSet(ctx context.Context, set config.TaskSet) (Reading, error) {
	return w.once(ctx, source.ForSet(set), &snapshot.Summary{})
}

// RefreshSet returns the reading of a set that is being watched, once Consul has been asked again for the catalog and for some services.
func (w *Watcher) RefreshSet(ctx context.Context, set config.TaskSet, services []string) (Reading, error) {
	s := w.SubscribeSet(set, func() {})
	defer s.Close()
	reading, err := s.Read()
	if err == nil {
		err = reading.Refresh(ctx, services...)
	}
	if err != nil {
		return Reading{}, err
	}
	return w.once(ctx, source.ForSet(set), nil)
}

// Kinds returns the kinds of the instances that the set's tag and filter take, by the name of their service as they spell it.
func (r Reading) Kinds() map[string][]string {
	kinds := map[string][]string{}
	for _, p := range r.parts {
		for spelling, found := range p.view.Kinds {
			kinds[spelling] = slices.Compact(append(kinds[spelling], found...))
		}
	}
	return kinds
}

// CatalogIndex is the index of the catalog's answer.
func (r Reading) CatalogIndex() uint64 { return r.parts[0].answer.Index }

// VerifyGone is Verify for a service that the reading's Kinds lack, and that the catalog had at some index.
func (r Reading) VerifyGone(ctx context.Context, service string, index uint64, doubts *snapshot.Summary) error {
	catalog, was := r.parts[0], r.Summary()
	was.Digest, was.Rewind, was.FilteredSince = "", doubts.Rewind, doubts.FilteredSince
	entries, listed := slices.Clone(catalog.view.Entries), false
	for _, e := range entries {
		if strings.EqualFold(e.Subject, service) {
			// It has no instance that the set takes. An empty answer that is not remembered is questioned.
			delete(was.Sources, catalog.input.(source.Listing).InputFor(e.Subject).Query().String())
			listed = true
		}
	}
	if !listed {
		entries = append(entries, snapshot.Entry{Subject: service})
		snapshot.Sort(entries)
	}
	was.Sources[catalog.view.Key], was.Contents.Entries[catalog.view.Key] = snapshot.Source{Count: len(entries), Index: index}, entries
	err := r.Verify(ctx, &was)
	*doubts = was
	if err == nil {
		*doubts = snapshot.Summary{}
	}
	return err
}
