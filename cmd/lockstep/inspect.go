package main

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func runInspect(term *terminal, s *stack, stop *shutdown, flags batchFlags) error {
	for _, name := range flags.tasks {
		if !slices.ContainsFunc(s.cfg.Tasks, func(t config.Task) bool { return t.Name == name }) {
			return exitWith(exitBadFlag, fmt.Errorf("there is no task %q", name))
		}
	}
	tasks := slices.DeleteFunc(slices.Clone(s.cfg.Tasks), func(t config.Task) bool {
		return len(flags.tasks) > 0 && !slices.Contains(flags.tasks, t.Name)
	})
	if err := s.findEngine(stop.stop); err != nil {
		return err
	}
	if err := s.awaitConsul(stop.stop); err != nil {
		return err
	}

	previewer := controller.Previewer{Driver: s.driver, Watcher: s.watcher, Secrets: s.secrets}
	reports := make([]controller.Report, len(tasks))
	var planning errgroup.Group
	planning.SetLimit(controller.Parallelism(s.cfg))
	for i, task := range tasks {
		r := &reports[i]
		// A disabled task that is asked for by name is planned: that is how to see what enabling it would do.
		if *r = controller.NewReport(task.Name); !task.Enabled && len(flags.tasks) == 0 {
			r.Result = controller.Skipped
			continue
		}
		planning.Go(func() error {
			s.log.Info("planning", "task", task.Name)
			attempt := state.Attempt{Start: time.Now()}
			plan, err := previewer.Preview(stop.stop, s.cfg, task, false)
			if attempt.End, attempt.Error = time.Now(), s.redactor.Error(failure.From(err, failure.HostError)); err != nil {
				r.Fail(attempt.Error)
			} else {
				r.Result, r.Plan, r.Counts, r.Changes = state.Succeeded, plan, plan.Counts, append(r.Changes, plan.Changes...)
			}
			r.Attempts, r.Seconds = append(r.Attempts, attempt), attempt.End.Sub(attempt.Start).Seconds()
			return nil
		})
	}
	_ = planning.Wait()

	if !flags.asJSON {
		rows := [][]string{{"TASK", "RESULT", "WOULD CHANGE", "CODE"}}
		for _, r := range reports {
			printDetails(term, r)
			rows = append(rows, []string{r.Task, string(r.Result), brief(r.Counts), codeOf(r.Error)})
		}
		if err := term.table(rows); err != nil {
			return err
		}
	}
	return conclude(term, stop, flags, reports)
}
