package main

import (
	"context"
	"flag"
	"strings"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller/why"
	"github.com/lockstep-sync/lockstep/state"
)

func whyCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON, limit := jsonFlag(flags), flags.Int("limit", 200, "Show at most this `NUMBER` of instances.")
	return withClient(flags, command{
		synopsis: "Say why an address is on a device",
		help: "Takes an address, an instance's ID, a service or a node. " +
			"Shows which tasks apply it, when it came, changed and left, in which run, and who approved that.",
		args: "TEXT",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		stories, err := client.Why(ctx, args[0], *limit)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return term.printJSON(stories)
		case len(stories.Instances)+len(stories.Watching)+len(stories.Silent) == 0:
			term.printf("No task applies %s, and none is on record as having done so.\n", args[0])
		}
		for _, story := range stories.Instances {
			printStory(term, story)
		}
		if len(stories.Watching) > 0 {
			term.printf("These tasks watch for a service %s, and have no instance of it: %s.\n", args[0], strings.Join(stories.Watching, ", "))
		}
		if len(stories.Silent) > 0 {
			term.printf("No member answers for %s, so it is not known what they have now.\n", strings.Join(stories.Silent, ", "))
		}
		if stories.Omitted > 0 {
			term.printf("%d more are not shown; see -limit.\n", stories.Omitted)
		}
		if len(stories.Unanswered) > 0 {
			term.warnf("no answer came from %s, so this goes by the history for their tasks", strings.Join(stories.Unanswered, ", "))
		}
		return nil
	})
}

func printStory(term *terminal, story why.Story) {
	verb := "no longer applies"
	switch {
	case story.Orphaned:
		verb = "no longer exists, and has left behind"
	case story.OnDevice == state.Unsure:
		verb = "can't tell whether its device has"
	case story.OnDevice == state.IsDraining:
		verb = "drains"
	case story.Applied:
		verb = "applies"
	case story.IsPresent():
		verb = "has yet to apply"
	}
	if story.ID == "" {
		term.printf("Task %q %s the service %s, by its name.\n\n", story.Task, verb, story.Service)
		return
	}
	term.printf("Task %q %s the instance %q of %s, at %s.\n", story.Task, verb, story.ID, story.Service, story.Endpoint)
	if story.InConsul != "" && story.InConsul != story.Endpoint {
		term.printf("  Consul now has it at %s.\n", story.InConsul)
	}
	if s := story.Standing; s != nil {
		term.printf("  It is %s: %s.\n", s.Kind, s.Reason)
	}
	if story.Leaving && story.Pending {
		term.printf("  It has left Consul.\n")
	}
	if story.Cause != "" {
		term.printf("  The task is not in step: %s.\n", story.Cause)
	}
	for _, e := range story.Events {
		notes := []string{e.Endpoint}
		if e.Was != "" {
			notes = append(notes, "from "+e.Was)
		}
		notes = append(notes, "in run "+e.Run)
		if e.Interrupted {
			notes = append(notes, "which was killed and may not have got that far")
		}
		if e.ApprovedBy != "" {
			notes = append(notes, "approved by "+e.ApprovedBy)
		} else if e.By != "" {
			notes = append(notes, "asked for by "+e.By)
		}
		term.printf("  %s  %-8s  %s\n", e.Time.Local().Format(clockTime), e.What, strings.Join(notes, ", "))
	}
	term.printf("\n")
}
