package controller

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// pauses is what is known here of the pauses in Consul.
type pauses struct {
	store   *store.Store // nil where there is no Consul to ask
	changed func()

	mu      sync.Mutex
	asked   int // reads so far
	shown   int // the read that current is from
	current []state.Pause
}

// read asks Consul. A token that may not see the pauses can't have made any.
func (p *pauses) read(ctx context.Context) error {
	if p.store == nil {
		return nil
	}
	p.mu.Lock()
	p.asked++
	number := p.asked
	p.mu.Unlock()
	found, err := p.store.Pauses(ctx)
	if err != nil && failure.CodeOf(err) != failure.ACLDenied {
		return err
	}

	p.mu.Lock()
	isNews := number > p.shown && !reflect.DeepEqual(found, p.current) && err == nil
	if isNews {
		p.shown, p.current = number, found
	}
	p.mu.Unlock()
	if isNews {
		p.changed()
	}
	return nil
}

// all includes those that have expired.
func (p *pauses) all() []state.Pause {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (p *pauses) of(task config.Task) (covering []state.Pause) {
	for _, pause := range p.all() {
		if task.HasLabels(pause.Labels) {
			covering = append(covering, pause)
		}
	}
	return covering
}

// Pauses lists those that are on.
func (c *Controller) Pauses() []state.Pause {
	return slices.DeleteFunc(slices.Clone(c.pauses.all()), func(p state.Pause) bool { return p.Over(time.Now()) })
}

// Pause keeps the tasks with some labels from starting a run, on every member and
// in -once. It replaces any pause with the same labels, and names the tasks that it covers.
func (c *Controller) Pause(ctx context.Context, p state.Pause) (tasks []string, err error) {
	for _, status := range c.Tasks() {
		if status.Task.HasLabels(p.Labels) {
			tasks = append(tasks, status.Task.Name)
		}
	}
	if len(tasks) == 0 && len(p.Labels) > 0 { // a slip would leave running what somebody believes is paused
		return nil, machine.Refuse("no task has those labels, so nothing was paused")
	}
	if err := c.pauses.store.SavePause(ctx, p); err != nil {
		return nil, err
	}
	return tasks, c.pauses.read(ctx)
}

// Resume ends the pause that has just these labels, which may be none.
func (c *Controller) Resume(ctx context.Context, labels map[string]string) error {
	if err := c.pauses.read(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(c.Pauses(), func(p state.Pause) bool { return maps.Equal(p.Labels, labels) }) {
		return machine.Refuse("no pause has just those labels; `lockstep status` lists the pauses")
	}
	return cmp.Or(c.pauses.store.DropPause(ctx, labels), c.pauses.read(ctx))
}

// ResumeAll ends every pause.
func (c *Controller) ResumeAll(ctx context.Context) error {
	return cmp.Or(c.pauses.store.DropPauses(ctx), c.pauses.read(ctx))
}
