package limit

import (
	"context"
	"slices"
	"sync"
)

// queues are this process's, first come first served. The size is each
// ticket's own, so a reload that changes a limit counts those already inside.
type queues struct {
	mu     sync.Mutex
	places map[string][]*place // by queue; none is empty
}

type place struct {
	ticket
	admitted bool
	turn     chan struct{} // closed when it is admitted
}

func (q *queues) join(ctx context.Context, t ticket) (leave func(), err error) {
	p := &place{ticket: t, turn: make(chan struct{})}
	leave = func() { q.remove(p) }
	if q.add(p) {
		return leave, nil
	}
	if t.yield != nil {
		leave()
		return nil, ErrBusy
	}
	if t.waiting != nil {
		t.waiting()
	}
	select {
	case <-p.turn:
		return leave, nil
	case <-ctx.Done():
		leave()
		return nil, context.Cause(ctx)
	}
}

// overbook admits a ticket at once, ahead of all that wait.
func (q *queues) overbook(t ticket) (leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.places == nil {
		q.places = map[string][]*place{}
	}
	p := &place{ticket: t, admitted: true}
	q.places[p.queue] = slices.Insert(q.places[p.queue], 0, p)
	return func() { q.remove(p) }
}

// add reports whether the place is admitted at once. If not, a borrower makes way.
func (q *queues) add(p *place) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.places == nil {
		q.places = map[string][]*place{}
	}
	q.places[p.queue] = append(q.places[p.queue], p)
	admit(q.places[p.queue])
	if p.admitted || p.yield != nil {
		return p.admitted
	}
	for _, ahead := range q.places[p.queue] {
		if ahead.yield != nil {
			ahead.yield()
			ahead.yield = nil
			break
		}
	}
	return false
}

func (q *queues) remove(p *place) {
	q.mu.Lock()
	defer q.mu.Unlock()
	left := slices.DeleteFunc(q.places[p.queue], func(other *place) bool { return other == p })
	admit(left)
	q.places[p.queue] = left
	if len(left) == 0 {
		delete(q.places, p.queue)
	}
}

func admit(queue []*place) {
	for ahead, p := range queue {
		switch {
		case p.admitted:
		case ahead >= p.size:
			return // nobody overtakes
		default:
			p.admitted = true
			close(p.turn)
		}
	}
}
