package watch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/source"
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
	access := accessCheck{client: s.watcher.client}
	var shrunk []part
	for _, p := range r.parts {
		was, known := applied.Sources[p.view.Key]
		hasShrunk := p.view.Count < was.Count
		// With no memory, as in a fresh folder, any empty answer may be a loss.
		mayBeLoss := !known && p.view.Count == 0
		if !hasShrunk && !mayBeLoss {
			continue
		}
		if hasShrunk {
			shrunk = append(shrunk, p)
		}
		if hasShrunk && (p.view.Count == 0 || p.answer.Filtered) {
			if err := s.confirm(ctx, p); err != nil {
				return err
			}
		}
		if err := access.check(ctx, p, was); err != nil {
			return err
		}
	}
	if len(shrunk) == 0 {
		s.Trust()
		return nil
	}
	if applied.Rewind == nil && !s.rewound(ctx, shrunk, applied) {
		return nil
	}
	if applied.Rewind == nil || applied.Rewind.Digest != r.Digest {
		applied.Rewind = &snapshot.Rewind{Digest: r.Digest, Since: time.Now()}
	}
	return checkSettled(r, shrunk, applied, time.Now())
}

// confirm repeats a query as a consistent read. That also finds what a mended
// policy shows, which moves no index. If the answer differs, confirm publishes
// it and returns ErrStale. It does not wait for hcat: the next Read must show it.
func (s *Subscription) confirm(ctx context.Context, p part) error {
	q := p.input.Query()
	s.watcher.mu.Lock()
	shared := s.watches[q]
	s.watcher.mu.Unlock()
	if shared == nil {
		return ErrStale
	}
	fresh, err := s.watcher.read(ctx, q, consistent)
	if err != nil {
		return explainConfirming(err, q)
	}
	if sameData(fresh, p.answer) {
		return nil
	}
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	shared.correct(p.answer, fresh)
	return ErrStale
}

func explainConfirming(err error, q source.Query) error {
	return consul.Explain(err, "confirming "+q.String(), q.Facts().Rule)
}

// Refresh reads everything again, for a task that is held for its inputs.
func (s *Subscription) Refresh(ctx context.Context, r Reading) {
	for _, p := range r.parts {
		if err := s.confirm(ctx, p); err != nil && !errors.Is(err, ErrStale) {
			return // Verify will meet the same error, and report it
		}
	}
}

// rewound reports whether Consul has gone back in time since applied.
func (s *Subscription) rewound(ctx context.Context, shrunk []part, applied *snapshot.Summary) bool {
	for _, p := range shrunk {
		if s.partRewound(ctx, p, applied.Sources[p.view.Key]) {
			return true
		}
	}
	return s.watcher.indexes(ctx).Behind(applied.Indexes)
}

func (s *Subscription) partRewound(ctx context.Context, p part, was snapshot.Source) bool {
	q := p.input.Query()
	if p.answer.Index < was.Index {
		witness := q.Facts().IndexWitness
		if witness == nil {
			return true
		}
		answer, err := source.Ask(s.watcher.client, witness, witness.Options(ctx))
		return err != nil || answer.Index < was.Index
	}
	// The index may have dropped, and risen past the old one since.
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	shared := s.watches[q]
	return s.epoch != s.watcher.epoch || shared != nil && shared.rewinds > s.rewinds[q]
}

// checkSettled returns inputs_untrusted until data that shrank in a rewind has
// stood still for settleTime. A source that is left empty never settles.
func checkSettled(r Reading, shrunk []part, applied *snapshot.Summary, now time.Time) error {
	// One service may be gone for good, so it is a whole source that must not be empty.
	hasData := map[*source.Source]bool{}
	for _, p := range r.parts {
		if _, isListing := p.input.(source.Listing); !isListing && p.view.Count > 0 {
			hasData[p.source] = true
		}
	}
	emptied := slices.ContainsFunc(shrunk, func(p part) bool { return !hasData[p.source] })
	if !emptied && now.Sub(applied.Rewind.Since) >= settleTime {
		return nil
	}
	p := shrunk[0]
	was := applied.Sources[p.view.Key]
	return failure.New(failure.InputsUntrusted, "Consul's index went backwards and %s has shrunk, so Consul may have lost data", p.view.Key).
		With("last applied: %d entries at index %d; now: %d at index %d", was.Count, was.Index, p.view.Count, p.answer.Index).
		With("unchanged since %s; it is applied once it has been stable and not empty for %s", applied.Rewind.Since.UTC().Format(time.RFC3339), settleTime)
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
