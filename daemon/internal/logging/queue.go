package logging

import (
	"bytes"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	maxQueuedBytes = 8 << 20
	flushTimeout   = 2 * time.Second
)

// A destination takes log lines. It may block, and has nowhere to report errors.
type destination interface {
	write(level hclog.Level, line []byte)
	close()
}

type entry struct {
	level hclog.Level
	line  []byte
}

// queue stands between the logger and a destination. A goroutine that renews a
// lock must not stop because nobody reads stderr, so a full queue drops lines,
// and says so once the destination moves again.
type queue struct {
	lossNotice func(lines int) []byte
	done       chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	entries []entry
	size    int
	lost    int
	closed  bool
}

func startQueue(to destination, lossNotice func(lines int) []byte) *queue {
	q := &queue{lossNotice: lossNotice, done: make(chan struct{})}
	q.changed = sync.NewCond(&q.mu)
	go func() {
		defer close(q.done)
		defer to.close()
		for batch := q.take(); len(batch) > 0; batch = q.take() {
			for _, e := range batch {
				to.write(e.level, e.line)
			}
		}
	}()
	return q
}

func (q *queue) push(level hclog.Level, line []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	if q.size >= maxQueuedBytes {
		q.lost++
		return
	}
	q.entries = append(q.entries, entry{level, bytes.Clone(line)})
	q.size += len(line)
	q.changed.Signal()
}

// take waits for lines. It returns none once the queue is closed and empty.
func (q *queue) take() []entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.entries) == 0 && !q.closed {
		q.changed.Wait()
	}
	batch := q.entries
	if q.lost > 0 {
		batch = append(batch, entry{hclog.Warn, q.lossNotice(q.lost)})
	}
	q.entries, q.size, q.lost = nil, 0, 0
	return batch
}

func (q *queue) close() {
	q.mu.Lock()
	q.closed = true
	q.changed.Signal()
	q.mu.Unlock()
	select {
	case <-q.done:
	case <-time.After(flushTimeout):
	}
}
