package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/state"
)

// action is something that a command does to one task, or to each of many.
type action struct {
	verb string
	// neverAsks says that no proposal for a single task has a question.
	neverAsks bool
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
	consent
	flags    *flag.FlagSet
	override bool
}

func newActor(term *terminal, flags *flag.FlagSet) *actor {
	return &actor{selection: selectionFlags(flags), consent: consentFlag(term, flags), flags: flags}
}

// command completes a command that only carries out an action.
func (a *actor) command(cmd command, act action) command {
	return a.commandWith(cmd, func(ctx context.Context, client *api.Client) error { return a.carryOut(ctx, client, act) })
}

// commandWith completes a command that chooses its action once the flags are read.
func (a *actor) commandWith(cmd command, run func(context.Context, *api.Client) error) command {
	cmd.args = "[NAME]"
	cmd.help += "\n\nWith -label, -set or -all, it shows what it covers, asks once, and reports each task's outcome. It exits 11 if any has failed."
	return withAuditedClient(a.flags, cmd, func(ctx context.Context, client *api.Client, args []string) error {
		if err := a.complete(args); err != nil {
			return err
		}
		client.Override = a.override
		return run(ctx, client)
	})
}

func (a *actor) carryOut(ctx context.Context, client *api.Client, act action) error {
	if a.isMany() {
		tasks, err := a.list(ctx, client)
		if err != nil {
			return err
		}
		return a.carryOutOnMany(ctx, client, act, tasks)
	}
	if !act.neverAsks {
		act = a.namingOverrides(act)
	}
	p, err := act.propose(ctx, client, a.term, a.name)
	switch {
	case err != nil:
		return err
	case p.question == "":
		return p.do(a.term)
	}
	return a.ask(ctx, p.question, func() error { return p.do(a.term) })
}

func (a *actor) carryOutOnMany(ctx context.Context, client *api.Client, act action, tasks []api.TaskStatus) error {
	document := *a.term
	if a.term.jsonPending { // stdout has nothing else then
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
	err := a.ask(ctx, fmt.Sprintf("Do you want to %s %s?", act.verb, plural(len(covered), "task")), func() error {
		if act.dependentsFirst {
			covered.doDependentsFirst()
		} else {
			covered.do()
		}
		return report()
	})
	if err == nil && document.jsonPending { // it was declined
		return report()
	}
	return err
}

// awaitingRun returns a proposal's do for a request that waits for a run. It prints how that run has ended.
func awaitingRun(request func() (state.Run, error)) func(*terminal) error {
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
