package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Runs returns a task's runs, newest first, with any that is in progress.
func (c *Controller) Runs(ctx context.Context, name string) ([]state.Run, error) {
	status, err := c.Task(name)
	if err != nil {
		return nil, err
	}
	runs, err := c.o.Store.Runs(ctx, name, math.MaxInt)
	if current := status.Current; current != nil && !slices.ContainsFunc(runs, func(run state.Run) bool { return run.ID == current.ID }) {
		runs = slices.Insert(runs, 0, *current)
	}
	return runs, err
}

// RunByID returns one run.
func (c *Controller) RunByID(ctx context.Context, name, id string) (state.Run, error) {
	status, err := c.Task(name)
	if err != nil {
		return state.Run{}, err
	}
	if status.Current != nil && status.Current.ID == id {
		return *status.Current, nil
	}
	run, err := c.o.Store.Run(ctx, name, id)
	if errors.Is(err, store.ErrNotFound) {
		err = notFound(fmt.Sprintf("task %q has no run %q", name, id))
	}
	return run, err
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
		if text, err = c.o.Store.Output(ctx, name, id); err != nil {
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

// Stored fills a remote task's status in from the store, for when its owner can't say.
func (c *Controller) Stored(ctx context.Context, status Status) (Status, error) {
	memory, err := c.o.Store.Memory(ctx, status.Task.Name)
	if err != nil {
		return status, err
	}
	runs, err := c.o.Store.Runs(ctx, status.Task.Name, machine.RecentRuns)
	status.showRecords(machine.Stored(memory, runs))
	return status, err
}
