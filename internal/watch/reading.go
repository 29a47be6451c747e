package watch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// ErrPending means that some query has not been answered yet.
var ErrPending = errors.New("waiting for Consul's first answer")

const (
	// sampleSize is what one request can ask Consul's ACL system about, less
	// room for the service itself.
	sampleSize = 60
	// allSamples keeps a summary within the size of one Consul value.
	allSamples = 6000
)

// Reading is a complete set of answers for a task.
type Reading struct {
	Digest  string // of all that the task watches
	Trigger string // of the part that triggers a run
	parts   []part
	watcher *Watcher
}

// Read returns the newest answers. While any is pending or failing it returns
// only an error, since unknown is not empty.
func (s *Subscription) Read() (Reading, error) {
	s.watcher.mu.Lock()
	parts := s.parts()
	var err error
	for i, p := range parts {
		shared := s.watches[p.query]
		if parts[i].answer = shared.answer; shared.err != nil {
			err = shared.err
			break
		} else if shared.answer == nil {
			err = ErrPending
		}
	}
	s.watcher.mu.Unlock()
	if err != nil {
		return Reading{}, err
	}

	all, trigger := sha256.New(), sha256.New()
	for _, p := range parts {
		var sum, triggering []byte
		switch {
		case p.kind == kindCatalog && p.source.instances == nil:
			for _, name := range p.names {
				triggering = fmt.Appendf(triggering, "%q", name)
				sum = fmt.Appendf(sum, "%q%q", name, p.answer.catalog[name])
			}
		case p.kind != kindCatalog && p.count() > 0: // a module can't see a service with no instance
			sum, triggering = p.answer.digest[:], p.answer.digest[:]
		}
		all.Write(sum)
		if p.source.triggers {
			trigger.Write(triggering)
		}
	}
	return Reading{Digest: hex.EncodeToString(all.Sum(nil)[:16]), Trigger: hex.EncodeToString(trigger.Sum(nil)[:16]), parts: parts, watcher: s.watcher}, nil
}

// Once reads a task's data for a caller that does not go on watching. With
// applied set, it also verifies the data against that.
func (w *Watcher) Once(ctx context.Context, task config.Task, applied *snapshot.Summary) (Reading, error) {
	woken := make(chan struct{}, 1)
	s := w.Subscribe(task, func() { wait.Wake(woken) })
	defer s.Close()
	for {
		reading, err := s.Read()
		if err == nil && applied != nil {
			if err = s.Verify(ctx, reading, applied); errors.Is(err, ErrStale) {
				continue
			}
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
		switch {
		case !p.source.visible:
		case p.kind == kindService:
			meta := orEmpty(p.meta)
			for _, instance := range p.answer.instances {
				instance.UserDefinedMeta = meta
				if err := s.Add(instance); err != nil {
					return snapshot.Snapshot{}, err
				}
			}
		case p.kind != kindCatalog:
			s.KV = p.answer.keys
		case p.source.instances == nil:
			s.Catalog = make(map[string][]string, len(p.names))
			for _, name := range p.names {
				s.Catalog[name] = p.answer.catalog[name]
			}
		}
	}
	return s, s.Check()
}

// Instances counts the instances that the task watches, and reports whether it
// watches services at all.
func (r Reading) Instances() (count int, watched bool) {
	for _, p := range r.parts {
		count += len(p.answer.instances)
		watched = watched || p.kind == kindService || p.source.instances != nil
	}
	return count, watched
}

// Summary is what to remember of the reading, once it has been applied.
func (r Reading) Summary() snapshot.Summary {
	summary := snapshot.Summary{Digest: r.Digest, Sources: map[string]snapshot.Source{}}
	r.watcher.mu.Lock()
	summary.Indexes = r.watcher.reached
	r.watcher.mu.Unlock()
	size := min(sampleSize, max(2, allSamples/max(len(r.parts), 1)))
	for _, p := range r.parts {
		members := p.members()
		sample := make([]string, min(len(members), size))
		for i := range sample {
			sample[i] = members[i*len(members)/len(sample)]
		}
		summary.Sources[p.key()] = snapshot.Source{Count: p.count(), Index: p.answer.index, Sample: sample}
	}
	return summary
}

func (p part) key() string {
	if p.kind == kindCatalog {
		return fmt.Sprintf("%s matching %q", p.query, p.source.pattern)
	}
	return p.String()
}

func (p part) count() int { return len(p.answer.instances) + len(p.answer.keys) + len(p.names) }

// members lists, sorted, the things in an answer that ACLs could hide: nodes,
// services or keys.
func (p part) members() []string {
	switch p.kind {
	case kindService:
		var nodes []string
		for _, instance := range p.answer.instances {
			nodes = append(nodes, instance.Node)
		}
		return slices.Compact(nodes)
	case kindCatalog:
		return p.names
	default:
		return slices.Sorted(maps.Keys(p.answer.keys))
	}
}
