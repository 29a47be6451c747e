package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/state"
)

func resumeCommand(term *terminal, flags *flag.FlagSet) command {
	pairs := repeatedFlag(flags, "label", "End only the pauses with just this label, as `NAME=VALUE`. May be repeated.")
	consent := consentFlag(term, flags)
	return withAuditedClient(flags, command{
		synopsis: "End a pause",
		help: "Ends the pause with an ID, those with some labels, or else every pause. It says whose they were, and what still holds. A disabled task stays disabled. " +
			"At a terminal it first plans the tasks that have work waiting and, if any would destroy something, shows that and asks.",
		args: "[ID]",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		if len(args) > 0 && len(*pairs) > 0 {
			return badFlag("give an ID or -label, and not both")
		}
		r := resumption{term: term, client: client, ids: args, byID: len(args) > 0, pairs: *pairs}
		if !consent.asksPerson() {
			return r.resume(ctx)
		}
		shown, mayDestroy, err := r.preview(ctx)
		if err != nil {
			return err
		}
		// A pause that begins during the plans or the question is not meant. The daemon says what is wrong with an ID or labels.
		if len(shown) > 0 || len(args)+len(*pairs) == 0 {
			r.ids, r.byID = pauseIDs(shown), true
		}
		if !mayDestroy {
			return r.resume(ctx)
		}
		printPauses(term, shown)
		return consent.ask(ctx, fmt.Sprintf("Do you want to end %s?", plural(len(shown), "pause")), func() error { return r.resume(ctx) })
	})
}

// resumption ends the pauses with some IDs, or else those with just some labels, or else all.
type resumption struct {
	term   *terminal
	client *api.Client
	ids    []string
	byID   bool     // even if there is none
	pairs  []string // each NAME=VALUE
}

// resume ends the pauses, and prints what still holds.
func (r resumption) resume(ctx context.Context) error {
	ended, err := r.endPauses(ctx)
	if len(ended) > 0 {
		r.term.printf("Resumed.\n")
	} else if err == nil {
		r.term.printf("There was no pause to end.\n")
	}
	for _, p := range ended {
		r.term.printf("Ended the pause %s of %s, by %s: %s\n", p.ID, describeScope(p), p.By, p.Reason)
	}
	if err != nil {
		return err
	}

	overall, err := r.client.Overall(ctx)
	if err != nil {
		return err
	}
	printPauses(r.term, overall.Pauses)
	tasks, err := r.client.Statuses(ctx)
	printFreezes(r.term, tasks)
	return err
}

func (r resumption) endPauses(ctx context.Context) (ended []state.Pause, err error) {
	if !r.byID {
		return r.client.Resume(ctx, r.pairs)
	}
	for _, id := range r.ids {
		one, failed := r.client.ResumeOne(ctx, id)
		ended, err = append(ended, one...), errors.Join(err, failed)
	}
	return ended, err
}

// preview returns the pauses that would end, and prints what the tasks that they free would destroy.
func (r resumption) preview(ctx context.Context) (ending []state.Pause, mayDestroy bool, err error) {
	if ending, err = r.selectedPauses(ctx); err != nil {
		return nil, false, err
	}
	statuses, err := r.client.Statuses(ctx)
	if err != nil {
		return nil, false, err
	}
	freed := tasksWhere(statuses, func(task api.TaskStatus) bool { return mayRemoveAfter(ending, task) })
	if len(freed) > 0 {
		r.term.printf("Planning %s with work waiting. -auto-approve skips this.\n\n", plural(len(freed), "task"))
	}
	plans := proposeAll(ctx, r.client, r.term, action{propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
		mayDestroy, err := previewDestroys(ctx, client, term, name)
		if err == nil && !mayDestroy {
			err = nothingToDo("it destroys nothing")
		}
		return proposal{}, err
	}}, freed)
	if denied := plans.with(failed); len(denied) > 0 {
		return nil, false, fmt.Errorf("no pause was ended, since these may not be planned: %s", denied)
	}
	return ending, len(plans.pending()) > 0, nil
}

// selectedPauses returns those that the daemon would end now. A team's token adds its labels, and ends no wider pause.
func (r resumption) selectedPauses(ctx context.Context) ([]state.Pause, error) {
	asked, err := config.ParseLabels(r.pairs)
	if err != nil {
		return nil, exitWith(exitBadFlag, err)
	}
	overall, err := r.client.Overall(ctx)
	if err != nil {
		return nil, err
	}
	labels := map[string]string{}
	maps.Copy(labels, overall.Labels)
	maps.Copy(labels, asked)
	return slices.DeleteFunc(overall.Pauses, func(p state.Pause) bool {
		isTeams := config.Task{Labels: p.Labels}.HasLabels(overall.Labels)
		return !isTeams || len(r.ids) > 0 && !slices.Contains(r.ids, p.ID) || len(asked) > 0 && !maps.Equal(p.Labels, labels)
	}), nil
}

// mayRemoveAfter reports whether a task has work waiting, and nothing to keep its removals back once some pauses have ended.
func mayRemoveAfter(ending []state.Pause, task api.TaskStatus) bool {
	isCovered := slices.ContainsFunc(ending, func(p state.Pause) bool { return task.HasLabels(p.Labels) })
	if !isCovered || !task.Enabled || task.Phase == controller.Idle && !task.Pending {
		return false
	}
	if task.Gate != nil {
		for _, cause := range task.Gate.Causes {
			if !slices.Contains(pauseIDs(ending), cause.ID) && !slices.Contains(cause.Allows, "removals") {
				return false
			}
		}
	}
	return true
}

func pauseIDs(pauses []state.Pause) (ids []string) {
	for _, p := range pauses {
		ids = append(ids, p.ID)
	}
	return ids
}
