package driver

import (
	"fmt"
	"io"
	"os"
	"time"
)

const (
	logFile    = "terraform.log"
	maxLogFile = 10 << 20
)

// openOutput sends what Terraform prints, masked, to the run and to wherever
// the driver's log and persist_log settings ask. The result closes it.
func (f *folder) openOutput(run io.Writer) func() {
	writers := []io.Writer{run}
	if run == nil {
		writers = nil
	}
	if f.cfg.Driver.Log {
		log := f.logger().Named("terraform")
		writers = append(writers, &lineWriter{line: func(line string) { log.Info(line) }})
	}
	var file *os.File
	if f.cfg.Driver.PersistLog && f.dir == f.task.WorkingDir {
		var err error
		if file, err = openLogFile(f.path(logFile)); err != nil {
			f.logger().Warn("persist_log can't write", "error", err)
		} else {
			// A full disk must not stop the run.
			writers = append(writers, &lineWriter{line: func(line string) {
				fmt.Fprintln(file, time.Now().UTC().Format(time.RFC3339), line)
			}})
		}
	}
	masked := f.redactor.Writer(io.MultiWriter(writers...))
	f.output = masked
	return func() {
		_ = masked.Close()
		if file != nil {
			_ = file.Close()
		}
	}
}

// openLogFile keeps one older file, so that the two stay bounded.
func openLogFile(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogFile {
		if err := os.Rename(path, path+".1"); err != nil {
			return nil, err
		}
	}
	_ = os.Chmod(path, 0o600) // CTS may have left one that others can read
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
