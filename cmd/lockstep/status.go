package main

import (
	"context"
	"flag"
	"maps"
	"slices"
	"strconv"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
)

func statusCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON := jsonFlag(flags)
	return withClient(flags, command{
		synopsis: "Show how the daemon and its tasks stand",
		help:     "Shows Consul's health, the members of a cluster, and each task.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		overall, err := client.Overall(ctx)
		if err != nil {
			return err
		}
		cluster, err := client.Cluster(ctx)
		if err != nil {
			return err
		}
		tasks, err := client.Statuses(ctx)
		if err != nil {
			return err
		}
		if *asJSON {
			return term.printJSON(struct {
				api.Overall
				Cluster api.Cluster               `json:"cluster"`
				Tasks   map[string]api.TaskStatus `json:"tasks"`
			}{overall, cluster, tasks})
		}

		counts := overall.TaskSummary.Status
		term.printf("Lockstep %s with %s. %s: %d successful, %d errored, %d critical, %d not yet run.\n", overall.Version, overall.Engine,
			plural(len(tasks), "task"), counts[controller.Successful], counts[controller.Errored], counts[controller.Critical], counts[controller.Unknown])
		if overall.ConsulError != nil {
			explain(term.stdout, overall.ConsulError)
		} else {
			term.printf("Consul is healthy.\n")
		}
		printPauses(term, overall.Pauses)
		printFreezes(term, tasks)
		for _, set := range overall.Sets {
			if set.Error != nil {
				term.printf("The task_set %q can't follow the catalog.\n", set.Name)
				explain(term.stdout, set.Error)
			}
		}
		term.printf("\n")
		if cluster.Name != "" {
			if err := printMembers(term, cluster); err != nil {
				return err
			}
		}
		return printTasks(term, tasks)
	})
}

func taskListCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON := jsonFlag(flags)
	pairs := repeatedFlag(flags, "label", "List only the tasks with this label, as `NAME=VALUE`. May be repeated.")
	return withClient(flags, command{
		synopsis: "List the tasks",
		help:     "Lists every task with its status, its phase, where its definition comes from, and the versions that it has last applied with.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		labels, err := config.ParseLabels(*pairs)
		if err != nil {
			return exitWith(exitBadFlag, err)
		}
		tasks, err := client.Statuses(ctx)
		maps.DeleteFunc(tasks, func(_ string, t api.TaskStatus) bool { return !t.HasLabels(labels) })
		switch {
		case err != nil:
			return err
		case *asJSON:
			return term.printJSON(tasks)
		}
		return printTasks(term, tasks)
	})
}

func healthCommand(term *terminal, flags *flag.FlagSet) command {
	return withClient(flags, command{
		synopsis: "Exit 0 if the daemon is healthy",
		help:     "Asks /v1/health, for a container's health check. It needs no token.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		return term.printUnless(client.Health(ctx), "Healthy.\n")
	})
}

func printMembers(term *terminal, cluster api.Cluster) error {
	rows := [][]string{{"MEMBER", "ADDRESS", "HEALTHY", "LEADER", "TASKS", "CONFIG"}}
	for _, m := range cluster.Members {
		rows = append(rows, []string{m.ID, m.Address, strconv.FormatBool(m.Healthy), strconv.FormatBool(m.Leader), strconv.Itoa(m.Tasks), m.ConfigDigest})
	}
	if cluster.ConfigsDiffer {
		term.printf("The members' configurations differ.\n")
	}
	defer term.printf("\n")
	return term.table(rows)
}

func printTasks(term *terminal, tasks map[string]api.TaskStatus) error {
	rows := [][]string{{"TASK", "STATUS", "PHASE", "LAST RUN", "CODE", "NEXT RETRY", "ORIGIN", "VERSION", "OWNER"}}
	owned := false
	for _, name := range slices.Sorted(maps.Keys(tasks)) {
		t := tasks[name]
		owned = owned || t.Owner != ""
		rows = append(rows, []string{name, string(t.Status), string(t.Phase), relativeTime(t.LastRun), codeOf(t.Error), relativeTime(t.NextRetry), string(t.Origin), t.Versions.Short(), t.Owner})
	}
	for i := 0; i < len(rows) && !owned; i++ {
		rows[i] = rows[i][:len(rows[i])-1]
	}
	return term.table(rows)
}
