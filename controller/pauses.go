package controller

import (
	"context"
	"crypto/rand"
	"reflect"
	"slices"
	"strings"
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
	isNewest := number > p.shown && err == nil
	isNews := isNewest && !reflect.DeepEqual(found, p.current)
	if isNewest { // also with no news, or an older read that ends later would undo this one
		p.shown, p.current = number, found
	}
	p.mu.Unlock()
	if isNews {
		p.changed()
	}
	return nil
}

// all returns the pauses, expired ones too.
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

// Pauses lists the pauses that are on.
func (c *Controller) Pauses() []state.Pause { return stillOn(c.pauses.all()) }

func stillOn(pauses []state.Pause) []state.Pause {
	return slices.DeleteFunc(slices.Clone(pauses), func(p state.Pause) bool { return p.Expired(time.Now()) })
}

// CoveredBy names the tasks that a pause covers.
func (c *Controller) CoveredBy(p state.Pause) (tasks []string) {
	for _, status := range c.Tasks() {
		if status.Task.HasLabels(p.Labels) {
			tasks = append(tasks, status.Task.Name)
		}
	}
	return tasks
}

// Pause keeps the tasks with some labels from starting a run, on every member and in -once. It returns the pause with its ID.
func (c *Controller) Pause(ctx context.Context, p state.Pause) (state.Pause, error) {
	if len(p.Labels) > 0 && len(c.CoveredBy(p)) == 0 { // a slip would leave running what somebody believes is paused
		return p, machine.Refuse("no task has those labels, so nothing was paused")
	}
	p.ID = strings.ToLower(rand.Text()[:12])
	if err := c.pauses.store.SavePause(ctx, p); err != nil {
		return p, err
	}
	isLongOver := func(old state.Pause) bool { return old.Expired(time.Now().Add(-time.Hour)) } // by any member's clock
	_, _ = c.pauses.store.DropPauses(ctx, isLongOver)                                           // or else the next pause does
	return p, c.pauses.read(ctx)
}

// Resume ends the pauses that are picked, and returns those that were on.
func (c *Controller) Resume(ctx context.Context, picks func(state.Pause) bool) ([]state.Pause, error) {
	dropped, err := c.pauses.store.DropPauses(ctx, picks)
	if err != nil {
		return nil, err
	}
	return stillOn(dropped), c.pauses.read(ctx)
}
