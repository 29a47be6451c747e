package driver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// dataDir is Terraform's data folder in Lockstep's runs. It is not .terraform,
// because there the backend's own lock is off, and a person must not inherit that.
const dataDir = privateDir + "/data"

// folder is a root module in which Terraform is run.
type folder struct {
	*Driver
	task    config.Task
	dir     string
	backend config.Backend
	env     []string
	output  io.Writer       // takes text that may hold secrets, and masks it
	kill    <-chan struct{} // closed when an interrupted Terraform has had its time
	held    *os.File        // see holder
	spent   time.Duration   // inside the engine
	killed  bool
}

func (f *folder) path(parts ...string) string {
	return filepath.Join(append([]string{f.dir}, parts...)...)
}

func (f *folder) logger() hclog.Logger { return f.log.With("task", f.task.Name) }

// note tells the operator something, in the log and in the run's output.
func (f *folder) note(level hclog.Level, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	f.logger().Log(level, text)
	fmt.Fprintln(f.output, "Lockstep:", text)
}

// setEnv gives Terraform the daemon's environment, Consul's settings and each
// provider's task_env. Of two values for a name, the later counts.
func (f *folder) setEnv(providers []config.Provider) {
	// Terraform is short-lived, and spends much of that life collecting garbage.
	f.env = slices.Concat([]string{"GOGC=300"}, os.Environ(), f.own.Client.Env())
	for _, p := range providers {
		for _, name := range slices.Sorted(maps.Keys(p.TaskEnv)) {
			f.env = append(f.env, name+"="+p.TaskEnv[name])
		}
	}
	f.env = slices.DeleteFunc(f.env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "TF_WORKSPACE" || name == "NOTIFY_SOCKET" || name == persistVariable
	})
	f.env = append(f.env, "TF_DATA_DIR="+dataDir, "TF_IN_AUTOMATION=1", "CHECKPOINT_DISABLE=1", "PWD="+f.dir)
	if f.socketDir != "" {
		// Older plugins make their sockets in TMPDIR.
		f.env = append(f.env, "TF_DISABLE_PLUGIN_TLS=1", "PLUGIN_UNIX_SOCKET_DIR="+f.socketDir, "TMPDIR="+f.socketDir)
	}
}

// run runs a command that may take long or change things. It returns what the
// command reported, and a failure unless it succeeded.
func (f *folder) run(ctx context.Context, journal *recorder, args ...string) (*report, error) {
	ctx, kill, stop := f.limited(ctx)
	defer stop()
	r := &report{output: f.output, journal: journal, isJSON: slices.Contains(args, "-json")}
	stdout, stderr := &lineWriter{line: r.stdoutLine}, &lineWriter{line: r.stderrLine}
	cmd := exec.Command(f.engine.Path, args...) //nolint:noctx // supervise acts on ctx
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = f.dir, f.env, stdout, stderr

	f.logger().Debug("running "+f.engine.Name, "args", args)
	begun := time.Now()
	err := supervise(ctx, cmd, kill, f.held)
	f.spent += time.Since(begun)
	stdout.flush()
	stderr.flush()
	f.killed = f.killed || errors.Is(err, errKilled)
	if err == nil && !r.interrupted {
		return r, nil
	}

	r.classify(failure.NewClassifier(f.task.Retry.On, f.task.Retry.Never), f.redactor)
	_, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		r.interrupted = true
		return r, failure.From(context.Cause(ctx), failure.Interrupted)
	case r.interrupted:
		return r, failure.New(failure.Interrupted, "%s was interrupted from outside", f.engine.Name)
	case errors.Is(err, errKilled):
		return r, failure.New(failure.Interrupted, "%s was killed from outside, perhaps for lack of memory", f.engine.Name).With("%v", cmd.ProcessState)
	case !exited:
		return r, failure.New(failure.HostError, "starting %s: %v", f.engine.Name, err)
	case len(r.failures) == 0:
		return r, failure.New(failure.ApplyFailed, "%s %s failed without saying why: %v", f.engine.Name, args[0], err)
	}
	return r, failure.Combine(r.failures)
}

// limited applies the task's timeout, which interrupts as a stop does.
func (f *folder) limited(ctx context.Context) (_ context.Context, kill <-chan struct{}, stop func()) {
	if f.task.Timeout == 0 {
		return ctx, f.kill, func() {}
	}
	late := failure.New(failure.TimedOut, "%s ran for longer than the task's timeout of %s", f.engine.Name, f.task.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, f.task.Timeout, late)
	over, end := context.WithTimeout(context.Background(), f.task.Timeout+f.cfg.ShutdownTimeout)
	go func() {
		defer end()
		select {
		case <-f.kill:
		case <-over.Done():
		}
	}()
	return ctx, over.Done(), func() { cancel(); end() }
}

// lineWriter hands on whole lines. It never fails, since Terraform would hang.
type lineWriter struct {
	line    func(string)
	pending []byte
}

const maxLine = 4 << 20

func (w *lineWriter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		if w.pending = append(w.pending, part...); part[len(part)-1] == '\n' || len(w.pending) > maxLine {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if len(w.pending) > 0 {
		w.line(strings.TrimRight(string(w.pending), "\r\n"))
		w.pending = w.pending[:0]
	}
}
