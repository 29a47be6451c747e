// Package hooks runs what an operator has put around an apply: the guard's command
// before it, and after it the commit on a PAN-OS firewall and the after_apply command.
package hooks

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/state"
)

// defaultLimit bounds each step where the task has no timeout.
const defaultLimit = 15 * time.Minute

// HasAfterApply reports whether anything follows the task's applies.
func HasAfterApply(task config.Task, providers []config.Provider) bool {
	return len(task.AfterApply) > 0 || slices.ContainsFunc(providers, commits)
}

func commits(p config.Provider) bool { return p.Name == "panos" && p.AutoCommit }

// AfterApply makes the commits, and then runs the command. It may be repeated for the same run.
func AfterApply(ctx context.Context, task config.Task, providers []config.Provider, run state.Run, output io.Writer) error {
	limit := cmp.Or(task.Timeout, defaultLimit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took longer than %s", limit))
	defer cancel()
	taskEnv := map[string]string{}
	for _, p := range providers {
		maps.Copy(taskEnv, p.TaskEnv)
	}
	for _, p := range providers {
		if !commits(p) {
			continue
		}
		process := providerProcess{block: p, dir: task.WorkingDir, taskEnv: taskEnv, ran: run.Versions}
		if err := commit(ctx, process, task.Name, output); err != nil {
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
	var printed runlog.Output
	err = execute(ctx, command{
		Words: task.AfterApply, Dir: task.WorkingDir, Env: []string{"LOCKSTEP_TASK=" + task.Name, "LOCKSTEP_RUN=" + run.ID},
		Stdin: append(document, '\n'), Output: io.MultiWriter(output, &printed),
	})
	if err == nil {
		return nil
	}
	failed := failure.New(failure.AfterApplyFailed, "the after_apply command %s failed: %v", task.AfterApply[0], cmp.Or(context.Cause(ctx), err))
	lines := evidenceIn(printed.Bytes())
	failed.Evidence = lines[max(len(lines)-5, 0):]
	return failed
}
