package driver

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Command is a person's own Terraform command.
type Command struct {
	Args      []string
	Providers []config.Provider
	// Snapshot is asked only if the folder has to be rendered first.
	Snapshot       func() (snapshot.Snapshot, error)
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Exec runs a command in the task's folder, and returns its exit code. Terraform
// stays in the caller's process group, so that it can use the terminal.
func (l *Locked) Exec(ctx context.Context, c Command) (code int, err error) {
	err = l.under(ctx, nil, func(ctx context.Context) error {
		l.setEnv(c.Providers)
		if err := l.prepareForExec(ctx, c); err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, l.engine.Path, c.Args...)
		cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = l.dir, c.Stdin, c.Stdout, c.Stderr
		cmd.Env = slices.DeleteFunc(l.env, func(entry string) bool { return entry == "TF_IN_AUTOMATION=1" })
		cmd.SysProcAttr = dieWithParent(&syscall.SysProcAttr{})
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		if l.held != nil {
			cmd.ExtraFiles = []*os.File{l.held}
		}

		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			return err
		}
		go func() {
			<-l.kill // Unlock closes it too
			_ = cmd.Process.Kill()
		}()
		err := cmd.Wait()
		l.secureErrored()
		if len(c.Args) > 0 && (c.Args[0] == "init" || c.Args[0] == "workspace") {
			_ = l.forgetInit() // it may have undone Lockstep's own
		}
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() && ctx.Err() == nil {
			code, err = exit.ExitCode(), nil
		}
		return err
	})
	return code, err
}

func (l *Locked) prepareForExec(ctx context.Context, c Command) (err error) {
	in := Input{Task: l.task, Providers: c.Providers}
	if readCache[initRecord](l.path(initRecordFile)).Fingerprint == l.fingerprint(in) {
		return nil
	}
	if in.Snapshot, err = c.Snapshot(); err != nil {
		return err
	}
	if l.backend.Consul != nil {
		if l.current, err = l.readState(ctx); err == nil && !l.current.exists() {
			_, err = l.seed(ctx)
		}
		if err != nil {
			return err
		}
	}
	_, err = l.prepare(ctx, in)
	return err
}
