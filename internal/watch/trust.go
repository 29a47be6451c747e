package watch

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// ErrStale means that Consul has newer data than a reading: read again.
var ErrStale = errors.New("the data changed while it was being confirmed")

// Verify decides whether a reading from which something has gone tells the
// truth: ACLs cut an answer down without any error, and a Consul that has lost
// its data answers with none, or with older data. It returns inputs_untrusted if not.
//
// It notes in applied since when it has had its doubts, and the caller stores that. Instances that are lost in
// a rewind are no error where applied has their data: applied.Rewind then tells the caller to keep them.
func (r Reading) Verify(ctx context.Context, applied *snapshot.Summary) error {
	s := r.from
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	access := accessCheck{subscription: s, applied: applied}
	var losses []loss
	lacksKept := r.lacksAnyOf(applied.Data())
	for _, p := range r.parts {
		l := lossOf(p, applied)
		if err := s.catchUp(ctx, &l); err != nil {
			return err
		}
		_, remembered := applied.Sources[p.view.Key]
		// With no memory, as in a fresh folder, any empty answer may be a loss.
		if l.certain() || !remembered && p.view.Count == 0 {
			if err := access.check(ctx, l); err != nil {
				return err
			}
		}
		// Where only a count is known, new entries may have taken the place of lost ones.
		if l.certain() || !l.exact && l.was.Count > 0 && r.Digest != applied.Digest || lacksKept && p.view.OfServices {
			losses = append(losses, l)
		}
	}
	if len(losses) == 0 {
		s.Trust()
		return nil
	}
	if applied.Rewind == nil && !s.rewound(ctx, losses, applied) {
		return nil
	}
	if applied.Rewind == nil || applied.Rewind.Digest != r.Digest {
		applied.Rewind = &snapshot.Rewind{Digest: r.Digest, Since: time.Now()}
	}
	if losses = slices.DeleteFunc(losses, func(l loss) bool { return l.view.OfServices && applied.Data() != nil }); len(losses) == 0 {
		return nil
	}
	return checkSettled(r, losses, applied, time.Now())
}

// lacksAnyOf is also true of an instance that a run has kept though its reading lacked it. That may have come back since.
func (r Reading) lacksAnyOf(data *snapshot.Snapshot) bool {
	if data == nil {
		return false
	}
	present := r.InstanceKeys()
	for key, instance := range data.Services {
		if !present[key] && instance.Status != snapshot.Draining {
			return true
		}
	}
	return false
}

// catchUp asks the leader again if an answer is older than what was applied, which would bring dead
// instances back. A watch does the same, but its first answer has none before it to compare with.
func (s *Subscription) catchUp(ctx context.Context, l *loss) error {
	behind := l.unreachable == nil && l.answer.Index < l.was.Index
	if !behind {
		return nil
	}
	fresh, err := s.reread(ctx, l.part)
	switch {
	case err != nil:
		return err
	case fresh.Index < l.was.Index: // Consul has really gone back
		return nil
	case sameData(fresh, l.answer): // only the index was old, and must not be taken for a loss
		l.answer = fresh
		return nil
	}
	s.correct(l.part, fresh)
	return ErrStale
}

// confirm repeats a query as a consistent read. If that does not show the loss,
// or differs in Filtered, confirm publishes it and returns ErrStale. Other changes
// are left to the watch, or a busy service would never get its turn.
func (s *Subscription) confirm(ctx context.Context, l loss) error {
	fresh, err := s.reread(ctx, l.part)
	if err != nil {
		return err
	}
	stillGone := l.exact && l.view.Count > 0 && len(snapshot.Missing(l.gone, l.input.View(fresh).Entries)) == len(l.gone)
	if fresh.Filtered == l.answer.Filtered && (stillGone || fresh.Digest == l.answer.Digest) {
		return nil
	}
	s.correct(l.part, fresh)
	return ErrStale
}

// reread repeats a part's query as a consistent read.
func (s *Subscription) reread(ctx context.Context, p part) (*source.Answer, error) {
	fresh, err := s.watcher.read(ctx, p.input.Query(), consistent)
	if err != nil {
		return nil, explainConfirming(err, p.input.Query())
	}
	return fresh, nil
}

// correct does not wait for hcat: the next Read must show the fresh answer.
func (s *Subscription) correct(p part, fresh *source.Answer) {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	if shared := s.watches[p.input.Query()]; shared != nil {
		shared.correct(p.answer, fresh)
	}
}

func explainConfirming(err error, q source.Query) error {
	return consul.Explain(err, "confirming "+q.String(), q.Facts().Rule)
}

// Refresh reads everything again, and corrects the watches. That finds what they have yet to hear, and what
// a mended policy shows, which moves no index. Given some services, it leaves out the queries for other ones.
func (r Reading) Refresh(ctx context.Context, services ...string) error {
	isForAnother := func(q source.Query) bool {
		own := q.Facts().Service
		return own != "" && len(services) > 0 && !slices.ContainsFunc(services, func(name string) bool { return strings.EqualFold(name, own) })
	}
	for _, p := range r.parts {
		if p.unreachable != nil || isForAnother(p.input.Query()) {
			continue
		}
		fresh, err := r.from.reread(ctx, p)
		if err != nil {
			return err
		}
		if !sameData(fresh, p.answer) {
			r.from.correct(p, fresh)
		}
	}
	return nil
}

// rewound reports whether Consul has gone back in time since applied.
func (s *Subscription) rewound(ctx context.Context, losses []loss, applied *snapshot.Summary) bool {
	return slices.ContainsFunc(losses, func(l loss) bool { return s.partRewound(ctx, l.part, l.was) }) ||
		s.watcher.confirmedIndexes(ctx, applied.Indexes).Behind(applied.Indexes)
}

func (s *Subscription) partRewound(ctx context.Context, p part, was snapshot.Source) bool {
	q := p.input.Query()
	if p.answer.Index < was.Index {
		witness := q.Facts().IndexWitness
		if witness == nil {
			return true
		}
		answer, err := s.watcher.read(ctx, witness, consistent)
		return err != nil || answer.Index < was.Index
	}
	// The index may have dropped, and risen past the old one since.
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	shared := s.watches[q]
	return s.epoch != s.watcher.epoch || shared != nil && shared.rewinds > s.rewinds[q]
}

// checkSettled returns inputs_untrusted until data that shrank in a rewind has
// stood still for snapshot.ReturnTime. A source that is left empty never settles.
func checkSettled(r Reading, losses []loss, applied *snapshot.Summary, now time.Time) error {
	// One service may be gone for good, so it is a whole source that must not be empty.
	hasData := map[*source.Source]bool{}
	for _, p := range r.parts {
		if _, isListing := p.input.(source.Listing); !isListing && p.view.Count > 0 {
			hasData[p.source] = true
		}
	}
	emptied := slices.ContainsFunc(losses, func(l loss) bool { return !hasData[l.source] })
	if !emptied && now.Sub(applied.Rewind.Since) >= snapshot.ReturnTime {
		return nil
	}
	l := slices.MaxFunc(losses, func(a, b loss) int { return a.count() - b.count() })
	return failure.New(failure.InputsUntrusted, "Consul's index went backwards and %s lacks entries that were applied, so Consul may have lost data", l.view.Key).
		With("last applied: %d entries at index %d; now: %d at index %d", l.was.Count, l.was.Index, l.view.Count, l.answer.Index).
		With("unchanged since %s; it is applied once it has been stable and not empty for %s", applied.Rewind.Since.UTC().Format(time.RFC3339), snapshot.ReturnTime)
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
