package providerhost

import (
	"bytes"
	"cmp"
	"io"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
)

const (
	maxLine    = 64 << 10
	maxBacklog = 8 << 10
	crashLevel = hclog.Error + 1 // above whatever is asked for
)

var (
	jsonLevel  = regexp.MustCompile(`^\{.*?"@level":\s*"(\w+)"`)
	textLevel  = regexp.MustCompile(`^(\d{4}[/-]\d\d[/-]\d\d[ T]\S+ +)?(?:\[(TRACE|DEBUG|INFO|WARN|ERROR)\])?`)
	crashStart = regexp.MustCompile(`^(panic: |fatal error: |SIG[A-Z]+: )`)
)

// requestedLogLevel is the level at which Terraform would show providers' logs.
func requestedLogLevel(folder Folder) hclog.Level {
	name := cmp.Or(folder.getenv("TF_LOG_PROVIDER"), folder.getenv("TF_LOG"))
	if name == "" || strings.EqualFold(name, "off") {
		return hclog.NoLevel
	}
	return cmp.Or(hclog.LevelFromString(name), hclog.Trace)
}

// output passes what a process prints to its run, line by line. Providers log
// secrets at every level, and leave the choice to the reader. So the run gets only
// the text of a crash, as from Terraform, unless TF_LOG asks for more.
type output struct {
	prefix string
	least  hclog.Level

	mu      sync.Mutex
	streams []*outputStream
	run     io.Writer // nil until the process has a run
	backlog []byte    // the first of what it printed until then
	first   []byte    // what it said before it had a run, outside its log: why it would not start
	panic   string    // the first line of its crash text
}

func newOutput(prog program) *output {
	return &output{prefix: "provider " + path.Base(prog.pkg.address) + ": ", least: cmp.Or(requestedLogLevel(prog.folder), crashLevel)}
}

// stream returns a writer for one of the process's streams.
func (o *output) stream() io.Writer {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := &outputStream{output: o}
	o.streams = append(o.streams, s)
	return s
}

func (o *output) attach(run io.Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.backlog) > 0 {
		_, _ = run.Write(o.backlog)
	}
	o.run, o.backlog, o.first = run, nil, nil
}

// flush writes the lines that never ended, and lets go of the run's writer.
func (o *output) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range o.streams {
		s.endLine()
	}
	o.run = nil
}

func (o *output) firstWords() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return cmp.Or(o.panic, string(o.first))
}

func (o *output) panicLine() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.panic
}

// print needs the lock.
func (o *output) print(line []byte) {
	text := append(append([]byte(o.prefix), line...), '\n')
	if o.run != nil {
		_, _ = o.run.Write(text) // a full disk must not stop the provider
	} else if len(o.backlog) < maxBacklog {
		o.backlog = append(o.backlog, text...)
	}
}

type outputStream struct {
	output *output
	line   []byte
	level  hclog.Level // of the last text entry, which may go on for lines
}

func (s *outputStream) Write(data []byte) (int, error) {
	s.output.mu.Lock()
	defer s.output.mu.Unlock()
	for part := range bytes.Lines(data) {
		part, ended := bytes.CutSuffix(part, []byte("\n"))
		s.line = append(s.line, part[:min(len(part), maxLine-len(s.line))]...)
		if ended {
			s.endLine()
		}
	}
	return len(data), nil
}

func (s *outputStream) endLine() {
	if len(s.line) == 0 {
		return
	}
	if s.level != crashLevel && crashStart.Match(s.line) {
		s.level, s.output.panic = crashLevel, string(s.line)
	}
	level := s.readLevel()
	if level == hclog.NoLevel && s.output.run == nil && len(s.output.first) < maxBacklog {
		s.output.first = append(append(s.output.first, s.line...), '\n')
	}
	if cmp.Or(level, hclog.Debug) >= s.output.least {
		s.output.print(s.line)
	}
	s.line = s.line[:0]
}

// readLevel returns the line's level, or none if it is no part of a log.
func (s *outputStream) readLevel() hclog.Level {
	if match := jsonLevel.FindSubmatch(s.line); match != nil {
		return hclog.LevelFromString(string(match[1]))
	}
	if match := textLevel.FindSubmatch(s.line); len(match[0]) > 0 {
		s.level = cmp.Or(hclog.LevelFromString(string(match[2])), hclog.Debug)
	}
	return s.level
}

// syncWriter lets a session's processes share the run's writer.
type syncWriter struct {
	mu     sync.Mutex
	writer io.Writer
}

func (w *syncWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writer.Write(data)
}
