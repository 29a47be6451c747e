package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	policyLimit    = 2 * time.Minute
	maxPolicyLines = 20
)

// AskPolicy has a task's guard.command judge a plan. It returns why the plan is held, or nil.
func AskPolicy(ctx context.Context, task config.Task, plan *state.Plan) *failure.Error {
	if len(task.GuardCommand) == 0 || !plan.HasChanges() {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, policyLimit, fmt.Errorf("it took longer than %s", policyLimit))
	defer cancel()
	var printed runlog.Output
	err := execute(ctx, command{Words: task.GuardCommand, Env: []string{"LOCKSTEP_TASK=" + task.Name}, Stdin: plan.JSON, Output: &printed})
	if err == nil {
		return nil
	}
	secrets := redact.New() // a policy often quotes the value that it objects to
	secrets.Add(plan.Secrets...)
	lines := evidenceIn([]byte(secrets.String(string(printed.Bytes()))))
	lines = lines[:min(len(lines), maxPolicyLines)]
	held := failure.New(failure.GuardTripped, "the guard's command %s could not judge the plan: %v", task.GuardCommand[0], cmp.Or(context.Cause(ctx), err))
	if exit, ended := errors.AsType[*exec.ExitError](err); ended && exit.Exited() {
		if len(lines) == 0 {
			lines = []string{exit.Error()}
		}
		held, lines = failure.New(failure.GuardTripped, "the guard's command refuses the plan: %s", lines[0]), lines[1:]
	}
	held.Evidence = lines
	return held.With("plan %s: %s", plan.ID, plan.Counts)
}
