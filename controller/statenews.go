package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// FollowStates has each task hear at once that its state is lost or written back, until ctx ends.
// A member follows the states of all tasks, whoever owns them.
func (c *Controller) FollowStates(ctx context.Context) {
	c.o.Driver.FollowStates(ctx, driver.FollowOptions{
		Tasks: allTasks{c}.All,
		Known: func(ctx context.Context, task string) (*state.StateVersion, error) {
			if !c.owners.shared() {
				return nil, nil
			}
			return c.o.Store.StateVersion(ctx, task)
		},
		Tell: func(task string, news *workspace.StateNews) {
			if w, err := c.worker(task); err == nil {
				w.mailbox.stateNews.Store(news)
				w.mailbox.wake()
			}
		},
	})
}

func (t *taskLoop) hearStateNews() {
	news := t.mailbox.stateNews.Load()
	if news != nil && news != t.stateNews {
		t.step(machine.StateDoubted{Conflict: news.Conflict.ForTask(t.mailbox.name)})
	}
	t.stateNews = news
}
