package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine/launcher"
	"github.com/lockstep-sync/lockstep/internal/process"
)

// launch is one start of Terraform, through the launcher and under a watchdog.
type launch struct {
	spec   launcher.Spec   // but for its Group and Holder
	holder *os.File        // may be nil
	kill   <-chan struct{} // closed when an interrupted Terraform has had its time
	stderr func(line string)
	log    hclog.Logger
	name   string // of the engine, for the log
}

// exitError is a Terraform that started, and did not succeed.
type exitError struct {
	status string // such as "exit status 1"
	killed bool   // by a signal or a crash, so that it had no chance to save its state
}

func (e *exitError) Error() string { return e.status }

// supervise calls run, which must run the launcher to its end with the given
// environment and stderr. When ctx ends, Terraform's process group is
// interrupted, so that it saves its state; when kill closes, the group is killed.
func (l launch) supervise(ctx context.Context, run func(env map[string]string, stderr io.Writer) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	group, err := process.NewGroup(l.holder)
	if err != nil {
		return err
	}
	defer group.Kill()
	l.spec.Group = group.ID()
	if l.holder != nil {
		l.spec.Holder = l.holder.Name()
	}

	// A signal from before Terraform has started would be lost, so it waits until then.
	var signals *signaller
	var last launcher.Status
	stderr := &LineWriter{Line: func(line string) {
		text, status, found := launcher.CutStatus(line)
		if !found || text != "" {
			l.stderr(text)
		}
		if found {
			last = status
		}
		if status.Kind == launcher.Started && signals == nil {
			l.log.Debug("running "+l.name, "args", strings.Split(status.Text, "\x00"))
			signals = startSignaller(group, ctx.Done(), l.kill)
		}
	}}

	// The signal for a parent's death is tied to the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = run(l.spec.Environ(), stderr)
	stderr.Flush()
	interrupted := signals != nil && signals.stop()

	switch last.Kind {
	case launcher.Succeeded:
	case launcher.Failed:
		err = &exitError{status: last.Text}
	case launcher.Killed:
		return &exitError{status: last.Text, killed: true}
	case launcher.Started: // the launcher was killed, and Terraform with it
		return &exitError{status: statusOf(err), killed: true}
	case launcher.NotStarted:
		return errors.New(last.Text)
	default:
		return fmt.Errorf("its launcher failed: %s", statusOf(err))
	}
	if interrupted {
		return errors.Join(err, context.Cause(ctx)) // 0.13 exits 0 with its work half done
	}
	group.Release() // it ended by itself, so a server that a provisioner started may stay
	return err
}

// statusOf leaves out the copy of stderr that terraform-exec adds to an error.
func statusOf(err error) string {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.Error()
	}
	return fmt.Sprint(err)
}

// signaller passes an interrupt and a kill on to a process group.
type signaller struct {
	stopped     chan struct{}
	running     sync.WaitGroup
	interrupted bool
}

func startSignaller(group *process.Group, interrupt, kill <-chan struct{}) *signaller {
	s := &signaller{stopped: make(chan struct{})}
	s.running.Go(func() {
		for {
			select {
			case <-interrupt:
				interrupt, s.interrupted = nil, true
				group.Interrupt()
			case <-kill:
				kill = nil
				group.Kill()
			case <-s.stopped:
				return
			}
		}
	})
	return s
}

// stop reports whether the group was interrupted.
func (s *signaller) stop() bool {
	close(s.stopped)
	s.running.Wait()
	return s.interrupted
}
