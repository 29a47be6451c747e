package engine

import (
	"bytes"
	"strings"
)

const maxLine = 4 << 20

// LineWriter hands on whole lines. It never fails, since Terraform would hang.
type LineWriter struct {
	Line    func(string)
	pending []byte
}

func (w *LineWriter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		w.pending = append(w.pending, part...)
		if part[len(part)-1] == '\n' || len(w.pending) > maxLine {
			w.Flush()
		}
	}
	return len(p), nil
}

// Flush hands on an unfinished last line.
func (w *LineWriter) Flush() {
	if len(w.pending) > 0 {
		w.Line(strings.TrimRight(string(w.pending), "\r\n"))
		w.pending = w.pending[:0]
	}
}
