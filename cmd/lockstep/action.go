package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// atOnce is how many tasks a command has requests open for. The daemon keeps to its own limits too.
const atOnce = 16

// action is something that a command does to one task, or to each of many.
type action struct {
	verb string
	// isUnasked says that no proposal for a single task has a question.
	isUnasked bool
	// dependentsFirst has each of many tasks wait for those of them that depend on it.
	dependentsFirst bool
	// skips, if set, says why one of many tasks is left out, or returns "".
	skips func(api.TaskStatus) string
	// propose shows what would be done to a task, and changes nothing.
	propose func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error)
}

// proposal is an action on one task, bound to what was shown.
type proposal struct {
	question string // for a single task; with none, it goes ahead
	do       func(*terminal) error
}

// nothingToDo is an error for a task that was named, and no more than a note for one of many.
type nothingToDo string

func (n nothingToDo) Error() string { return string(n) }

// actor carries a command's action out on the tasks that its line selects.
type actor struct {
	*selection
	term  *terminal
	flags *flag.FlagSet
	ask   func(question string, do func() error) error
}

func newActor(term *terminal, flags *flag.FlagSet) actor {
	return actor{selection: selectionFlags(flags), term: term, flags: flags, ask: consent(term, flags)}
}

// has reports whether the command has a boolean flag, and it was given.
func (a actor) has(name string) bool {
	f := a.flags.Lookup(name)
	return f != nil && f.Value.String() == "true"
}

func (a actor) asks() bool { return !a.has("auto-approve") }

// command completes one that has no more to do than its action.
func (a actor) command(cmd command, act action) command {
	return a.commandWith(cmd, func(ctx context.Context, client *api.Client) error { return a.carryOut(ctx, client, act) })
}

func (a actor) commandWith(cmd command, run func(context.Context, *api.Client) error) command {
	cmd.args = "[NAME]"
	cmd.help += "\n\nWith -label, -set or -all, it shows what it covers, asks once, and reports each task's outcome. It exits 11 if any has failed."
	return acting(a.flags, cmd, func(ctx context.Context, client *api.Client, args []string) error {
		if err := a.complete(args); err != nil {
			return err
		}
		return run(ctx, client)
	})
}

func (a actor) carryOut(ctx context.Context, client *api.Client, act action) error {
	if a.isMany() {
		tasks, err := a.list(ctx, client)
		if err != nil {
			return err
		}
		return a.carryOutOnMany(ctx, client, act, tasks)
	}
	if !act.isUnasked {
		act = a.namingOverrides(act)
	}
	p, err := act.propose(ctx, client, a.term, a.name)
	switch {
	case err != nil:
		return err
	case p.question == "":
		return p.do(a.term)
	}
	return a.ask(p.question, func() error { return p.do(a.term) })
}

func (a actor) carryOutOnMany(ctx context.Context, client *api.Client, act action, tasks []api.TaskStatus) error {
	document := *a.term
	if a.term.owesJSON { // stdout has nothing else then
		a.term.stdout = a.term.stderr
		defer func() { *a.term = document }()
	}
	jobs := proposeAll(ctx, client, a.term, a.namingOverrides(act), tasks)
	report := func() error { return reportAll(&document, jobs) }
	covered := jobs.pending()
	if len(covered) == 0 {
		return report()
	}
	a.term.printf("This covers %s: %s.\n", plural(len(covered), "task"), covered)
	err := a.ask(fmt.Sprintf("Do you want to %s %s?", act.verb, plural(len(covered), "task")), func() error {
		if act.dependentsFirst {
			covered.doDependentsFirst()
		} else {
			covered.do()
		}
		return report()
	})
	if err == nil && document.owesJSON { // it was declined
		return report()
	}
	return err
}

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

// note takes in how a stage of the job has ended.
func (j *job) note(err error) {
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
	shown := wait.Map(all, atOnce, func(j *job) string {
		if act.skips != nil && act.skips(j.task) != "" {
			j.note(nothingToDo(act.skips(j.task)))
			return ""
		}
		var text bytes.Buffer
		var err error
		j.proposal, err = act.propose(ctx, client, &terminal{stdout: &text, stderr: &text}, j.Task)
		j.note(err)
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
	wait.Map(all, atOnce, func(j *job) struct{} {
		var text bytes.Buffer
		err := j.do(&terminal{stdout: &text, stderr: &text})
		j.Outcome, j.Detail = done, strings.TrimSpace(text.String())
		j.note(err)
		return struct{}{}
	})
}

// doDependentsFirst goes in rounds. It ends, since tasks never depend on each other in a circle.
func (all jobs) doDependentsFirst() {
	for next := all.unneeded(); len(next) > 0; next = all.pending().unneeded() {
		next.do()
	}
}

// unneeded returns those on whose tasks none of the others depends.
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
	if term.owesJSON {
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

// running makes a proposal's work of a request that waits for a run.
func running(request func() (state.Run, error)) func(*terminal) error {
	return func(term *terminal) error {
		run, err := request()
		if err != nil {
			return err
		}
		return printRun(term, run)
	}
}

// skipIf returns the reason if the condition holds.
func skipIf(condition bool, reason string) string {
	if condition {
		return reason
	}
	return ""
}

func skipDisabled(task api.TaskStatus) string { return skipIf(!task.Enabled, "it is disabled") }
