package machine

import (
	"flag"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// The simulation drives one task, on one daemon or on three members, through
// seeded random events and faults. Then the faults stop, and it must converge.
// This file has the schedule, sim_member_test.go what stands in for a worker and
// its jobs, and sim_judge_test.go the invariants.

var (
	schedules = flag.Uint64("sim.schedules", 10_000, "how many schedules to run")
	replay    = flag.Uint64("sim.seed", 0, "run only this schedule, and print every step")
)

const (
	faultsPerSchedule = 25
	// patience is how long a task may take to converge. It covers retry.max and a drift interval.
	patience = 10 * time.Minute
)

func TestSimulation(t *testing.T) {
	if *replay != 0 {
		s := newSimulation(*replay)
		s.trace = &strings.Builder{}
		err := s.run()
		t.Log("\n" + s.trace.String())
		if err != nil {
			t.Fatal(err)
		}
		return
	}
	for first, name := range []string{"three members", "one daemon"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := uint64(first + 1); seed <= *schedules; seed += 2 {
				if err := newSimulation(seed).run(); err != nil {
					t.Fatalf("%v\nReplay it with: go test ./controller/internal/machine -run 'TestSimulation$' -v -sim.seed=%d", err, seed)
				}
			}
		})
	}
}

// A bug changes what the machine did in a step, as its code once did.
type bug func(task *Task, before state.Memory, effects []Effect) []Effect

func TestTheSimulationFindsKnownBugs(t *testing.T) {
	rechecks := 0
	for complaint, known := range map[string]bug{
		"waits too long": func(task *Task, _ state.Memory, effects []Effect) []Effect {
			switch task.state { // each recheck of a hold counts as a failure
			case Rechecking:
				rechecks++
				task.backlog.retries.stalled = rechecks
			case Idle:
				rechecks = 0
			}
			return effects
		},
		"had been missing for only": func(_ *Task, _ state.Memory, effects []Effect) []Effect {
			for i, effect := range effects { // only the run for a change waits out a blip
				if start, starts := effect.(Start); starts && !start.Job.refresh.routine {
					start.Job.passes.Unbuffered = true
					effects[i] = start
				}
			}
			return effects
		},
		"was not announced": func(_ *Task, before state.Memory, effects []Effect) []Effect {
			return slices.DeleteFunc(effects, func(e Effect) bool { // only a change of condition is announced
				n, notifies := e.(Notify)
				return notifies && n.Event.Kind == notify.Held && before.Announced == notify.Held
			})
		},
	} {
		var err error
		for seed := uint64(1); seed <= 1000 && err == nil; seed++ {
			s := newSimulation(seed)
			s.bug = known
			err = s.run()
		}
		if err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("want a task that %s, got %v", complaint, err)
		}
	}
}

func TestAScheduleReplaysExactly(t *testing.T) {
	var traces [2]strings.Builder
	for i := range traces {
		s := newSimulation(7)
		s.trace = &traces[i]
		if err := s.run(); err != nil {
			t.Fatal(err)
		}
	}
	if traces[0].Len() == 0 || traces[0].String() != traces[1].String() {
		t.Errorf("the traces differ:\n%s\n%s", &traces[0], &traces[1])
	}
}

// pool is a set of four instances.
type pool uint8

const everyInstance pool = 15

func (p pool) size() int { return bits.OnesCount8(uint8(p)) }

// each yields a pool of one for each instance.
func (p pool) each(yield func(pool) bool) {
	for instance := pool(1); instance <= p; instance <<= 1 {
		if p&instance != 0 && !yield(instance) {
			return
		}
	}
}

type simulation struct {
	random *rand.Rand
	now    time.Time
	agenda []appointment // sorted by time
	trace  *strings.Builder
	bug    bug
	judge  judge

	// Consul
	registered pool
	hidden     pool // by ACLs
	input      int  // a module input, which triggers nothing
	outage     *failure.Error

	// Terraform
	device   pool
	conflict string // names the latest loss of the state, until an operator chooses
	flaky    bool   // jobs fail at random

	// The store, and who has the task.
	task       config.Task
	definition *Definition
	slipped    bool // the latest deletion was only from the files
	memory     state.Memory
	members    []*member
	assigned   *member
	owner      *member
	claimable  time.Time // when the lock-delay of a lost claim ends
	lastID     int
}

type appointment struct {
	at   time.Time
	keep func()
}

func newSimulation(seed uint64) *simulation {
	s := &simulation{random: rand.New(rand.NewPCG(seed, 0)), now: epoch, flaky: true}
	s.judge = judge{sim: s, requests: map[RequestID]*member{}, made: map[RequestID]Request{}, grants: map[string]*grant{}, missingSince: map[pool]time.Time{}}
	for _, name := range []string{"one", "two", "three"}[:1+seed%2*2] {
		s.members = append(s.members, &member{sim: s, name: name})
	}
	s.assigned, s.registered = s.members[0], s.somePool()

	s.task = config.Task{Name: "web", Enabled: true, Policy: config.Policy{
		BufferPeriod: config.BufferPeriod{Enabled: s.oneIn(2), Min: 5 * time.Second, Max: 20 * time.Second},
		Retry:        config.Retry{Min: time.Second, Max: 2 * time.Minute, Timeout: time.Minute},
		Guard:        pick(s, config.Guard{}, config.Guard{MaxDestroy: new(0)}, config.Guard{MaxDestroy: new(1)}, config.Guard{RequireApproval: true}),
		Drift:        pick(s, config.Drift{}, config.Drift{Interval: time.Minute, Action: "repair"}, config.Drift{Interval: time.Minute, Action: "report"}),
	}}
	s.task.Condition.Services = &config.Services{Names: []string{"web"}}
	if s.oneIn(3) {
		s.task.AfterApply = []string{"commit"}
	}
	if s.oneIn(50) {
		s.task.Condition.Schedule = &config.Schedule{Cron: "* * * * *"}
	}
	return s
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func (s *simulation) oneIn(n int) bool { return s.random.IntN(n) == 0 }
func (s *simulation) somePool() pool   { return pool(s.random.IntN(int(everyInstance) + 1)) }
func (s *simulation) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit)))
}

func (s *simulation) nextID() int {
	s.lastID++
	return s.lastID
}

func (s *simulation) note(who, what string) {
	if s.trace != nil {
		fmt.Fprintf(s.trace, "%10.3f %-6s %s\n", s.now.Sub(epoch).Seconds(), who, what)
	}
}

func (s *simulation) after(pause time.Duration, keep func()) {
	at := s.now.Add(pause)
	i := slices.IndexFunc(s.agenda, func(a appointment) bool { return a.at.After(at) })
	if i < 0 {
		i = len(s.agenda)
	}
	s.agenda = slices.Insert(s.agenda, i, appointment{at, keep})
}

// pass lets time go by.
func (s *simulation) pass(span time.Duration) {
	end := s.now.Add(span)
	for s.judge.verdict == nil {
		at, ticking := end, (*member)(nil)
		for _, m := range s.members {
			if m.task != nil && !m.task.Deadline().IsZero() && m.task.Deadline().Before(at) {
				at, ticking = m.task.Deadline(), m
			}
		}
		switch {
		case len(s.agenda) > 0 && !s.agenda[0].at.After(at):
			next := s.agenda[0]
			s.now, s.agenda = next.at, s.agenda[1:]
			next.keep()
		case ticking != nil:
			s.now = at
			ticking.look(Tick{})
		default:
			s.now = end
			return
		}
	}
}

func (s *simulation) run() (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	s.define(true)
	for range faultsPerSchedule {
		s.pass(s.upTo(pick(s, 100*time.Millisecond, 2*time.Second, 2*time.Second, 30*time.Second)))
		s.disturb()
	}

	s.note("world", "the faults stop")
	s.flaky, s.hidden = false, 0
	s.setOutage(nil)
	for deadline := s.now.Add(patience); s.judge.verdict == nil && !s.judge.converged(); s.pass(10 * time.Second) {
		if s.now.After(deadline) {
			s.judge.complain("the task has not converged: Consul has %04b, and the device %04b", s.registered, s.device)
		}
		s.operate()
	}
	return s.judge.verdict
}

var (
	errUnreachable = failure.New(failure.ConsulUnreachable, "no answer")
	errDenied      = failure.New(failure.ACLDenied, "refused")
)

// disturbances are what can happen to a task, each with its weight.
var disturbances = []struct {
	weight int
	name   string
	happen func(*simulation)
}{
	{16, "instances change", func(s *simulation) { s.changeConsul(func() { s.registered = s.somePool() }) }},
	{3, "every check fails for a while", (*simulation).blip},
	{3, "an input changes", func(s *simulation) { s.changeConsul(func() { s.input = 1 - s.input }) }},
	{4, "ACLs hide instances", func(s *simulation) { s.changeConsul(func() { s.hidden = s.somePool() }) }},
	{4, "ACLs are mended", func(s *simulation) { s.changeConsul(func() { s.hidden = 0 }) }},
	{4, "Consul fails", func(s *simulation) { s.setOutage(pick(s, errUnreachable, errDenied)) }},
	{2, "a secret changes", func(s *simulation) { s.withOwner((*member).changeSecret) }},
	{10, "Consul answers", func(s *simulation) { s.setOutage(nil) }},
	{2, "the state is lost", func(s *simulation) { s.conflict = fmt.Sprint("loss ", s.nextID()) }},
	{2, "the state comes back", func(s *simulation) { s.conflict = "" }},
	{2, "the device is changed by hand", (*simulation).tamper},

	{7, "run", func(s *simulation) { s.ask(Request{Kind: AskRun, Join: s.oneIn(3)}) }},
	{6, "approve", func(s *simulation) { s.ask(Request{Kind: AskApprove, State: pick(s, "", "", state.Fresh)}) }},
	{6, "read the hold, and approve it later", (*simulation).approveLater},
	{7, "reject", func(s *simulation) { s.ask(Request{Kind: AskReject}) }},
	{3, "cancel", func(s *simulation) { s.ask(Request{Kind: AskCancel}) }},
	{2, "destroy", func(s *simulation) { s.ask(Request{Kind: AskDestroy}) }},

	{4, "the task is changed", func(s *simulation) { s.define(true) }},
	{2, "the task is disabled", func(s *simulation) { s.define(false) }},
	{1, "the task is deleted", (*simulation).delete},
	{1, "the task leaves the files", (*simulation).slip},

	{4, "the task moves, or the daemon restarts", (*simulation).move},
	{2, "the owner is killed", func(s *simulation) { s.withOwner((*member).kill) }},
	{3, "the owner loses its session", func(s *simulation) { s.withOwner((*member).loseClaim) }},
}

func (s *simulation) disturb() {
	roll := s.random.IntN(100)
	for _, d := range disturbances {
		roll -= d.weight
		if roll < 0 {
			s.note("world", d.name)
			d.happen(s)
			return
		}
	}
}

// operate does the little that is left to a person: to say yes to a hold, to
// want the task enabled, to repair drift that is only reported, to decide
// after a destroy has failed, and to cancel a run that is reported to hang.
func (s *simulation) operate() {
	if s.definition == nil || !s.definition.Task.Enabled {
		s.define(true)
	}
	if s.owner == nil {
		return
	}
	switch view := s.owner.task.View(); {
	case view.Stalled:
		s.ask(Request{Kind: AskCancel})
	case view.State == Held && view.Hold.Reason.Code == failure.StateConflict:
		s.ask(Request{Kind: AskApprove, State: state.Restore})
	case view.State == Held && view.Hold.Plan != nil:
		s.ask(Request{Kind: AskApprove})
	case view.State == Idle && (view.Drift != nil || s.judge.destroyFailed):
		s.ask(Request{Kind: AskRun})
	}
}

// changeConsul tells the watches a little later than a job may find out.
func (s *simulation) changeConsul(change func()) {
	change()
	for _, m := range s.members {
		if m.task != nil {
			m.soon(func() { m.look(Tick{}) })
		}
	}
}

func (s *simulation) blip() {
	failing := s.registered
	s.changeConsul(func() { s.registered = 0 })
	s.after(s.upTo(15*time.Second), func() { s.changeConsul(func() { s.registered |= failing }) })
}

func (s *simulation) setOutage(cause *failure.Error) { s.changeConsul(func() { s.outage = cause }) }

// tamper happens only to a task that would notice.
func (s *simulation) tamper() {
	if s.task.Drift.Interval > 0 {
		s.device, s.judge.tampered = s.somePool(), true
	}
}

func (s *simulation) define(enabled bool) {
	s.task.Enabled = enabled
	s.redefine(&Definition{Task: s.task, HasHooks: len(s.task.AfterApply) > 0})
}

func (s *simulation) delete() {
	s.slipped = false
	s.redefine(nil)
}

func (s *simulation) slip() {
	s.slipped = s.slipped || s.definition != nil
	s.redefine(nil)
}

func (s *simulation) approveLater() {
	if s.owner == nil || s.owner.task.View().Hold == nil {
		return
	}
	shown := s.owner.task.View().Hold
	request := Request{Kind: AskApprove, Hold: shown.ID}
	if shown.Reason.Code == failure.StateConflict {
		request.State = state.Fresh
	}
	s.after(s.upTo(30*time.Second), func() { s.withOwner(func(m *member) { m.askAbout(shown, request) }) })
}

func (s *simulation) redefine(d *Definition) {
	s.definition = d
	s.changeConsul(func() {})
	s.offer()
}

func (s *simulation) ask(request Request) {
	s.withOwner(func(m *member) { m.ask(request) })
}

func (s *simulation) withOwner(do func(*member)) {
	if s.owner != nil {
		do(s.owner)
	}
}

func (s *simulation) move() {
	s.assigned = pick(s, s.members...)
	s.withOwner(func(m *member) { m.leave(errMoving) })
}

// offer gives the task to the member that it is assigned to, once its claim is free.
func (s *simulation) offer() {
	s.after(max(s.claimable.Sub(s.now), 0)+s.upTo(time.Second), func() {
		if s.owner == nil && s.definition != nil && s.assigned.task == nil && !s.now.Before(s.claimable) {
			s.owner = s.assigned
			s.owner.takeOver()
		}
	})
}
