// Package process ties things to the daemon's life, however that ends: process
// groups that die with it, and temporary folders that a later daemon can sweep.
package process

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// watchdogScript reads a pipe from the daemon. If the pipe closes without a line,
// as it does when the daemon dies, the script kills its process group.
const watchdogScript = `trap "" INT TERM HUP; echo; read -r _ || kill -KILL 0`

// Group is the process group of one command, with all that the command starts. A
// watchdog leads it. It is safe for concurrent use, and must be killed or released.
type Group struct {
	leader watchdog

	mu sync.Mutex
	// watchdogs is empty once they have been reaped, since the ID may then be another group's.
	watchdogs []watchdog
}

type watchdog struct {
	cmd      *exec.Cmd
	lifeline io.WriteCloser
	ready    io.Reader // gives a byte once the watchdog ignores interrupts
}

// NewGroup makes a process group. Its watchdog inherits held, if that is set.
func NewGroup(held *os.File) (*Group, error) {
	leader, err := startWatchdog(0, held)
	if err != nil {
		return nil, err
	}
	return &Group{leader: leader, watchdogs: []watchdog{leader}}, nil
}

func startWatchdog(group int, held *os.File) (w watchdog, err error) {
	w.cmd = exec.Command("/bin/sh", "-c", watchdogScript) //nolint:noctx // it must outlive any context
	w.cmd.Dir, w.cmd.Env = "/", []string{}
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	if held != nil {
		w.cmd.ExtraFiles = []*os.File{held}
	}
	if w.lifeline, err = w.cmd.StdinPipe(); err != nil {
		return w, err
	}
	if w.ready, err = w.cmd.StdoutPipe(); err != nil {
		return w, err
	}
	return w, w.cmd.Start()
}

// ID is for the command to join.
func (g *Group) ID() int { return g.leader.cmd.Process.Pid }

// Hold keeps a file open, and so its flock taken, for as long as the group lives.
// A group can't inherit a file that is newer than itself, so one more watchdog joins it.
func (g *Group) Hold(file *os.File) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.watchdogs) == 0 {
		return errors.New("the process has ended")
	}
	holder, err := startWatchdog(g.ID(), file)
	if err == nil {
		g.watchdogs = append(g.watchdogs, holder)
	}
	return err
}

// Interrupt signals the whole group: Terraform 0.13 hears nothing less. Call it once at most.
func (g *Group) Interrupt() {
	_, _ = g.leader.ready.Read(make([]byte, 1))
	g.mu.Lock()
	defer g.mu.Unlock()
	g.signal(syscall.SIGINT)
}

// Kill kills the whole group, unless it has been killed or released.
func (g *Group) Kill() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.signal(syscall.SIGKILL)
	g.reap()
}

// Release ends the watchdogs, and lets the rest of the group live on.
func (g *Group) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range g.watchdogs {
		_, _ = w.lifeline.Write([]byte("\n"))
	}
	g.reap()
}

func (g *Group) signal(signal syscall.Signal) {
	if len(g.watchdogs) > 0 {
		_ = syscall.Kill(-g.ID(), signal)
	}
}

func (g *Group) reap() {
	for _, w := range g.watchdogs {
		_ = w.lifeline.Close()
		_ = w.cmd.Wait()
	}
	g.watchdogs = nil
}
