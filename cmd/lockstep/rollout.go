package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// pollInterval is the time between two checks of the tasks, or two tries to reach the daemon.
const pollInterval = 500 * time.Millisecond

// rollout is an upgrade in waves. It keeps nothing itself: each task's ledger has the rollout's
// ID beside the versions that it has brought, so the same command on any machine can go on from there.
type rollout struct {
	*actor
	wavePolicy
	client *api.Client

	id       string
	release  release
	tasks    []api.TaskStatus // as they were first listed
	upgraded []string         // the tasks of the waves so far

	mu      sync.Mutex                 // is for planning, which is done side by side
	planned map[string]*state.Versions // by task
}

func (r *rollout) run(ctx context.Context) (err error) {
	if err := r.validate(); err != nil {
		return exitWith(exitBadFlag, err)
	}
	if r.tasks, err = r.list(ctx, r.client); err != nil {
		return err
	}
	if r.override { // a rollout lasts, and whoever pauses it meanwhile means it
		printOverrides(r.term, r.tasks...)
		r.client = r.client.OverridingOnly(gateIDs(r.tasks...))
	}
	kept, err := readKeptVersions(ctx, r.client, r.tasks)
	if err != nil {
		return err
	}
	switch isGivenUp, err := r.resume(ctx, kept); {
	case err != nil:
		return err
	case isGivenUp:
		return r.ask(ctx, fmt.Sprintf("Rollout %s has been rolled back in part. Do you want to roll back the rest?", r.id), func() error {
			return r.interruptibly(ctx, func(ctx context.Context) error { return r.rollBack(ctx, errors.New("it had been given up before")) })
		})
	}

	waves, err := r.prepare(ctx)
	if err != nil {
		return err
	}
	needsWork := func(name string) bool { return kept[name].OnTrial() || len(kept[name].ChangesTo(r.planned[name])) > 0 }
	if !slices.ContainsFunc(slices.Collect(maps.Keys(r.planned)), needsWork) {
		r.term.printf("Every task has these versions already.\n")
		return nil
	}
	for i, w := range waves {
		r.term.printf("Wave %d, %s: %s\n", i+1, w.name, strings.Join(w.tasks, ", "))
	}
	return r.ask(ctx, fmt.Sprintf("Do you want to upgrade %s in %s?", plural(len(r.planned), "task"), plural(len(waves), "wave")), func() error {
		return r.interruptibly(ctx, func(ctx context.Context) error {
			if err := r.upgradeWaves(ctx, waves, kept); err != nil {
				return r.rollBack(ctx, err)
			}
			return r.endTrial(ctx)
		})
	})
}

// resume continues with the ID and the versions of any rollout that some task is still on trial in.
func (r *rollout) resume(ctx context.Context, kept map[string]state.KeptVersions) (isGivenUp bool, _ error) {
	for _, name := range namesOf(r.tasks) {
		if !kept[name].OnTrial() {
			continue
		}
		if r.id = cmp.Or(r.id, kept[name].Rollout); r.id != kept[name].Rollout {
			return false, fmt.Errorf("task %q is in rollout %s, and others in %s; finish each by itself, or use `lockstep task rollback`", name, kept[name].Rollout, r.id)
		}
		fixed, err := r.release.versionsFor(ctx, r.client, name)
		if err != nil {
			return false, err
		}
		fixed.versions = kept[name].Current
	}
	if r.id == "" {
		r.id = strings.ToLower(rand.Text()[:8])
		return false, nil
	}
	for _, k := range kept {
		if k.RolledBack && k.Rollout == r.id {
			return true, nil
		}
	}
	r.term.printf("Going on with rollout %s and its versions. To give that up, use `lockstep task rollback`.\n\n", r.id)
	return false, nil
}

// prepare plans every task, and returns the waves unless one is already known to fail.
func (r *rollout) prepare(ctx context.Context) ([]wave, error) {
	var enabled []api.TaskStatus
	var obstacles []string
	for _, task := range r.tasks {
		if !task.Enabled {
			r.term.printf("Task %q is disabled, and keeps its versions.\n", task.TaskName)
			continue
		}
		enabled = append(enabled, task)
		if why := whyNotReady(task, r.override); why != "" {
			obstacles = append(obstacles, fmt.Sprintf("\n  - task %q: %s", task.TaskName, why))
		}
	}
	waves, err := r.split(enabled)
	switch {
	case err != nil:
		return nil, exitWith(exitBadFlag, err)
	case len(enabled) == 0:
		return nil, errors.New("no task is enabled")
	case len(obstacles) > 0:
		return nil, fmt.Errorf("no wave was begun, since not every task is ready:%s", strings.Join(obstacles, ""))
	}
	r.planned = map[string]*state.Versions{}
	if err := r.plan(ctx, enabled); err != nil {
		return nil, fmt.Errorf("no wave was begun: %w", err)
	}
	return waves, nil
}

var errLocalEdit = errors.New("its local module has been edited. That reaches every task at its next run, and can't be rolled back; " +
	"for waves, take the module from git or a registry")

func (r *rollout) plan(ctx context.Context, tasks []api.TaskStatus) error {
	plans := proposeAll(ctx, r.client, r.term, action{propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
		versions, err := r.release.plan(ctx, client, term, name)
		if err != nil {
			return proposal{}, err
		}
		ran := tasks[slices.Index(namesOf(tasks), name)].Versions
		if versions.HasLocalModule() && ran != nil && ran.Module != versions.Module && maps.Equal(ran.Downloads, versions.Downloads) {
			return proposal{}, errLocalEdit
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.planned[name] = versions
		return proposal{}, nil
	}}, tasks)
	if failures := plans.with(failed); len(failures) > 0 {
		return fmt.Errorf("the upgrade can't be planned for %s", failures)
	}
	return nil
}

// interruptibly has a signal end the work, with all left as it is.
func (r *rollout) interruptibly(ctx context.Context, work func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		return exitWith(exitInterrupted, fmt.Errorf("rollout %s was interrupted, and any run that it has asked for goes on. "+
			"Run the same command again to finish it, or `lockstep task rollback` on its tasks to give it up", r.id))
	}
	return err
}

// upgradeWaves returns why one has failed. The tasks that a set has made meanwhile have the old versions, and go last.
func (r *rollout) upgradeWaves(ctx context.Context, waves []wave, kept map[string]state.KeptVersions) error {
	wasBegun := func(w wave) bool {
		return slices.ContainsFunc(w.tasks, func(name string) bool { return kept[name].OnTrial() })
	}
	for i, w := range waves {
		bake := r.bake
		if wasBegun(w) && slices.ContainsFunc(waves[i+1:], wasBegun) { // so it has passed before
			bake = 0
		}
		if err := r.upgradeWave(ctx, w, bake); err != nil {
			return fmt.Errorf("wave %s: %w", w.name, err)
		}
	}
	for {
		added, err := r.newTasksOfSets(ctx)
		if err != nil || len(added) == 0 {
			return err
		}
		r.tasks = append(r.tasks, added...)
		if err = r.plan(ctx, added); err == nil {
			err = r.upgradeWave(ctx, wave{"new", namesOf(added)}, 0)
		}
		if err != nil {
			return fmt.Errorf("the sets' new tasks: %w", err)
		}
	}
}

func (r *rollout) newTasksOfSets(ctx context.Context) ([]api.TaskStatus, error) {
	var statuses map[string]api.TaskStatus
	err := r.retry(ctx, func() (err error) {
		statuses, err = r.client.Statuses(ctx)
		return err
	})
	return tasksWhere(statuses, func(task api.TaskStatus) bool {
		isOfKnownSet := task.Set != "" && slices.ContainsFunc(r.tasks, func(known api.TaskStatus) bool { return known.Set == task.Set })
		return isOfKnownSet && r.has(task) && task.Enabled && !slices.Contains(namesOf(r.tasks), task.TaskName)
	}), err
}

func (r *rollout) upgradeWave(ctx context.Context, w wave, bake time.Duration) error {
	r.term.printf("\nWave %s: upgrading %s.\n", w.name, plural(len(w.tasks), "task"))
	var hasFailed atomic.Bool
	upgrades, err := r.forEach(ctx, w.tasks, func(term *terminal, name string) error {
		if hasFailed.Load() {
			return nothingToDo("another task of the wave has failed")
		}
		move := api.Move{To: r.planned[name], Shown: r.planned[name].ID, Rollout: r.id}
		err := r.awaitRun(ctx, term, func() (state.Run, error) { return r.client.Upgrade(ctx, name, move) })
		if err != nil && !api.IsNotFound(err) {
			hasFailed.Store(true)
		}
		return err
	})
	if err != nil {
		return err
	}
	if len(upgrades.with(done)) == 0 {
		return errors.New("all its tasks are gone")
	}
	r.upgraded = append(r.upgraded, w.tasks...)
	if bake > 0 {
		r.term.printf("Wave %s: watching it for %s.\n", w.name, bake)
	}
	if err := r.watch(ctx, bake); err != nil {
		return err
	}
	if err := r.runCheck(ctx, r.term, w); err != nil {
		return err
	}
	return r.term.printUnless(r.watch(ctx, 0), "Wave %s has passed.\n", w.name) // a check may take long
}

// watch returns once the bake time is over, and every task that has been upgraded has been in step since.
func (r *rollout) watch(ctx context.Context, bake time.Duration) error {
	baked, awaited := time.Now().Add(bake), slices.Clone(r.upgraded)
	var earlier map[string]api.TaskStatus
	for {
		isBaked := !time.Now().Before(baked)
		statuses, unreachable := r.client.Statuses(ctx)
		for _, name := range r.upgraded {
			task, exists := statuses[name]
			if fault := faultOf(task, r.planned[name]); exists && fault != nil {
				return fmt.Errorf("task %q: %w", name, fault)
			}
		}
		if isBaked && unreachable == nil {
			awaited = slices.DeleteFunc(awaited, func(name string) bool {
				task, exists := statuses[name]
				return !exists || isInStep(task, earlier[name])
			})
			earlier = statuses
		}
		switch {
		case len(awaited) == 0:
			return nil
		case time.Since(baked) > r.timeout:
			return errors.Join(fmt.Errorf("not in step within %s: %s", r.timeout, strings.Join(awaited, ", ")), unreachable)
		case !wait.Sleep(ctx, pollInterval):
			return context.Cause(ctx)
		}
	}
}

// endTrial ends the trial on each task.
func (r *rollout) endTrial(ctx context.Context) error {
	r.term.printf("\n")
	_, err := r.forEach(ctx, r.upgraded, func(term *terminal, name string) error {
		err := r.retry(ctx, func() error { return r.client.PassRollout(ctx, name, r.id) })
		return term.printUnless(err, "It has %s.", r.planned[name].Short())
	})
	if err != nil {
		return fmt.Errorf("every wave of rollout %s has passed, but it could not be ended; run the same command again: %w", r.id, err)
	}
	r.term.printf("Rollout %s has passed.\n", r.id)
	return nil
}

// rollBack returns every task that is on trial to its previous versions, and then fails with the cause.
// It reads each task's kept versions, since a run that has failed may or may not have got as far as the new versions.
func (r *rollout) rollBack(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return cause
	}
	r.term.printf("\nRolling back: %v\n", cause)
	client := *r.client
	client.Comment = strings.TrimPrefix(client.Comment+"; "+cause.Error(), "; ")
	_, err := r.forEach(ctx, namesOf(r.tasks), func(term *terminal, name string) error {
		return r.awaitRun(ctx, term, func() (state.Run, error) {
			kept, err := client.KeptVersions(ctx, name)
			switch {
			case err != nil:
				return state.Run{}, err
			case kept.Rollout != r.id:
				return state.Run{}, nothingToDo("the rollout has not moved it")
			case kept.RolledBack: // whose run may not have ended, or not well
				return client.Run(ctx, name)
			}
			return client.RollBack(ctx, name, api.Move{Rollout: r.id})
		})
	})
	if err != nil {
		return fmt.Errorf("rollout %s has failed: %w\nIts rollback is not complete: %s. See `lockstep task show`, and then use `lockstep task rollback`", r.id, cause, err.Error())
	}
	return fmt.Errorf("rollout %s has failed, and is rolled back: %w", r.id, cause)
}

// forEach does something to some tasks, and reports their outcomes. One that is gone is no failure, as a set's may go at any time.
func (r *rollout) forEach(ctx context.Context, names []string, do func(*terminal, string) error) (jobs, error) {
	var all jobs
	for _, name := range names {
		all = append(all, &job{Task: name, proposal: proposal{do: func(term *terminal) error {
			err := do(term, name)
			if api.IsNotFound(err) {
				return nothingToDo("it is gone")
			}
			return err
		}}})
	}
	all.do()
	if ctx.Err() != nil {
		return all, context.Cause(ctx)
	}
	return all, reportAll(r.term, all)
}

// awaitRun retries a request that waits for a run, and prints how that run has ended.
func (r *rollout) awaitRun(ctx context.Context, term *terminal, request func() (state.Run, error)) error {
	var run state.Run
	err := r.retry(ctx, func() (err error) {
		run, err = request()
		return err
	})
	if err != nil {
		return err
	}
	return printRun(term, run)
}

// retry makes a request until it is answered, and so goes on through a restart, a takeover or an outage of Consul.
func (r *rollout) retry(ctx context.Context, request func() error) error {
	var giveUp time.Time
	for {
		err := request()
		giveUp = cmp.Or(giveUp, time.Now().Add(r.timeout))
		_, isSkipped := errors.AsType[nothingToDo](err)
		if err == nil || isSkipped || api.IsRefusal(err) || time.Now().After(giveUp) || !wait.Sleep(ctx, pollInterval) {
			return err
		}
	}
}
