package watch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// ErrPending means that some query has not been answered yet.
var ErrPending = errors.New("waiting for Consul's first answer")

// Reading is a complete set of answers for a task.
type Reading struct {
	Digest  string // of all that the task watches
	Trigger string // of the part that triggers a run
	Weights string // of the instances in that part; empty while all have the default
	parts   []part
	from    *Subscription
}

// part is one input, with its answer.
type part struct {
	input       source.Input
	source      *source.Source
	answer      *source.Answer
	view        source.View
	unreachable *failure.Error // why the answer is an old one, from a datacenter that can't be reached
}

// Read returns the newest answers. While any is pending or failing it returns
// only an error, since unknown is not empty.
func (s *Subscription) Read() (Reading, error) {
	parts, err := s.answers()
	if err != nil {
		return Reading{}, err
	}
	all, trigger := sha256.New(), sha256.New()
	var weights []byte
	for i, p := range parts {
		view := p.input.View(p.answer)
		parts[i].view = view
		all.Write(view.Content)
		if p.source.Triggers {
			trigger.Write(view.Trigger)
			weights = append(weights, view.Weights...)
		}
		p.markUnreachable(all, trigger)
	}
	if weights != nil {
		weights = fmt.Appendf(nil, "%x", sha256.Sum256(weights))
	}
	return Reading{
		Digest:  hex.EncodeToString(all.Sum(nil)[:16]),
		Trigger: hex.EncodeToString(trigger.Sum(nil)[:16]),
		Weights: string(weights),
		parts:   parts,
		from:    s,
	}, nil
}

// markUnreachable changes the digests when a datacenter goes or comes back, so that a run reports it.
func (p part) markUnreachable(digests ...io.Writer) {
	if p.unreachable != nil {
		fmt.Fprint(io.MultiWriter(digests...), "cut off: ", p.input.Query())
	}
}

// answers returns the parts without their views. A failure outranks ErrPending. One of
// several datacenters keeps its last answer through an outage, so that the others go on.
func (s *Subscription) answers() ([]part, error) {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	pending, anyAnswers := s.closed, false
	parts := make([]part, len(s.inputs))
	for i, in := range s.inputs {
		shared := s.watches[in.Query()]
		if shared.err != nil && (!in.source.Spread || shared.answer == nil || !shared.err.Code.IsOutage()) {
			return nil, shared.err
		}
		pending, anyAnswers = pending || shared.answer == nil, anyAnswers || shared.err == nil
		parts[i] = part{input: in.Input, source: in.source, answer: shared.answer, unreachable: shared.err}
	}
	switch {
	case !anyAnswers && len(parts) > 0:
		return nil, parts[0].unreachable
	case pending:
		return nil, ErrPending
	}
	return parts, nil
}

// Once reads a task's data for a caller that does not go on watching. With
// applied set, it also verifies the data against that.
func (w *Watcher) Once(ctx context.Context, task config.Task, applied *snapshot.Summary) (Reading, error) {
	return w.once(ctx, source.ForTask(task, w.kvNamespace), applied)
}

func (w *Watcher) once(ctx context.Context, sources []source.Source, applied *snapshot.Summary) (Reading, error) {
	woken := make(chan struct{}, 1)
	s := w.subscribe(sources, func() { wait.Wake(woken) })
	defer s.Close()
	for {
		reading, err := s.Read()
		if err == nil && applied != nil {
			err = reading.Verify(ctx, applied)
		}
		if errors.Is(err, ErrStale) {
			continue
		}
		if !errors.Is(err, ErrPending) {
			return reading, err
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return Reading{}, context.Cause(ctx)
		}
	}
}

// Snapshot assembles the module's variables.
func (r Reading) Snapshot() (snapshot.Snapshot, error) {
	s := snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	for _, p := range r.parts {
		if !p.source.Visible {
			continue
		}
		if err := p.view.AddTo(&s); err != nil {
			return snapshot.Snapshot{}, err
		}
	}
	return s, s.Check()
}

// DigestsWithoutInstances sums up all that is not an instance for the module, for a task that handles
// those one by one. It also reports whether a change of an instance triggers a run.
func (r Reading) DigestsWithoutInstances() (all, trigger string, instancesTrigger bool) {
	allSum, triggerSum := sha256.New(), sha256.New()
	for _, p := range r.parts {
		p.markUnreachable(allSum, triggerSum)
		_, isListing := p.input.(source.Listing)
		if p.view.OfServices && p.source.Visible {
			instancesTrigger = instancesTrigger || p.source.Triggers
			if !isListing {
				continue
			}
		}
		allSum.Write(p.view.Content)
		if p.source.Triggers {
			triggerSum.Write(p.view.Trigger)
		}
	}
	return hex.EncodeToString(allSum.Sum(nil)[:16]), hex.EncodeToString(triggerSum.Sum(nil)[:16]), instancesTrigger
}

// InstanceKeys returns the key of each instance that the task's module gets.
func (r Reading) InstanceKeys() map[string]bool {
	count := 0
	for _, p := range r.parts {
		count += p.view.Count
	}
	keys := make(map[string]bool, count)
	for _, p := range r.parts {
		if p.view.AddKeys != nil && p.source.Visible {
			p.view.AddKeys(keys)
		}
	}
	return keys
}

// Omission returns why the reading lacks a service that the task asks for, or nil.
func (r Reading) Omission() *failure.Error {
	for _, p := range r.parts {
		if p.unreachable != nil {
			return failure.New(p.unreachable.Code, "%s can't be read, so its instances are kept as they were; all else is applied", p.input.Query()).With("%s", p.unreachable.Message)
		}
		if names := p.view.Omitted; len(names) > 0 {
			return failure.New(failure.InputInvalid, "Consul can't be asked for the service %q, so the task has applied all but that", names[0]).
				With("%d services have such names", len(names)).
				Advise("Register it under a name with no leading or double slash, or have the task's regexp leave it out.")
		}
	}
	return nil
}

// Instances counts the instances that the task watches, and reports whether it
// watches services at all. One that several queries find, as two spellings of a name do, counts once.
func (r Reading) Instances() (count int, watched bool) {
	keys := map[string]bool{}
	for _, p := range r.parts {
		if p.view.AddKeys != nil {
			p.view.AddKeys(keys)
		}
		watched = watched || p.view.OfServices
	}
	return len(keys), watched
}

// Summary is what to remember of the reading, once it has been applied.
func (r Reading) Summary() snapshot.Summary {
	whole := &snapshot.Contents{Entries: make(map[string][]snapshot.Entry, len(r.parts))}
	summary := snapshot.Summary{Digest: r.Digest, Sources: make(map[string]snapshot.Source, len(r.parts)), Contents: whole}
	r.from.watcher.mu.Lock()
	summary.Indexes = r.from.watcher.highestIndexes
	r.from.watcher.mu.Unlock()
	for _, p := range r.parts {
		summary.Sources[p.view.Key] = snapshot.Source{Count: p.view.Count, Index: p.answer.Index, Filtered: p.answer.Filtered}
		whole.Entries[p.view.Key] = p.view.Entries
	}
	return summary
}
