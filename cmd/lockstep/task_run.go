package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
)

func taskRunCommand(term *terminal, flags *flag.FlagSet) command {
	jsonFlag(flags)
	a := newActor(term, flags).withOverrideFlag()
	return a.commandWith(command{
		synopsis: "Run a task now",
		help: "Runs a task now, even if nothing has changed, and waits for the result. Guards still apply. " +
			"At a terminal it plans first and, if that would destroy anything, shows the plan and asks. Of many tasks, it shows each such plan.",
	}, func(ctx context.Context, client *api.Client) error {
		run := action{verb: "run", skips: skipDisabled, propose: proposeRun, neverAsks: true}
		if a.asksPerson() || a.isMany() && a.asks() {
			run.propose, run.neverAsks = proposePlannedRun, false
		}
		return a.carryOut(ctx, client, run)
	})
}

func proposeRun(ctx context.Context, client *api.Client, _ *terminal, name string) (proposal, error) {
	return proposal{do: func(term *terminal) error {
		run, err := client.Run(ctx, name)
		switch {
		case err != nil:
			return err
		case !term.jsonPending:
			return printRun(term, run)
		}
		if err := term.printJSON(run); err != nil || run.Error == nil {
			return err
		}
		return exitWith(exitFailed, nil)
	}}, nil
}

// proposePlannedRun is proposeRun with a question, if the run may destroy something.
func proposePlannedRun(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
	if _, err := client.Task(ctx, name); err != nil { // or a wrong name would look like a plan that has failed
		return proposal{}, err
	}
	mayDestroy, err := previewDestroys(ctx, client, term, name)
	if err != nil {
		return proposal{}, err
	}
	p, err := proposeRun(ctx, client, term, name)
	if mayDestroy {
		p.question = fmt.Sprintf("Do you want to run task %q?", name)
	}
	return p, err
}

// previewDestroys plans a task's next run, and prints the plan if it destroys or forgets anything. A plan
// that fails is only a warning, and may destroy: the run may be the very thing that mends the task.
func previewDestroys(ctx context.Context, client *api.Client, term *terminal, name string) (mayDestroy bool, _ error) {
	switch inspection, err := client.PlanRun(ctx, name, api.Decision{}); {
	case api.IsDenied(err):
		return false, err
	case err != nil:
		term.warnf(planFailedWarning, err)
	case inspection.Counts.Lost() > 0:
		printPlan(term, inspection)
	default:
		return false, nil
	}
	return true, nil
}

const planFailedWarning = "it is not known what this would destroy, since the plan failed: %v"
