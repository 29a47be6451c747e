// Package watchdog makes process groups that do not outlive the daemon, however it dies.
package watchdog

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// script reads a pipe from the daemon. If the pipe closes without a line, as it
// does when the daemon dies, it kills its process group.
const script = `trap "" INT TERM HUP; echo; read -r _ || kill -KILL 0`

// Watchdog leads the process group of one command, with all that the command starts.
type Watchdog struct {
	cmd      *exec.Cmd
	lifeline io.WriteCloser
	ready    io.Reader // gives a byte once the watchdog ignores interrupts
}

// Start makes a process group. The watchdog inherits holder, if it is set.
func Start(holder *os.File) (*Watchdog, error) {
	w := &Watchdog{cmd: exec.Command("/bin/sh", "-c", script)} //nolint:noctx // it must outlive any context
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	w.cmd.Env = []string{}
	if holder != nil {
		w.cmd.ExtraFiles = []*os.File{holder}
	}
	var err error
	if w.lifeline, err = w.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if w.ready, err = w.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	return w, w.cmd.Start()
}

// Group is the ID of the group, for the command to join.
func (w *Watchdog) Group() int { return w.cmd.Process.Pid }

// Interrupt signals the whole group: Terraform 0.13 hears nothing less.
func (w *Watchdog) Interrupt() {
	_, _ = w.ready.Read(make([]byte, 1))
	_ = syscall.Kill(-w.Group(), syscall.SIGINT)
}

// Kill kills the whole group.
func (w *Watchdog) Kill() { _ = syscall.Kill(-w.Group(), syscall.SIGKILL) }

// Spare lets what is left of the group outlive Close.
func (w *Watchdog) Spare() { _, _ = w.lifeline.Write([]byte("\n")) }

// Close ends the watchdog, which takes the group with it unless that was spared.
func (w *Watchdog) Close() {
	_ = w.lifeline.Close()
	_ = w.cmd.Wait()
}
