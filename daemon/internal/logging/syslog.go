package logging

import (
	"cmp"
	"time"

	"github.com/hashicorp/go-hclog"
	gsyslog "github.com/hashicorp/go-syslog"

	"github.com/lockstep-sync/lockstep/config"
)

const redialInterval = 5 * time.Second

// syslog is the system's log daemon, which may start after Lockstep does.
type syslog struct {
	settings         config.Syslog
	network, address string // empty for the system's own socket

	conn     gsyslog.Syslogger
	lastDial time.Time
}

func (s *syslog) connect() error {
	s.lastDial = time.Now()
	conn, err := gsyslog.DialLogger(s.network, s.address, gsyslog.LOG_INFO,
		cmp.Or(s.settings.Facility, "LOCAL0"), cmp.Or(s.settings.Name, "lockstep"))
	if err == nil {
		s.conn = conn
	}
	return err
}

func (s *syslog) write(level hclog.Level, line []byte) {
	if s.conn == nil && (time.Since(s.lastDial) < redialInterval || s.connect() != nil) {
		return
	}
	// Once connected, the library dials again by itself after a failed write.
	_ = s.conn.WriteLevel(priority(level), line)
}

func (s *syslog) close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
}

func priority(level hclog.Level) gsyslog.Priority {
	switch {
	case level >= hclog.Error:
		return gsyslog.LOG_ERR
	case level == hclog.Warn:
		return gsyslog.LOG_WARNING
	case level == hclog.Info:
		return gsyslog.LOG_INFO
	default:
		return gsyslog.LOG_DEBUG
	}
}
