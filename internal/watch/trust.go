package watch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// ErrStale means that Consul has newer data than a reading: read again.
var ErrStale = errors.New("the data changed while it was being confirmed")

// settleTime is how long data must stand still after Consul has lost some of
// it. Agents register their services again one by one.
const settleTime = time.Minute

// Verify decides whether a reading that is smaller than the one last applied
// tells the truth: ACLs cut an answer down without any error, and a Consul that
// has lost its data answers with none. It returns inputs_untrusted if not.
//
// It notes in applied that Consul's index went backwards, and the caller
// stores that.
func (s *Subscription) Verify(ctx context.Context, r Reading, applied *snapshot.Summary) error {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	inquiry := inquiry{client: s.watcher.client, ctx: ctx}
	var shrunk []part
	for _, p := range r.parts {
		was, known := applied.Sources[p.key()]
		// With no memory, as in a fresh folder, any empty answer may be a loss.
		if known && p.count() >= was.Count || !known && p.count() > 0 {
			continue
		}
		if known {
			shrunk = append(shrunk, p)
		}
		if known && (p.count() == 0 || p.answer.filtered) {
			if err := s.confirm(ctx, p); err != nil {
				return err
			}
		}
		if err := inquiry.checkAccess(p, was); err != nil {
			return err
		}
	}
	return s.checkRewind(ctx, r, shrunk, applied)
}

// confirm repeats a query as a consistent read. That also finds what a mended
// policy shows, which moves no index.
func (s *Subscription) confirm(ctx context.Context, p part) error {
	s.watcher.mu.Lock()
	shared := s.watches[p.query]
	s.watcher.mu.Unlock()
	if shared == nil {
		return ErrStale
	}
	fresh, err := shared.read(ctx, true)
	if err != nil {
		return consul.Explain(err, "confirming "+p.String(), p.rule())
	}
	if fresh.digest == p.answer.digest && fresh.filtered == p.answer.filtered {
		return nil
	}
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	if shared.answer == p.answer {
		shared.publish(fresh, nil)
	}
	return ErrStale
}

// Refresh reads everything again, for a task that is held for its inputs.
func (s *Subscription) Refresh(ctx context.Context, r Reading) {
	for _, p := range r.parts {
		if err := s.confirm(ctx, p); err != nil && !errors.Is(err, ErrStale) {
			return // Verify will meet the same error, and report it
		}
	}
}

func (s *Subscription) checkRewind(ctx context.Context, r Reading, shrunk []part, applied *snapshot.Summary) error {
	if len(shrunk) == 0 {
		s.Trust()
		return nil
	}
	if applied.Rewind == nil {
		i := slices.IndexFunc(shrunk, func(p part) bool { return s.rewound(ctx, p, applied.Sources[p.key()]) })
		if i < 0 && !s.watcher.indexes(ctx).Behind(applied.Indexes) {
			return nil
		}
	}
	if applied.Rewind == nil || applied.Rewind.Digest != r.Digest {
		applied.Rewind = &snapshot.Rewind{Digest: r.Digest, Since: time.Now()}
	}

	// One service may be gone for good, so it is a whole source that must not be empty.
	filled := map[*source]bool{}
	for _, p := range r.parts {
		filled[p.source] = filled[p.source] || p.count() > 0 && (p.kind != kindCatalog || p.source.instances == nil)
	}
	empty := slices.ContainsFunc(shrunk, func(p part) bool { return !filled[p.source] })
	if !empty && time.Since(applied.Rewind.Since) >= settleTime {
		return nil
	}
	p, was := shrunk[0], applied.Sources[shrunk[0].key()]
	return failure.New(failure.InputsUntrusted, "Consul's index went backwards and %s has shrunk, so Consul may have lost data", p.key()).
		With("last applied: %d entries at index %d; now: %d at index %d", was.Count, was.Index, p.count(), p.answer.index).
		With("unchanged since %s; it is applied once it has been stable and not empty for %s", applied.Rewind.Since.UTC().Format(time.RFC3339), settleTime)
}

func (s *Subscription) rewound(ctx context.Context, p part, was snapshot.Source) bool {
	if p.kind == kindPrefix && p.answer.index < was.Index {
		all, err := query{kind: kindAllKeys, scope: p.scope}.ask(s.watcher.client, p.options(ctx))
		return err != nil || all.index < was.Index
	}
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	shared := s.watches[p.query]
	return s.epoch != s.watcher.epoch || p.answer.index < was.Index || shared != nil && shared.rewinds > s.rewinds[p.query]
}

// Trust forgets that indexes have gone backwards, once the data has been accepted.
func (s *Subscription) Trust() {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	s.epoch = s.watcher.epoch
	for q, shared := range s.watches {
		s.rewinds[q] = shared.rewinds
	}
}
