// Package afterapply does what follows a successful apply: the commit on a
// PAN-OS firewall, and the task's after_apply command.
package afterapply

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/watchdog"
	"github.com/lockstep-sync/lockstep/state"
)

// defaultLimit bounds each step where the task has no timeout.
const defaultLimit = 15 * time.Minute

// Needed reports whether anything follows the task's applies.
func Needed(task config.Task, providers []config.Provider) bool {
	return len(task.AfterApply) > 0 || slices.ContainsFunc(providers, commits)
}

func commits(p config.Provider) bool { return p.Name == "panos" && p.AutoCommit }

// Run carries out every step. It may be repeated for the same run.
func Run(ctx context.Context, task config.Task, providers []config.Provider, run state.Run, output io.Writer) error {
	limit := cmp.Or(task.Timeout, defaultLimit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took longer than %s", limit))
	defer cancel()
	for _, p := range providers {
		if !commits(p) {
			continue
		}
		if err := commit(ctx, p, task.Name, output); err != nil {
			return failure.New(failure.AfterApplyFailed, "the commit on the firewall failed: %v", cmp.Or(context.Cause(ctx), err))
		}
	}
	if len(task.AfterApply) == 0 {
		return nil
	}
	return runCommand(ctx, task, run, output)
}

func runCommand(ctx context.Context, task config.Task, run state.Run, output io.Writer) error {
	document, err := json.Marshal(run)
	if err != nil {
		return err
	}
	program := task.AfterApply[0]
	if strings.ContainsRune(program, filepath.Separator) {
		program, _ = filepath.Abs(program) // as with a module, from the daemon's folder
	}
	dog, err := watchdog.Start(nil)
	if err != nil {
		return err
	}
	defer dog.Close()
	var printed state.Output
	cmd := exec.CommandContext(ctx, program, task.AfterApply[1:]...)
	cmd.Dir, cmd.Stdin = task.WorkingDir, bytes.NewReader(append(document, '\n'))
	cmd.Env = append(os.Environ(), "LOCKSTEP_TASK="+task.Name, "LOCKSTEP_RUN="+run.ID)
	cmd.Stdout = io.MultiWriter(output, &printed)
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: dog.Group()}
	cmd.Cancel = func() error {
		dog.Kill()
		return nil
	}
	cmd.WaitDelay = time.Second // it may leave a server running that has its pipes

	err = cmd.Run()
	dog.Spare()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	failed := failure.New(failure.AfterApplyFailed, "the after_apply command %s failed: %v", task.AfterApply[0], cmp.Or(context.Cause(ctx), err))
	lines := strings.FieldsFunc(string(printed.Bytes()), func(r rune) bool { return r == '\n' })
	for _, line := range lines[max(len(lines)-5, 0):] {
		if len(line) <= 1000 { // one cut short might show part of a secret
			failed = failed.With("%s", line)
		}
	}
	return failed
}
