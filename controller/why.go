package controller

import (
	"context"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/why"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Present returns a story, with no events, for each instance of the tasks that run here which an address, ID, service or node means.
func (c *Controller) Present(text string) (stories []why.Story) {
	c.mu.Lock()
	workers := slices.Collect(maps.Values(c.workers))
	c.mu.Unlock()
	for _, w := range workers {
		view, watches := w.mailbox.viewAndWatches()
		task := why.Task{Name: w.name, Applied: view.Applied, Standings: view.Instances, Error: view.Error}
		if watches != nil && (view.Pending || view.State != machine.Idle) { // or else Consul has nothing else
			task.InConsul = snapshotOf(watches)
		}
		stories = append(stories, why.Present(text, task)...)
	}
	return stories
}

// snapshotOf returns nil while Consul's answer is not known.
func snapshotOf(watches subscription) *snapshot.Snapshot {
	reading, err := watches.Read()
	if err != nil {
		return nil
	}
	data, err := reading.Snapshot()
	if err != nil {
		return nil
	}
	return &data
}

// Why tells the whole stories, given what is Present on every member. See why.Tell.
func (c *Controller) Why(ctx context.Context, text string, present []why.Story, silent func(task string) bool) ([]why.Story, error) {
	log, err := c.o.Store.MoveLog(ctx)
	if err != nil {
		return nil, err
	}
	exists := func(task string) bool {
		_, err := c.defined(task)
		return err == nil
	}
	return why.Tell(text, present, log, exists, silent), nil
}
