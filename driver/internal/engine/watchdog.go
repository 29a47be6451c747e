package engine

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// watchdogScript reads a pipe from the daemon. If the pipe closes without a
// line, as it does when the daemon dies, it kills its process group.
const watchdogScript = `trap "" INT TERM HUP; echo; read -r _ || kill -KILL 0`

// watchdog leads the process group of one command: the launcher, Terraform, its
// providers and its provisioners.
type watchdog struct {
	cmd      *exec.Cmd
	lifeline io.WriteCloser
	ready    io.Reader // gives a byte once the watchdog ignores interrupts
}

// startWatchdog makes a process group. The watchdog inherits holder, if it is set.
func startWatchdog(holder *os.File) (*watchdog, error) {
	w := &watchdog{cmd: exec.Command("/bin/sh", "-c", watchdogScript)} //nolint:noctx // it must outlive any context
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

func (w *watchdog) group() int { return w.cmd.Process.Pid }

// interrupt signals the whole group: Terraform 0.13 hears nothing less.
func (w *watchdog) interrupt() {
	_, _ = w.ready.Read(make([]byte, 1))
	_ = syscall.Kill(-w.group(), syscall.SIGINT)
}

func (w *watchdog) kill() { _ = syscall.Kill(-w.group(), syscall.SIGKILL) }

// spare lets what is left of the group outlive close.
func (w *watchdog) spare() { _, _ = w.lifeline.Write([]byte("\n")) }

// close ends the watchdog, which takes the group with it unless that was spared.
func (w *watchdog) close() {
	_ = w.lifeline.Close()
	_ = w.cmd.Wait()
}
