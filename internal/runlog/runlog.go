// Package runlog collects what a run prints.
package runlog

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
)

// A stored log is at most 1 MiB: its head, a note of the gap, and its tail.
const (
	headSize = 256 << 10
	tailSize = 1<<20 - headSize - 128
)

// Output collects what a run prints, for those who follow it and for the
// store. Writing never blocks and never fails, since Terraform would hang.
type Output struct {
	mu     sync.Mutex
	head   []byte
	tail   []byte // the latest bytes after the head
	total  int
	closed bool
	grown  chan struct{} // closed on a change; nil while nobody waits
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	fits := min(len(p), headSize-len(o.head))
	o.head, o.tail, o.total = append(o.head, p[:fits]...), append(o.tail, p[fits:]...), o.total+len(p)
	if len(o.tail) > 2*tailSize {
		o.tail = bytes.Clone(o.tail[len(o.tail)-tailSize:])
	}
	o.signal()
	return len(p), nil
}

// Close ends every Follow.
func (o *Output) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.signal()
}

func (o *Output) signal() {
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
}

// Since returns what is kept of the output after its first offset bytes, and the offset of its end.
func (o *Output) Since(offset int) (text []byte, end int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.from(offset), o.total
}

// Bytes returns all that is kept.
func (o *Output) Bytes() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.from(0)
}

// from returns what is kept of the output after its first offset bytes.
func (o *Output) from(offset int) []byte {
	head := o.head[min(offset, len(o.head)):]
	wanted := o.total - max(offset, len(o.head))
	tail := o.tail[len(o.tail)-min(wanted, tailSize):]
	var gap []byte
	if wanted > len(tail) {
		gap = fmt.Appendf(nil, "\n[%d bytes left out]\n", wanted-len(tail))
	}
	return slices.Concat(head, gap, tail)
}

// Follow copies the output to w as it comes, until Close or the end of ctx.
func (o *Output) Follow(ctx context.Context, w io.Writer) error {
	for offset := 0; ; {
		o.mu.Lock()
		text, closed := o.from(offset), o.closed
		if offset = o.total; o.grown == nil {
			o.grown = make(chan struct{})
		}
		grown := o.grown
		o.mu.Unlock()

		if _, err := w.Write(text); err != nil || closed {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-grown:
		}
	}
}
