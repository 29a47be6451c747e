package engine

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/engine/launcher"
)

// Interactive runs a person's own command, and returns its exit code.
//
// This alone goes through neither terraform-exec, which takes no free arguments
// and no stdin, nor the launcher: Terraform must stay in the caller's process
// group and keep its files, so that it can use the terminal.
func (t *Terraform) Interactive(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	cmd := exec.CommandContext(ctx, t.Engine.Binary.Path, args...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = t.Dir, stdin, stdout, stderr
	cmd.Env = slices.DeleteFunc(slices.Clone(t.Env), func(entry string) bool { return entry == "TF_IN_AUTOMATION=1" })
	cmd.SysProcAttr = launcher.DieWithParent()
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	if t.Holder != nil {
		cmd.ExtraFiles = []*os.File{t.Holder}
	}

	runtime.LockOSThread() // for DieWithParent
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer context.AfterFunc(t.kill(), func() { _ = cmd.Process.Kill() })()
	err := cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() && ctx.Err() == nil {
		return exit.ExitCode(), nil
	}
	return 0, err
}
