package controller

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// maxRequests bounds what may wait for one task.
const maxRequests = 100

// mailbox is all that a task's worker shares with other goroutines: what they
// tell it, and what it shows them. Nobody ever waits for the worker here.
type mailbox struct {
	name   string
	owners ownership
	woken  chan struct{} // there is something to look at

	stateNews atomic.Pointer[workspace.StateNews] // nil while the task's state is well

	mu       sync.Mutex
	shown    *taskset.Definition // the newest; it stays while the task is being deleted
	defined  machine.Defined
	onDelete context.CancelFunc

	messages []message
	tickets  map[machine.RequestID]chan reply // of the requests that have no answer yet
	lastID   machine.RequestID
	closed   error           // the answer to any request; nil while they are accepted
	leaving  <-chan struct{} // closed once no further run will start here

	view    machine.View
	output  *runlog.Output // of view.Current
	watches subscription   // nil while the task has none
}

// message is an event on its way to the machine.
type message struct {
	event   machine.Event
	handled chan<- error // if set, is told when the event has had its effects, and whether they were saved
}

func newMailbox(name string, owners ownership) *mailbox {
	return &mailbox{
		name: name, owners: owners, woken: make(chan struct{}, 1), tickets: map[machine.RequestID]chan reply{},
		view: machine.View{State: machine.Standby},
	}
}

func (m *mailbox) wake() { wait.Wake(m.woken) }

// define takes a new definition, and work, which is the same for the machine.
// Both are nil for a task that is gone. One that would run alike is only shown.
func (m *mailbox) define(d *taskset.Definition, work machine.Defined) {
	m.mu.Lock()
	defer m.mu.Unlock()
	unchanged := d != nil && m.defined.Definition != nil && (d == m.shown || d.SameWork(m.shown))
	if d != nil {
		m.shown = d
	} else if m.onDelete != nil {
		m.onDelete()
	}
	if !unchanged {
		m.defined = work
		m.wake()
	}
}

func (m *mailbox) latest() machine.Defined {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.defined
}

func (m *mailbox) deleted() bool { return m.latest().Definition == nil }

// untilDeleted returns a context that also ends when the task is deleted. Only
// the latest such context does.
func (m *mailbox) untilDeleted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.onDelete = cancel
	if m.defined.Definition == nil {
		cancel()
	}
	return ctx, cancel
}

func (m *mailbox) post(msg message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.messages = append(m.messages, msg)
	m.wake()
}

// awaitUpdate returns once the task's loop has handled all that has happened so far.
func (m *mailbox) awaitUpdate(ctx context.Context) error {
	handled := make(chan error, 1)
	m.post(message{machine.Tick{}, handled})
	select {
	case <-handled:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// take empties the mailbox. The definition must be delivered before the messages.
func (m *mailbox) take() (machine.Defined, []message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	messages := m.messages
	m.messages = nil
	return m.defined, messages
}

// ask accepts a request, or says why not.
func (m *mailbox) ask(request machine.Request) (Ticket, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.defined.Definition == nil:
		return Ticket{}, errBeingDeleted(m.name)
	case m.remote():
		return Ticket{}, ErrMoved
	case m.closed != nil:
		return Ticket{}, m.closed
	}
	request, err := m.view.Admit(m.defined.Definition, request)
	if err != nil {
		return Ticket{}, err
	}
	if len(m.tickets) >= maxRequests {
		return Ticket{}, machine.Refuse("%d requests are already waiting for task %q", maxRequests, m.name)
	}

	m.lastID++
	request.ID = m.lastID
	done := make(chan reply, 1)
	m.tickets[request.ID] = done
	m.messages = append(m.messages, message{event: machine.Asked{Request: request}})
	m.wake()
	select {
	case <-m.leaving:
		return Ticket{done: done, Doomed: request.Kind == machine.AskDestroy}, nil
	default:
		return Ticket{done: done}, nil
	}
}

func (m *mailbox) answer(id machine.RequestID, r reply) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tickets[id] <- r
	delete(m.tickets, id)
}

// openUntil accepts requests for an owner that starts no run once leaving is closed.
func (m *mailbox) openUntil(leaving <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed, m.leaving = nil, leaving
}

// close refuses further requests.
func (m *mailbox) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = m.owners.elsewhere()
}

// abandon closes the mailbox, and answers every request that no machine will.
func (m *mailbox) abandon(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed, m.messages = err, nil
	for _, done := range m.tickets {
		done <- reply{err: err}
	}
	clear(m.tickets)
}

func (m *mailbox) show(view machine.View, output *runlog.Output) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.view, m.output = view, output
}

func (m *mailbox) showWatches(watches subscription) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watches = watches
}

// shownWatches returns the task's watches, which may be nil.
func (m *mailbox) shownWatches() subscription {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watches
}

// mayRetire reports whether the task's set may end it: it has applied no instance, or a failed destroy is due
// again, and no request is waiting.
func (m *mailbox) mayRetire() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	again := m.view.DestroyRetryAt
	return (m.view.Emptied || !again.IsZero() && time.Now().After(again)) && len(m.tickets) == 0
}

func (m *mailbox) remote() bool { return m.view.State == machine.Standby && m.owners.member() != "" }

func (m *mailbox) status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := statusOf(m.shown, m.view)
	status.Remote = m.remote()
	return status
}

// shownTask is for callers that need less than a status, and often.
func (m *mailbox) shownTask() (task *config.Task, view machine.View, remote bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &m.shown.Task, m.view, m.remote()
}

// liveOutput returns the output of a run, if that is the one in progress.
func (m *mailbox) liveOutput(runID string) *runlog.Output {
	m.mu.Lock()
	defer m.mu.Unlock()
	if current := m.view.Current; current == nil || current.ID != runID {
		return nil
	}
	return m.output
}
