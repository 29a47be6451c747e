package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

func waitCommand(term *terminal, flags *flag.FlagSet) command {
	live := flags.Bool("live", false, "Wait until every task that watches an instance has it on its device, as Consul has it.")
	gone := flags.Bool("gone", false, "Wait until no task has an instance.")
	tasks := repeatedFlag(flags, "task", "Go only by the task or set with this `NAME`. May be repeated.")
	labels := repeatedFlag(flags, "label", "Go only by the tasks with this label, as `NAME=VALUE`. May be repeated.")
	timeout := flags.Duration("timeout", 5*time.Minute, "Give up after this `DURATION`. With 0, look once.")
	asJSON := jsonFlag(flags)
	return withClient(flags, command{
		synopsis: "Wait until instances are on the devices, or gone from them",
		help: "For a deploy. An instance is given by its ID, its key or ADDRESS:PORT. " +
			"Exits 11 at the timeout, with each task's reason, and 14 for a name that is ambiguous or, with -gone, unknown.",
		args: "INSTANCE...",
	}, func(ctx context.Context, client *api.Client, instances []string) error {
		query := api.GateQuery{Goal: placement.Live, Instances: instances, Tasks: *tasks, Labels: *labels}
		switch {
		case *live && *gone:
			return badFlag("-live and -gone don't go together")
		case *timeout < 0:
			return badFlag("-timeout can't be negative")
		case *gone:
			query.Goal = placement.Gone
		case !*live:
			return missingFlag("-live or -gone is required")
		}

		answer, err := awaitGate(ctx, client, query, time.Now().Add(*timeout))
		switch {
		case api.IsBadRequest(err):
			return exitWith(exitBadFlag, err)
		case err != nil:
			return err
		case *asJSON:
			err = term.printJSON(answer)
		default:
			printVerdicts(term, query.Goal, answer.Instances)
		}
		switch {
		case answer.IsHopeless():
			return exitWith(exitBadFlag, nil) // the verdicts say why
		case !answer.Success:
			return exitWith(exitFailed, fmt.Errorf("not every instance was %s within %s", query.Goal, *timeout))
		}
		return err
	})
}

// awaitGate asks until the answer is final, and goes on through a restart of the daemon.
func awaitGate(ctx context.Context, client *api.Client, query api.GateQuery, deadline time.Time) (api.GateAnswer, error) {
	const (
		longestRequest = 30 * time.Second // which a proxy on the way will bear
		grace          = api.GateOverrun + 2*time.Second
		pause          = 50 * time.Millisecond
	)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(grace))
	defer cancel()
	for {
		query.Wait = min(max(time.Until(deadline), time.Millisecond), longestRequest)
		answer, err := client.Gate(ctx, query)
		if answer.IsFinal() || api.IsRefusal(err) || !time.Now().Before(deadline) || !wait.Sleep(ctx, pause) {
			return answer, err
		}
	}
}

func printVerdicts(term *terminal, goal placement.Goal, verdicts []placement.Verdict) {
	for _, v := range verdicts {
		switch {
		case v.Result == placement.Reached && goal == placement.Live:
			term.printf("%s is live in %s.\n", v.Instance, strings.Join(v.Tasks, ", "))
		case v.Result == placement.Reached:
			term.printf("%s is gone.\n", v.Instance)
		case v.Result == placement.Waiting:
			term.printf("%s is not %s:\n", v.Instance, goal)
		default:
			term.printf("%s is %s:\n", v.Instance, v.Result)
		}
		for _, o := range v.Obstacles {
			term.printf("  %s\n", o)
		}
	}
}
