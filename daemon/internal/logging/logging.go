// Package logging builds the daemon's logger: text or JSON, one line for each
// event, with secrets masked, optionally copied to syslog. Logging never waits
// for its reader.
package logging

import (
	"io"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// New returns a logger that writes to out. SetLevel on it also changes every
// logger derived from it. Closing flushes what is queued.
func New(cfg *config.Config, out io.Writer, redactor *redact.Redactor) (hclog.Logger, io.Closer) {
	return newLogger(cfg, out, redactor, &syslog{settings: cfg.Syslog})
}

func newLogger(cfg *config.Config, out io.Writer, redactor *redact.Redactor, system *syslog) (hclog.Logger, io.Closer) {
	isJSON := cfg.LogFormat == "json"
	lossNotice := func(lines int) []byte {
		var line strings.Builder
		hclog.New(&hclog.LoggerOptions{Output: &line, JSONFormat: isJSON}).
			Warn("log lines were lost because their reader was too slow", "lines", lines)
		return []byte(line.String())
	}

	sinks := fanOut{startQueue(stream{out}, lossNotice)}
	var syslogErr error
	if cfg.Syslog.Enabled {
		syslogErr = system.connect()
		sinks = append(sinks, startQueue(system, lossNotice))
	}
	log := &safeLogger{
		Logger:   hclog.New(&hclog.LoggerOptions{Level: hclog.LevelFromString(cfg.LogLevel), Output: sinks, JSONFormat: isJSON}),
		redactor: redactor,
		isJSON:   isJSON,
	}
	if syslogErr != nil {
		log.Warn("syslog is not available; trying again with later lines", "error", syslogErr)
	}
	return log, sinks
}

// fanOut gives each destination its own queue, so a stalled one costs the
// others nothing.
type fanOut []*queue

func (f fanOut) Write(line []byte) (int, error) { return f.LevelWrite(hclog.Info, line) }

// LevelWrite implements hclog.LevelWriter.
func (f fanOut) LevelWrite(level hclog.Level, line []byte) (int, error) {
	for _, q := range f {
		q.push(level, line)
	}
	return len(line), nil
}

func (f fanOut) Close() error {
	var closing sync.WaitGroup
	for _, q := range f {
		closing.Go(q.close)
	}
	closing.Wait()
	return nil
}

// stream is the destination that New was given. Its owner closes it.
type stream struct{ out io.Writer }

func (s stream) write(_ hclog.Level, line []byte) { _, _ = s.out.Write(line) }
func (stream) close()                             {}
