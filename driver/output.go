package driver

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// output takes what Terraform prints, between open and close. It masks the
// secrets, and passes the rest on to wherever the driver's settings ask.
type output struct {
	log      hclog.Logger
	redactor *redact.Redactor
	toLog    bool                     // the log setting
	openFile func() (*os.File, error) // nil without persist_log

	masked io.WriteCloser
	file   *os.File
}

// open also sends the output to w, if that is set.
func (o *output) open(w io.Writer) {
	var writers []io.Writer
	if w != nil {
		writers = append(writers, w)
	}
	if o.toLog {
		log := o.log.Named("terraform")
		writers = append(writers, &engine.LineWriter{Line: func(line string) { log.Info(line) }})
	}
	if o.openFile != nil {
		var err error
		if o.file, err = o.openFile(); err != nil {
			o.log.Warn("persist_log can't write", "error", err)
		} else {
			writers = append(writers, &engine.LineWriter{Line: func(line string) {
				fmt.Fprintln(o.file, time.Now().UTC().Format(time.RFC3339), line) // a full disk must not stop the run
			}})
		}
	}
	o.masked = o.redactor.Writer(io.MultiWriter(writers...))
}

func (o *output) Write(p []byte) (int, error) { return o.masked.Write(p) }

// note tells the operator something, in the log and in the run's output.
func (o *output) note(level hclog.Level, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	o.log.Log(level, text)
	fmt.Fprintln(o, "Lockstep:", text)
}

func (o *output) close() {
	_ = o.masked.Close()
	if o.file != nil {
		_ = o.file.Close()
	}
}
