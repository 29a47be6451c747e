package watch

import (
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// Subscription is one task's share of the watches. Watcher.mu guards it.
type Subscription struct {
	watcher  *Watcher
	wake     func()
	sources  []source.Source
	listings map[source.Query]bool // whose answers decide what else is watched
	closed   bool

	inputs  []input // all that the sources need, as far as the listings are known
	watches map[source.Query]*watch

	// As they were when the task last trusted its data.
	epoch   *epoch
	rewinds map[source.Query]int
}

// input is one input of one of a task's sources.
type input struct {
	source.Input
	source *source.Source
}

// Subscribe starts watching for a task. wake is called whenever Read may have
// something new to say; it must not block, nor call the Watcher.
func (w *Watcher) Subscribe(task config.Task, wake func()) *Subscription {
	return w.subscribe(source.ForTask(task, w.kvNamespace), wake)
}

func (w *Watcher) subscribe(sources []source.Source, wake func()) *Subscription {
	s := &Subscription{
		watcher:  w,
		wake:     wake,
		sources:  sources,
		listings: map[source.Query]bool{},
		watches:  map[source.Query]*watch{},
		rewinds:  map[source.Query]int{},
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s.epoch = w.epoch
	s.updateWatches()
	return s
}

// Close ends the watches that no other task needs. From then on, Read returns ErrPending.
func (s *Subscription) Close() {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	s.sources, s.closed = nil, true
	s.updateWatches()
}

func (s *Subscription) changed(q source.Query, u update) {
	if u.onlyIndex || u.change.SameKinds && s.sources[0].OnlyKinds {
		return
	}
	if u.answered && s.listings[q] {
		s.updateWatches()
	}
	s.wake()
}

// updateWatches works out the inputs, and watches their queries and no others.
func (s *Subscription) updateWatches() {
	s.inputs = nil
	for i := range s.sources {
		s.addInputs(&s.sources[i], s.sources[i].Inputs)
	}
	needed := make(map[source.Query]bool, len(s.inputs))
	for _, in := range s.inputs {
		needed[in.Query()] = true
	}
	for q, shared := range s.watches {
		if !needed[q] {
			delete(s.watches, q)
			delete(s.rewinds, q)
			s.watcher.detach(shared, s)
		}
	}
}

// addInputs adds inputs, each followed by those that it lists.
func (s *Subscription) addInputs(from *source.Source, inputs []source.Input) {
	for _, in := range inputs {
		s.inputs = append(s.inputs, input{Input: in, source: from})
		shared := s.attach(in.Query())
		listing, isListing := in.(source.Listing)
		if !isListing {
			continue
		}
		s.listings[in.Query()] = true
		if shared.answer != nil {
			s.addInputs(from, listing.Inputs(shared.answer))
		}
	}
}

func (s *Subscription) attach(q source.Query) *watch {
	if s.watches[q] == nil {
		s.watches[q] = s.watcher.attach(q, s)
		s.rewinds[q] = s.watches[q].rewinds
	}
	return s.watches[q]
}
