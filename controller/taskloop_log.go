package controller

import (
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

func logStart(log hclog.Logger, run state.Run) {
	args := []any{"run", run.ID, "trigger", run.Trigger.Kind}
	if changes := snapshot.Describe(run.Trigger.Deltas); changes != "" {
		args = append(args, "changes", changes)
	}
	if run.Trigger.By != "" {
		args = append(args, "by", run.Trigger.By)
	}
	log.Info("run started", args...)
}

func logRetry(log hclog.Logger, output io.Writer, run state.Run, pause time.Duration) {
	err := run.Attempts[len(run.Attempts)-1].Error
	log.Warn("the attempt failed, and will be repeated", "run", run.ID, "in", pause.Round(time.Millisecond), "code", err.Code, "error", err.Message)
	fmt.Fprintf(output, "Lockstep: attempt %d failed: %v\n", len(run.Attempts), err)
}

func logEnd(log hclog.Logger, run state.Run) {
	for _, doubt := range run.InDoubt {
		log.Warn("in doubt after an interrupted run", "run", run.ID, "address", doubt.Address, "id", doubt.ID, "reason", doubt.Reason, "command", doubt.Command)
	}
	for _, address := range run.Settled {
		log.Info("no longer in doubt", "run", run.ID, "address", address)
	}
	if run.Trigger.Kind == state.TriggerRecovered {
		log.Warn("an earlier run was interrupted", append([]any{"run", run.ID}, errorFields(run.Error)...)...)
		return
	}
	args := append([]any{"run", run.ID, "took", run.End.Sub(run.Start).Round(time.Millisecond)}, errorFields(run.Error)...)
	if run.Error != nil {
		args = append(args, "advice", run.Error.Advice)
	}
	args = append(args, "added", run.Counts.Add, "changed", run.Counts.Change, "destroyed", run.Counts.Destroy)
	switch run.Result {
	case state.Succeeded:
		log.Info("run succeeded", args...)
	case state.Failed:
		log.Error("run failed", args...)
	default:
		log.Warn("run "+string(run.Result), args...)
	}
}

func logLine(log hclog.Logger, line machine.Log) {
	var args []any
	for _, field := range line.Fields {
		args = append(args, field)
	}
	log.Log(hclog.LevelFromString(string(line.Level)), line.Message, append(args, errorFields(line.Err)...)...)
}

func errorFields(err *failure.Error) []any {
	if err == nil {
		return nil
	}
	return []any{"code", err.Code, "error", err.Message, "evidence", err.Evidence}
}
