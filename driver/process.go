package driver

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// watchdog leads Terraform's process group, and reads a pipe from the daemon.
// If the pipe closes without a line, the daemon has died, and it kills the
// group: Terraform, its providers and its provisioners.
const watchdog = `trap "" INT TERM HUP; echo; read -r _ || kill -KILL 0`

// errKilled marks a process that had no chance to save its state.
var errKilled = errors.New("killed")

// supervise runs cmd in a process group of its own. When ctx ends the group is
// interrupted, so that Terraform saves its state; when kill closes, it is
// killed. The processes inherit held, if it is set.
//
// terraform-exec can't do this: it signals Terraform alone, which 0.13 does not
// hear and which leaves providers running.
func supervise(ctx context.Context, cmd *exec.Cmd, kill <-chan struct{}, held *os.File) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if held != nil {
		cmd.ExtraFiles = []*os.File{held}
	}
	guard := exec.Command("/bin/sh", "-c", watchdog) //nolint:noctx // it must outlive ctx
	guard.SysProcAttr, guard.ExtraFiles, guard.Env = &syscall.SysProcAttr{Setpgid: true}, cmd.ExtraFiles, []string{}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return err
	}
	ready, err := guard.StdoutPipe()
	if err != nil {
		return err
	}
	if err := guard.Start(); err != nil {
		return err
	}
	group := guard.Process.Pid
	defer func() {
		_ = lifeline.Close()
		_ = guard.Wait()
	}()

	// The signal for a parent's death is tied to the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = dieWithParent(&syscall.SysProcAttr{Setpgid: true, Pgid: group})
	cmd.WaitDelay = time.Second // a provisioner's child may keep the pipes open
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	for interrupt := ctx.Done(); ; {
		select {
		case <-interrupt:
			interrupt = nil
			_, _ = ready.Read(make([]byte, 1)) // the watchdog now ignores the signal
			_ = syscall.Kill(-group, syscall.SIGINT)
		case <-kill:
			kill = nil
			_ = syscall.Kill(-group, syscall.SIGKILL)
		case err := <-exited:
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return errors.Join(err, errKilled)
			}
			if interrupt == nil && ctx.Err() != nil {
				return errors.Join(err, context.Cause(ctx)) // 0.13 exits 0 with its work half done
			}
			// It ended by itself. A server that a provisioner started may stay.
			_, _ = lifeline.Write([]byte("\n"))
			if errors.Is(err, exec.ErrWaitDelay) {
				return nil
			}
			return err
		}
	}
}
