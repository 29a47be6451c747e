package redact

import (
	"bytes"
	"io"
	"sync"
)

// maxLine is how much of an unfinished line a Writer holds back.
const maxLine = 1 << 20

// Writer returns a writer that masks secrets line by line, however the writes
// are split. Close writes an unfinished last line, and leaves out open.
func (r *Redactor) Writer(out io.Writer) io.WriteCloser {
	return &writer{redactor: r, out: out}
}

type writer struct {
	redactor *Redactor
	out      io.Writer

	mu      sync.Mutex // a process's stdout and stderr may share a writer
	pending []byte
}

func (w *writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	held := len(w.pending)
	w.pending = append(w.pending, p...)
	if i := bytes.LastIndexByte(p, '\n'); i >= 0 {
		return len(p), w.flush(held + i + 1)
	}
	if len(w.pending) > maxLine {
		return len(p), w.flush(w.safeCut())
	}
	return len(p), nil
}

func (w *writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flush(len(w.pending))
}

// safeCut returns a place in an overlong line that is inside no secret, not
// even one whose end is still to come.
func (w *writer) safeCut() int {
	spans, longest := w.redactor.find(string(w.pending))
	cut := max(len(w.pending)-longest, 0)
	for _, secret := range spans {
		if secret.start < cut && cut < secret.end {
			return secret.start
		}
	}
	return cut
}

func (w *writer) flush(n int) error {
	if n == 0 {
		return nil
	}
	masked := w.redactor.String(string(w.pending[:n]))
	w.pending = append(w.pending[:0], w.pending[n:]...)
	_, err := io.WriteString(w.out, masked)
	return err
}
