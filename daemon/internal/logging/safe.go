package logging

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/internal/redact"
)

// safeLogger masks secrets, and keeps outside text from starting a line of its
// own. It works on values, not on finished lines, so that masking a secret such
// as "123456" can't break a line's JSON or its timestamp.
type safeLogger struct {
	hclog.Logger
	redactor *redact.Redactor
	isJSON   bool
}

func (l *safeLogger) Log(level hclog.Level, msg string, args ...any) {
	if level >= l.GetLevel() {
		l.Logger.Log(level, l.message(msg), l.values(args)...)
	}
}

func (l *safeLogger) Trace(msg string, args ...any) { l.Log(hclog.Trace, msg, args...) }
func (l *safeLogger) Debug(msg string, args ...any) { l.Log(hclog.Debug, msg, args...) }
func (l *safeLogger) Info(msg string, args ...any)  { l.Log(hclog.Info, msg, args...) }
func (l *safeLogger) Warn(msg string, args ...any)  { l.Log(hclog.Warn, msg, args...) }
func (l *safeLogger) Error(msg string, args ...any) { l.Log(hclog.Error, msg, args...) }

func (l *safeLogger) With(args ...any) hclog.Logger {
	return l.wrap(l.Logger.With(l.values(args)...))
}

func (l *safeLogger) Named(name string) hclog.Logger {
	return l.wrap(l.Logger.Named(l.message(name)))
}

func (l *safeLogger) ResetNamed(name string) hclog.Logger {
	return l.wrap(l.Logger.ResetNamed(l.message(name)))
}

func (l *safeLogger) wrap(inner hclog.Logger) hclog.Logger {
	return &safeLogger{Logger: inner, redactor: l.redactor, isJSON: l.isJSON}
}

func (l *safeLogger) StandardLogger(opts *hclog.StandardLoggerOptions) *log.Logger {
	return log.New(l.StandardWriter(opts), "", 0)
}

func (l *safeLogger) StandardWriter(opts *hclog.StandardLoggerOptions) io.Writer {
	if opts == nil {
		opts = &hclog.StandardLoggerOptions{}
	}
	return standardWriter{l, l.Logger.StandardWriter(opts)}
}

type standardWriter struct {
	log *safeLogger
	out io.Writer
}

func (w standardWriter) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.out, w.log.message(strings.TrimRight(string(p), "\r\n")))
	return len(p), err
}

// message prepares text that hclog prints without quotes.
func (l *safeLogger) message(s string) string {
	s = l.redactor.String(s)
	if l.isJSON || printable(s) {
		return s
	}
	var out strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func (l *safeLogger) values(args []any) []any {
	safe := make([]any, len(args))
	for i, arg := range args {
		if key, ok := arg.(string); ok && i%2 == 0 && i+1 < len(args) {
			safe[i] = key // written by us, and hclog wants a plain string
		} else {
			safe[i] = l.value(arg)
		}
	}
	return safe
}

func (l *safeLogger) value(arg any) any {
	switch v := arg.(type) {
	case nil, bool, int, int64, uint64, float64, time.Time:
		return v
	case string:
		return l.text(v)
	case error, fmt.Stringer:
		return l.text(fmt.Sprint(v)) // fmt copes with a nil pointer inside
	case []string:
		masked := make([]string, len(v))
		for i, s := range v {
			masked[i] = l.redactor.String(s)
		}
		return masked // hclog quotes each
	}
	if l.isJSON {
		if encoded, err := json.Marshal(arg); err == nil {
			if masked := l.redactor.String(string(encoded)); masked != string(encoded) {
				return masked
			}
			return json.RawMessage(encoded)
		}
	}
	return l.text(fmt.Sprintf("%+v", arg))
}

func (l *safeLogger) text(s string) any {
	s = l.redactor.String(s)
	// hclog spreads a value over several lines, and leaves a backslash before
	// a quote as it is, which would let a value close its own quotes.
	if !l.isJSON && (!printable(s) || strings.Contains(s, `\`)) {
		return hclog.Quote(s)
	}
	return s
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}
