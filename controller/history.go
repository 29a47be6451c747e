package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// recentRuns is how many runs a Status has.
const recentRuns = 20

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
	if errors.Is(err, state.ErrNotFound) {
		err = requestError{ErrNotFound, fmt.Sprintf("task %q has no run %q", name, id)}
	}
	return run, err
}

// Output writes what a run has printed. With follow, it goes on until the run ends.
func (c *Controller) Output(ctx context.Context, name, id string, follow bool, w io.Writer) error {
	r, err := c.runner(name)
	if err != nil {
		return err
	}
	r.mu.Lock()
	current, live := r.status.Current, r.output
	r.mu.Unlock()

	var text []byte
	switch {
	case current == nil || current.ID != id:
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

// Inputs returns what a task's module would be given now.
func (c *Controller) Inputs(ctx context.Context, name string) (snapshot.Snapshot, error) {
	_, d, err := c.defined(name)
	if err != nil {
		return snapshot.Snapshot{}, err
	}
	reading, err := c.o.Watcher.Once(ctx, d.task, nil)
	if err != nil {
		return snapshot.Snapshot{}, err
	}
	return reading.Snapshot()
}

// Stored fills a remote task's status in from the store, for when its owner can't say.
func (c *Controller) Stored(ctx context.Context, status Status) (Status, error) {
	memory, err := c.o.Store.Memory(ctx, status.Task.Name)
	if err != nil {
		return status, err
	}
	runs, err := c.o.Store.Runs(ctx, status.Task.Name, recentRuns)
	for _, run := range runs {
		status.addRun(run)
	}
	status.remember(memory)
	return status, err
}

// addRun puts a finished run into Recent, which others may be reading.
func (s *Status) addRun(run state.Run) {
	recent := append(slices.DeleteFunc(slices.Clone(s.Recent), func(other state.Run) bool { return other.ID == run.ID }), run)
	slices.SortFunc(recent, func(a, b state.Run) int { return cmp.Compare(b.ID, a.ID) })
	s.Recent = recent[:min(len(recent), recentRuns)]
	for i := JudgedRuns; i < len(s.Recent); i++ {
		s.Recent[i] = state.Run{ID: s.Recent[i].ID, Result: s.Recent[i].Result}
	}
}

func (s *Status) remember(memory state.Memory) {
	s.Hold, s.Drift, s.LastSuccess, s.OutOfStep, s.Error = memory.Hold, memory.Drift, memory.LastSuccess, memory.OutOfStep, nil
	if memory.Hold != nil {
		s.Error = memory.Hold.Reason
	} else if len(s.Recent) > 0 {
		s.Error = s.Recent[0].Error
	}
}
