package simulation

import (
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// lockDelay keeps a lost claim from others, while its Terraform is stopped.
const lockDelay = 15 * time.Second

// owner is one stretch in which a member has a task, with one machine.
type owner struct {
	*task
	member  string
	options machine.Options
	machine *machine.Task
	view    machine.View
	job     *job

	letters        []machine.Event
	woken          bool
	leaving, ended bool
	watching       bool
	acting, shares bool // as in the controller's sharedMemory

	// What the machine has last heard.
	heard            *roster.Definition
	heardOfState     string
	heardOfJob       time.Time
	heardNews        int
	heardConstraints roster.Constraints
	seen             *reading
}

func (o *owner) hasClaim() bool { return o.claimant == o }

// offer gives the task to the member that it is assigned to, once its claim is free.
func (t *task) offer() {
	pause := time.Second
	if t.once {
		pause = 20 * time.Second
	}
	t.later(max(t.claimable.Sub(t.now), 0)+t.upTo(pause), func() {
		busy := slices.ContainsFunc(t.owners, func(o *owner) bool { return o.task == t && o.member == t.assigned })
		if t.claimant == nil && t.definition != nil && !busy && !t.now.Before(t.claimable) && (t.definition.Task.Enabled || !t.once) {
			t.takeOver()
		}
	})
}

func (t *task) takeOver() {
	o := &owner{task: t, member: t.assigned}
	o.options = machine.Options{
		Name: t.name, Member: o.member, Added: t.oneIn(4), Once: t.once, Jitter: o.jitter,
		NewRunID: func() string { return strconv.Itoa(1_000_000 + t.nextID()) },
	}
	if t.once && t.oneIn(3) {
		o.options.OnConflict = state.Restore
	}
	t.changeRunner(o)
	o.machine = machine.New(o.options)
	t.claimant, t.owners = o, append(t.owners, o)
	t.note("%s takes the task over; its records say %v", o.member, machine.Stored(t.memory, t.runs).Error)
	t.judge.tookOver()
	o.hearDefinition()
	o.step(machine.Owned{Memory: t.memory, Runs: t.runs})
	o.wake()
}

func (o *owner) jitter(limit time.Duration) time.Duration {
	if o.bug.pause != nil {
		return o.upTo(limit) + o.bug.pause(o)
	}
	return o.upTo(limit)
}

// soon does something a moment later, unless the owner has ended by then.
func (o *owner) soon(do func()) {
	o.later(o.upTo(200*time.Millisecond), func() {
		if !o.ended {
			do()
		}
	})
}

func (o *owner) wake() {
	if !o.woken {
		o.woken = true
		o.soon(func() {
			o.woken = false
			o.look()
		})
	}
}

// tell returns once an event has had its effects.
func (o *owner) tell(e machine.Event) {
	o.letters = append(o.letters, e)
	o.look()
}

// look tells the machine all that has happened, in the controller's order.
func (o *owner) look() {
	if o.machine.State() == machine.Leaving {
		return
	}
	o.hearDefinition()
	o.hearOfState()
	o.hearOfJob()
	o.hearConstraints()
	o.step(o.observe())
	o.hearLetters()
}

func (o *owner) hearDefinition() {
	if d := o.definition; d != o.heard {
		o.heard = d
		o.judge.heardDefinition(o)
		o.step(machine.Defined{Definition: d, Buffered: o.oneIn(2)})
	}
}

func (o *owner) hearConstraints() {
	if o.heard == nil || o.heardNews == o.news {
		return
	}
	o.heardNews = o.news
	if now := o.constraints(); !reflect.DeepEqual(now, o.heardConstraints) {
		o.heardConstraints = now
		o.step(machine.Constrained{Constraints: now})
	}
}

func (o *owner) hearLetters() {
	letters := o.letters
	o.letters = nil
	for _, letter := range letters {
		o.step(letter)
	}
}

func (o *owner) observe() machine.Event {
	switch {
	case !o.watching:
		return machine.Tick{}
	case o.consul.outage != nil:
		return machine.Observed{Err: o.consul.outage, Alone: o.consul.outage == errQueryFails}
	}
	o.seen = o.watched()
	o.judge.observed(o)
	seen := roster.SeenIn(o.seen)
	if o.heard != nil && roster.HandlesInstances(o.heard, o.heardConstraints) && !o.seen.invalid {
		seen.Data = &o.seen.data // the same each time, as the controller's is
		seen.Rest, seen.RestTrigger, seen.InstancesTrigger = o.seen.DigestsWithoutInstances()
	}
	return machine.Observed{Seen: seen, Summary: o.seen.summary}
}

func (o *owner) step(e machine.Event) {
	if _, ends := e.(machine.Finished); ends {
		o.job = nil
	}
	before := o.view
	if _, changes := e.(machine.Changing); changes {
		o.acting, o.shares = true, true
	}
	if _, ends := e.(machine.Applied); ends {
		defer func() { o.acting = false }()
	}
	effects := o.machine.Step(o.now, e)
	o.view = o.machine.View()
	if o.bug.effects != nil {
		effects = o.bug.effects(o, before, effects)
	}
	o.noteStep(e, before, effects)
	o.judge.heard(e, before)
	for _, effect := range effects {
		o.perform(effect)
	}
	o.judge.stepped(o, e, before, effects)
	if o.view.State == machine.Leaving && before.State != machine.Leaving {
		o.leaving = true
		o.soon(o.handOver)
	}
}

func (o *owner) perform(effect machine.Effect) {
	switch e := effect.(type) {
	case machine.Watch:
		o.watching = true
		o.wake()
	case machine.Unwatch:
		o.watching = false
	case machine.Start:
		o.judge.started(o, e.Params)
		o.start(e.Params)
	case machine.CallOff:
		o.job.calledOff = e.Cause
	case machine.Interrupt:
		o.job.interrupted, o.judge.cancelled = e.Cause, true
	case machine.Save:
		o.save(e)
	case machine.Forget:
		o.judge.forgot(e)
		if o.hasClaim() && !e.Later {
			o.loseRecords()
		}
	case machine.Reply:
		o.judge.answered(o, e)
	}
}

func (o *owner) save(e machine.Save) {
	if !o.hasClaim() {
		return
	}
	o.memory = o.share(e.Memory)
	if e.Run != nil { // the latest two are enough for the next owner's status
		o.runs = append([]state.Run{*e.Run}, o.runs[:min(len(o.runs), 1)]...)
	}
}

func (t *task) loseRecords() {
	t.memory, t.runs, t.progress = state.Memory{}, nil, nil
	t.runners = runners{}
	t.judge.lostRecords()
	t.wake()
}

// ask puts a request to the task, for an operator who was shown a hold.
func (o *owner) ask(request machine.Request, shown *state.Hold) {
	if o.definition == nil {
		return
	}
	id := o.nextID()
	request.ID, request.By = machine.RequestID(id), strconv.Itoa(id)
	if admitted, err := o.view.Admit(o.definition, request); err == nil {
		o.judge.asked(o, request, shown)
		o.letters = append(o.letters, machine.Asked{Request: admitted})
		o.wake()
	}
}

func (o *owner) leave(cause *failure.Error) {
	o.leaving = true
	o.step(machine.Leave{Cause: cause})
}

func (o *owner) handOver() {
	o.hearDefinition()
	o.hearLetters()
	o.step(machine.HandOver{Deleted: o.heard == nil, FromFiles: o.slipped, Answer: errMoving})
	o.judge.handedOver(o)
	o.end()
}

func (o *owner) loseClaim() {
	o.claimant, o.claimable, o.assigned = nil, o.now.Add(lockDelay), pick(o.world, o.members...)
	o.leave(errSessionLost)
	o.offer()
}

func (o *owner) kill() {
	o.judge.killed(o)
	o.abandonJob()
	if o.hasClaim() {
		o.claimable = o.now.Add(lockDelay)
	}
	o.end()
}

func (o *owner) end() {
	o.ended = true
	o.owners = slices.DeleteFunc(slices.Clone(o.owners), func(other *owner) bool { return other == o })
	if o.hasClaim() {
		o.claimant = nil
	}
	o.offer()
}

// constraints are those of the task as the store has them.
func (t *task) constraints() roster.Constraints {
	c := roster.Constraints{Pauses: t.pauses}
	for _, d := range t.after {
		shown := d.shown()
		dependency := roster.Dependency{Name: d.name, Has: shown.Instances, Evicts: shown.Evicts}
		if t.consul.outage == nil {
			dependency.Watches = d.read().keys
		}
		c.Dependencies = append(c.Dependencies, dependency)
		if shown.Outputs != "" {
			c.Outputs, c.WithOutputs = c.Outputs+shown.Outputs, append(c.WithOutputs, d.name)
			c.Unsettled = c.Unsettled || shown.Unsettled
		}
		if !shown.Ready {
			c.Unready = append(c.Unready, d.name)
		}
	}
	for _, d := range t.dependents() {
		c.Dependents = append(c.Dependents, roster.Dependent{Name: d.name, Has: d.shown().Instances})
	}
	if len(c.Dependencies)+len(c.Dependents) > 0 {
		c.Progress = t.shown()
	}
	return c
}

// shown goes by the task's memory if it has not run since it was linked to another.
func (t *task) shown() *state.Progress {
	if t.progress == nil {
		t.progress = roster.ProgressOf(t.name, t.memory)
	}
	return t.progress
}

func (t *task) show(p *state.Progress) {
	if len(t.after)+len(t.dependents()) == 0 {
		t.progress = nil
	} else if !reflect.DeepEqual(p, t.progress) {
		t.progress = p
		t.wake()
	}
}
