// Package runoutput takes what Terraform and the providers print during a run, and Lockstep's notes to the operator.
package runoutput

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// Writer takes what Terraform prints, until it is closed. It masks the secrets, and passes the rest on.
type Writer struct {
	Log      hclog.Logger // the task's
	Redactor *redact.Redactor

	masked io.WriteCloser
	file   *os.File
}

// Destinations say where the output goes.
type Destinations struct {
	Writer   io.Writer                // may be nil
	ToLog    bool                     // the log setting
	OpenFile func() (*os.File, error) // nil without persist_log
}

// New returns a Writer, which must be closed.
func New(log hclog.Logger, redactor *redact.Redactor, to Destinations) *Writer {
	o := &Writer{Log: log, Redactor: redactor}
	var writers []io.Writer
	if to.Writer != nil {
		writers = append(writers, to.Writer)
	}
	if to.ToLog {
		log := o.Log.Named("terraform")
		writers = append(writers, &engine.LineWriter{Line: func(line string) { log.Info(line) }})
	}
	if to.OpenFile != nil {
		var err error
		if o.file, err = to.OpenFile(); err != nil {
			o.Log.Warn("persist_log can't write", "error", err)
		} else {
			writers = append(writers, &engine.LineWriter{Line: func(line string) {
				fmt.Fprintln(o.file, time.Now().UTC().Format(time.RFC3339), line) // a full disk must not stop the run
			}})
		}
	}
	o.masked = o.Redactor.Writer(io.MultiWriter(writers...))
	return o
}

func (o *Writer) Write(p []byte) (int, error) { return o.masked.Write(p) }

// Note tells the operator something, in the log and in the run's output.
func (o *Writer) Note(level hclog.Level, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	o.Log.Log(level, text)
	fmt.Fprintln(o, "Lockstep:", text)
}

// Close writes what is still held back.
func (o *Writer) Close() {
	_ = o.masked.Close()
	if o.file != nil {
		_ = o.file.Close()
	}
}
