package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// This file does one action to many tasks, and reports the outcome of each.

// maxOpenRequests is how many tasks a command has requests open for. The daemon keeps to its own limits too.
const maxOpenRequests = 16

// job is an action on one of many tasks.
type job struct {
	Task    string         `json:"task"`
	Outcome outcome        `json:"outcome"`
	Detail  string         `json:"detail"`
	Code    failure.Code   `json:"code,omitempty"`
	task    api.TaskStatus // as it was listed
	proposal
}

type outcome string

const (
	pending outcome = "pending"
	done    outcome = "done"
	skipped outcome = "skipped"
	failed  outcome = "failed"
)

// setError marks the job as skipped or failed, unless err is nil.
func (j *job) setError(err error) {
	if reason, ok := errors.AsType[nothingToDo](err); ok {
		j.Outcome, j.Detail = skipped, string(reason)
	} else if err != nil {
		j.Outcome, j.Detail, j.Code = failed, strings.TrimSpace(j.Detail+"\n"+err.Error()), failure.CodeOf(err)
	}
}

type jobs []*job

// proposeAll prints what each task's proposal shows, and why any task is left out.
func proposeAll(ctx context.Context, client *api.Client, term *terminal, act action, tasks []api.TaskStatus) jobs {
	all := make(jobs, len(tasks))
	for i, task := range tasks {
		all[i] = &job{Task: task.TaskName, Outcome: pending, task: task}
	}
	shown := wait.Map(all, maxOpenRequests, func(j *job) string {
		if act.skips != nil && act.skips(j.task) != "" {
			j.setError(nothingToDo(act.skips(j.task)))
			return ""
		}
		var text bytes.Buffer
		var err error
		j.proposal, err = act.propose(ctx, client, &terminal{stdout: &text, stderr: &text}, j.Task)
		j.setError(err)
		if j.Outcome == failed {
			explain(&text, err)
		}
		return text.String()
	})
	for i, text := range shown {
		if text != "" {
			term.printf("==> %s\n%s\n\n", all[i].Task, strings.TrimSpace(text))
		}
	}
	return all
}

// do carries the proposals out.
func (all jobs) do() {
	wait.Map(all, maxOpenRequests, func(j *job) struct{} {
		var text bytes.Buffer
		err := j.do(&terminal{stdout: &text, stderr: &text})
		j.Outcome, j.Detail = done, strings.TrimSpace(text.String())
		j.setError(err)
		return struct{}{}
	})
}

// doDependentsFirst goes in rounds. It ends, since tasks never depend on each other in a circle.
func (all jobs) doDependentsFirst() {
	for next := all.unneeded(); len(next) > 0; next = all.pending().unneeded() {
		next.do()
	}
}

// unneeded returns the jobs whose tasks no other job's task depends on.
func (all jobs) unneeded() jobs {
	return slices.DeleteFunc(slices.Clone(all), func(j *job) bool {
		return slices.ContainsFunc(all, func(other *job) bool { return slices.Contains(other.task.DependsOn, j.Task) })
	})
}

func (all jobs) pending() jobs { return all.with(pending) }

func (all jobs) with(wanted outcome) (found jobs) {
	for _, j := range all {
		if j.Outcome == wanted {
			found = append(found, j)
		}
	}
	return found
}

func (all jobs) String() string {
	names := make([]string, len(all))
	for i, j := range all {
		names[i] = j.Task
	}
	return strings.Join(names, ", ")
}

// reportAll prints each task's outcome, and fails if any has.
func reportAll(term *terminal, all jobs) (err error) {
	failures := all.with(failed)
	if term.jsonPending {
		err = term.printJSON(struct {
			Success bool `json:"success"`
			Tasks   jobs `json:"tasks"`
		}{len(failures) == 0, all})
	} else {
		rows := [][]string{{"TASK", "OUTCOME", "DETAIL"}}
		for _, j := range all {
			rows = append(rows, []string{j.Task, string(j.Outcome), j.Detail})
		}
		err = term.table(rows)
	}
	if len(failures) > 0 {
		return fmt.Errorf("%d of %s failed: %s", len(failures), plural(len(all), "task"), failures)
	}
	return err
}
