package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller/why"
)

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
	log, err := c.o.Store.MoveLog(ctx)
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
	log, err := c.o.Store.MoveLog(ctx)
	return why.TimelineOf(name, log), err
}
