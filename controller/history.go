package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/why"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Runs returns a task's runs, newest first, with any that is in progress.
func (c *Controller) Runs(ctx context.Context, name string) ([]state.Run, error) {
	status, err := c.Task(name)
	if err != nil {
		return nil, err
	}
	runs, err := c.options.Store.Runs(ctx, name, math.MaxInt)
	if current := status.Current; current != nil && !slices.ContainsFunc(runs, func(run state.Run) bool { return run.ID == current.ID }) {
		runs = slices.Insert(runs, 0, *current)
	}
	return runs, err
}

// ErrUnanswered is the error for a run that is not stored, of a task whose member does not answer.
var ErrUnanswered = errors.New("the task's member does not answer, and has stored nothing of that run yet")

// FoundRun is a run, and where it was found.
type FoundRun struct {
	state.Run
	// StoredAt is set if it was in progress then, and no daemon has spoken for it since.
	StoredAt time.Time
}

// RunByID returns one run.
func (c *Controller) RunByID(ctx context.Context, name, id string) (FoundRun, error) {
	status, err := c.Task(name)
	if err != nil {
		return FoundRun{}, err
	}
	if status.Current != nil && status.Current.ID == id {
		return FoundRun{Run: *status.Current}, nil
	}
	// The open runs come first, since a run moves from there into the history.
	if run, err := c.options.Store.OpenRun(ctx, name, id); err == nil {
		found := FoundRun{Run: run, StoredAt: run.End}
		found.End = time.Time{}
		return found, nil
	}
	if run, err := c.options.Store.Run(ctx, name, id); !errors.Is(err, store.ErrNotFound) {
		return FoundRun{Run: run}, err
	}
	switch isOld, err := c.options.Store.IsOlderThanKept(ctx, name, id); {
	case err != nil:
		return FoundRun{}, err
	case isOld:
		return FoundRun{}, notFound(fmt.Sprintf("that run is no longer kept, since task %q has only its latest", name))
	case status.Remote:
		return FoundRun{}, ErrUnanswered
	}
	return FoundRun{}, notFound(fmt.Sprintf("task %q has no run %q", name, id))
}

// Output writes what a run has printed. With follow, it goes on until the run ends.
func (c *Controller) Output(ctx context.Context, name, id string, follow bool, w io.Writer) error {
	worker, err := c.worker(name)
	if err != nil {
		return err
	}

	var text []byte
	switch live := worker.mailbox.liveOutput(id); {
	case live == nil:
		if text, err = c.storedOutput(ctx, name, id); err != nil {
			return err
		}
	case follow:
		return live.Follow(ctx, w)
	default:
		text = live.Bytes()
	}
	_, err = w.Write(text)
	return err
}

func (c *Controller) storedOutput(ctx context.Context, name, id string) ([]byte, error) {
	run, err := c.RunByID(ctx, name, id)
	if err != nil {
		return nil, err
	}
	text, err := c.options.Store.Output(ctx, name, id)
	if !run.StoredAt.IsZero() {
		text = append(text, noteOfMissingOutput("the run's member does not answer", run.StoredAt)...)
	}
	return text, err
}

// Stored fills a remote task's status in from the store, for when its owner can't say.
func (c *Controller) Stored(ctx context.Context, status Status) (Status, error) {
	memory, err := c.options.Store.Memory(ctx, status.Task.Name)
	if err != nil {
		return status, err
	}
	runs, err := c.options.Store.Runs(ctx, status.Task.Name, machine.RecentRuns)
	status.showRecords(machine.Stored(memory, runs))
	return status, err
}

// Present returns a story, with no events, for each instance of the tasks that run here which an address, ID, service or node means.
func (c *Controller) Present(text string) (stories []why.Story) {
	for _, w := range c.allWorkers() {
		_, view, _ := w.mailbox.shownTask()
		stories = append(stories, why.Present(text, w.name, view.Placements)...)
	}
	return stories
}

// Why tells the whole stories, given what is Present on every member. See why.Tell.
func (c *Controller) Why(ctx context.Context, text string, present func(text string) []why.Story, silent func(task string) bool) ([]why.Story, error) {
	log, err := c.options.Store.MoveLog(ctx)
	if err != nil {
		return nil, err
	}
	exists := func(task string) bool {
		_, err := c.defined(task)
		return err == nil
	}
	return why.Tell(text, why.Sources{History: log, Present: present, Exists: exists, Silent: silent}), nil
}

// Timeline returns what a task's last runs have done to its instances.
func (c *Controller) Timeline(ctx context.Context, name string) (why.Timeline, error) {
	if _, err := c.worker(name); err != nil {
		return why.Timeline{}, err
	}
	log, err := c.options.Store.MoveLog(ctx)
	return why.TimelineOf(name, log), err
}
