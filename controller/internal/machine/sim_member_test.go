package machine

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	// lockDelay keeps a lost claim from others, while its Terraform is stopped.
	lockDelay = 15 * time.Second
	// longestStep is the most that one stage of a job takes.
	longestStep = 4 * time.Second
)

var (
	errMoving      = failure.New(failure.Interrupted, "the task is moving")
	errSessionLost = failure.New(failure.SessionInvalidated, "the session is gone")
	errUntrusted   = failure.New(failure.InputsUntrusted, "ACLs may be hiding some")
	errLocked      = failure.New(failure.LockHeld, "a person has it")
	errHook        = failure.New(failure.AfterApplyFailed, "the commit failed")
	faults         = []*failure.Error{
		failure.New(failure.ProviderUnreachable, "passing"), failure.New(failure.RateLimited, "passing"),
		failure.New(failure.EventualConsistency, "passing"), failure.New(failure.ApplyFailed, "unknown"),
		failure.New(failure.ProviderAuth, "lasting"), errDenied,
	}
)

// member is a daemon, with a stand-in for its worker.
type member struct {
	sim  *simulation
	name string

	task     *Task // nil unless it has the task, or is still letting go of it
	heard    *Definition
	watching bool
	seen     pool
	job      *simJob
}

func (m *member) hasClaim() bool { return m.sim.owner == m }

// soon does something a moment later, unless this tenure is over by then.
func (m *member) soon(do func()) {
	task := m.task
	m.sim.after(m.sim.upTo(200*time.Millisecond), func() {
		if m.task == task {
			do()
		}
	})
}

func (m *member) takeOver() {
	s := m.sim
	m.heard, m.watching = nil, false
	m.task = New(Options{
		Name: "web", Member: m.name, Jitter: s.upTo,
		NewRunID: func() string { return strconv.Itoa(1_000_000 + s.nextID()) },
	})
	s.judge.tookOver()
	m.hearDefinition()
	m.step(Owned{Memory: s.memory})
}

func (m *member) hearDefinition() {
	if d := m.sim.definition; d != m.heard {
		m.heard = d
		m.step(Defined{Definition: d, Buffered: m.sim.oneIn(2)})
	}
}

// look tells the machine what the real worker would, in the same order.
func (m *member) look(e Event) {
	m.hearDefinition()
	if m.watching {
		m.step(m.observe())
	}
	if _, onlyTime := e.(Tick); !onlyTime || !m.watching {
		m.step(e)
	}
}

func (m *member) observe() Observed {
	if m.sim.outage != nil {
		return Observed{Err: m.sim.outage}
	}
	answer := m.sim.read()
	m.seen = answer.visible
	m.sim.judge.observed(m)
	return Observed{Seen: answer.seen()}
}

// simAnswer is what Consul says at some time.
type simAnswer struct {
	visible pool
	input   int
}

func (s *simulation) read() simAnswer { return simAnswer{s.registered &^ s.hidden, s.input} }

func (a simAnswer) seen() Seen {
	return Seen{Answer: a, Digests: Digests{All: strconv.Itoa(int(a.visible) + 16*a.input), Trigger: strconv.Itoa(int(a.visible))}}
}

func (a simAnswer) Snapshot() (snapshot.Snapshot, error) { return inputs[a.visible], nil }
func (a simAnswer) Apart() (string, string, bool)        { return strconv.Itoa(a.input), "", true }

func (a simAnswer) InstanceKeys() map[string]bool {
	keys := map[string]bool{}
	for key := range inputs[a.visible].Services {
		keys[key] = true
	}
	return keys
}

func (m *member) step(e Event) {
	s := m.sim
	if _, ends := e.(Finished); ends {
		m.job = nil
	}
	before, wasLeaving := m.task.memory, m.task.State() == Leaving
	effects := m.task.Step(s.now, e)
	if s.bug != nil {
		effects = s.bug(m.task, before, effects)
	}
	if s.trace != nil {
		s.note(m.name, fmt.Sprintf("%s -> %s%s", describe(e), m.task.State(), describeAll(effects)))
	}
	for _, effect := range effects {
		m.perform(effect)
	}
	s.judge.stepped(m, e, before, effects)
	if m.task.State() == Leaving && !wasLeaving {
		m.soon(m.handOver)
	}
}

func (m *member) perform(effect Effect) {
	s := m.sim
	switch e := effect.(type) {
	case Watch:
		m.watching = true
		m.soon(func() { m.look(Tick{}) })
	case Unwatch:
		m.watching = false
	case Start:
		s.judge.started(m, e.Job)
		m.job = &simJob{Job: e.Job, member: m}
		m.job.then(m.job.begin)
	case CallOff:
		m.job.calledOff = e.Cause
	case Interrupt:
		m.job.interrupted = e.Cause
	case Save:
		if m.hasClaim() {
			s.memory = e.Memory
		}
	case Forget:
		if !e.Later && s.slipped {
			s.judge.complain("a task that only left the files has lost its memory")
		}
		if m.hasClaim() && !e.Later {
			s.memory = state.Memory{}
		}
	case Reply:
		s.judge.answered(m, e)
	}
}

func (m *member) ask(request Request) { m.askAbout(nil, request) }

// askAbout is for an operator who was shown a hold earlier. With none, they see the present one.
func (m *member) askAbout(shown *state.Hold, request Request) {
	s := m.sim
	m.hearDefinition()
	if m.heard == nil {
		return
	}
	id := s.nextID()
	request.ID, request.By = RequestID(id), strconv.Itoa(id)
	view := m.task.View()
	if admitted, err := view.Admit(m.heard, request); err == nil {
		s.judge.asked(m, request, cmp.Or(shown, view.Hold))
		m.look(Asked{admitted})
	}
}

func (m *member) changeSecret() {
	m.look(Tick{})
	before := m.task.View()
	m.step(SecretChanged{})
	m.sim.judge.secretChanged(m, before)
}

func (m *member) leave(cause *failure.Error) { m.step(Leave{cause}) }

func (m *member) handOver() {
	m.hearDefinition()
	m.step(HandOver{Deleted: m.heard == nil, FromFiles: m.sim.slipped, Answer: errMoving})
	m.sim.judge.handedOver(m)
	m.task = nil
	if m.hasClaim() {
		m.sim.owner = nil
	}
	m.sim.offer()
}

func (m *member) loseClaim() {
	s := m.sim
	if len(s.members) > 1 {
		s.owner, s.claimable, s.assigned = nil, s.now.Add(lockDelay), pick(s, s.members...)
		m.leave(errSessionLost)
		s.offer()
	}
}

func (m *member) kill() {
	s := m.sim
	s.judge.killed(m)
	m.task, m.job = nil, nil
	s.owner, s.claimable = nil, s.now.Add(lockDelay)
	s.offer()
}

// simJob goes through the stages of a real job, and takes time between them.
type simJob struct {
	Job
	member        *member
	calledOff     *failure.Error
	interrupted   *failure.Error
	visible, data pool // in Consul, and in its roster
	digest        string
	hangs         bool
	result        Finished
}

// then takes the job to its next stage, unless its daemon dies or loses the task first.
func (j *simJob) then(stage func()) {
	m := j.member
	m.sim.after(m.sim.upTo(pick(m.sim, 50*time.Millisecond, longestStep/4, longestStep)), func() {
		switch {
		case m.job != j:
		case !m.hasClaim() && j.Kind != Hooks:
			j.finish(errSessionLost)
		case j.interrupted != nil:
			j.finish(j.interrupted)
		case !j.hangs && m.sim.flaky && m.sim.oneIn(60):
			j.hangs = true
			m.look(Stalled{})
			j.hang(stage, m.sim.oneIn(2))
		default:
			stage()
		}
	})
}

func (j *simJob) finish(err *failure.Error) {
	j.result.Err, j.result.Baseline = err, j.Baseline
	j.result.Outcome.NewLease = err != nil && err.Code == failure.ProviderAuth && j.member.sim.oneIn(2)
	j.member.sim.judge.finished(j)
	j.member.look(j.result)
}

// fault is a failure now and then, for as long as the world is flaky.
func (j *simJob) fault(choices ...*failure.Error) *failure.Error {
	if s := j.member.sim; s.flaky && s.oneIn(5) {
		return pick(s, choices...)
	}
	return nil
}

func (j *simJob) begin() {
	s := j.member.sim
	switch j.Kind {
	case Hooks:
		j.finish(j.fault(errHook))
	case Remove:
		j.remove()
	case DriftCheck:
		j.checkDrift()
	default:
		if j.fault(errLocked) != nil {
			j.member.look(Waiting{Lock: errLocked})
			j.then(pick(s, j.prepare, func() { j.finish(errLocked) }))
		} else {
			j.prepare()
		}
	}
}

func (j *simJob) prepare() {
	s := j.member.sim
	if s.outage != nil {
		j.finish(s.outage)
		return
	}
	j.visible, j.Timers.Missing = s.read().visible, j.member.task.View().Missing
	seen, _ := s.read().seen().WithData()
	outlook := j.Look(s.now, seen, Circumstances{})
	j.data, j.digest, j.result.Tried = poolOf(cmp.Or(outlook.Data, seen.Data)), seen.Digests.All, outlook.Digests
	by, accepted := j.Accepts(j.digest)
	if j.Kind == Apply && s.wouldDestroyHidden() && !accepted {
		j.finish(errUntrusted)
		return
	}
	j.result.ApprovedBy = by

	j.member.look(Prepared{Digest: j.digest, SkipRefresh: j.SkipsRefresh(s.now, j.digest)})
	if j.calledOff != nil {
		j.finish(j.calledOff)
		return
	}
	s.judge.beganTerraform(j)
	j.result.Snapshot, j.result.Summary = &inputs[j.data], snapshot.Summary{Digest: j.digest}
	j.result.Basis.Rest = outlook.Rest
	if j.Kind == Destroy {
		j.data = 0
	}
	j.then(j.plan)
}

// inputs has each pool's snapshot. An instance's port is its bit in the pool.
var inputs = func() (inputs [everyInstance + 1]snapshot.Snapshot) {
	for p := range inputs {
		inputs[p].Services = map[string]snapshot.Instance{}
		for instance := range pool(p).each {
			id := strconv.Itoa(int(instance))
			inputs[p].Services[id] = snapshot.Instance{ID: id, Name: "web", Port: int(instance)}
		}
	}
	return inputs
}()

func poolOf(data *snapshot.Snapshot) (p pool) {
	if data != nil {
		for _, instance := range data.Services {
			p |= pool(instance.Port)
		}
	}
	return p
}

func (s *simulation) wouldDestroyHidden() bool { return s.registered&s.hidden&s.device != 0 }

func conflictOver(loss string) *failure.Error {
	return &failure.Error{Code: failure.StateConflict, Message: "the state is gone", Subject: loss}
}

func planFor(device, wanted pool) *state.Plan {
	add, destroy := wanted&^device, device&^wanted
	return &state.Plan{
		ID:     strconv.Itoa(int(add)<<4 | int(destroy)),
		Counts: state.Counts{Add: add.size(), Destroy: destroy.size()},
	}
}

func (j *simJob) plan() {
	s := j.member.sim
	recovery := j.Recovery()
	if s.conflict != "" {
		if recovery.State == "" || recovery.Conflict != s.conflict {
			j.finish(conflictOver(s.conflict))
			return
		}
		s.judge.settledConflict(recovery.By, s.conflict)
		s.conflict, j.result.Outcome.ConflictSettled = "", true
	}
	if err := j.fault(faults...); err != nil {
		j.finish(err)
		return
	}

	plan, population := planFor(s.device, j.data), Population{Instances: j.data.size(), Watched: true}
	var approvedBy string
	if j.NeedsReview(population) {
		var held *failure.Error
		if approvedBy, held = j.Review(plan, population); held != nil {
			j.result.Outcome.Plan = plan
			j.finish(held)
			return
		}
	}
	s.judge.aboutToChange(j, plan, approvedBy)
	j.member.look(Changing{})
	j.change()
}

// change acts on the device at once, in full or in part, and reports that later.
func (j *simJob) change() {
	s := j.member.sim
	err, reached := j.fault(faults...), j.data
	if err != nil {
		done := s.somePool()
		reached = j.data&done | s.device&^done
	}
	j.result.Outcome.Started, j.result.Outcome.Counts = s.device != j.data, planFor(s.device, reached).Counts
	s.judge.changed(j, reached)
	s.device = reached
	j.then(func() {
		if err == nil && j.Kind == Destroy && !j.HasSequel {
			j.remove()
		} else {
			j.finish(err)
		}
	})
}

// hang goes on until the job is interrupted, or its task is taken away. One that wakes may go on to its next stage first.
func (j *simJob) hang(stage func(), wakes bool) {
	m := j.member
	if j.calledOff != nil && m.task.tenure != owned && j.interrupted == nil {
		j.interrupted = j.calledOff // as a stopping daemon does
	}
	j.then(func() {
		if wakes && m.sim.oneIn(3) {
			j.hangs = false
			m.look(Resumed{})
			j.then(stage)
		} else {
			j.hang(stage, wakes)
		}
	})
}

func (j *simJob) remove() {
	err := j.fault(errUnreachable)
	if err == nil {
		j.member.sim.delete()
	}
	j.finish(err)
}

func (j *simJob) checkDrift() {
	s := j.member.sim
	err := j.fault(faults...)
	switch {
	case j.calledOff != nil:
		err = ErrYielded
	case s.conflict != "":
		err = conflictOver(s.conflict)
	case err == nil:
		j.result.Outcome.Plan = planFor(s.device, poolOf(j.Previous))
	}
	j.finish(err)
}

func describe(e any) string {
	switch e := e.(type) {
	case Observed:
		return fmt.Sprint("Observed ", e.Digests, e.Err)
	case Defined:
		return fmt.Sprint("Defined exists=", e.Definition != nil, " enabled=", e.Definition != nil && e.Definition.Task.Enabled)
	case Asked:
		return fmt.Sprint("Asked ", e.Request.ID, " ", e.Request.Kind, " ", e.Request.Plan)
	case Finished:
		return fmt.Sprint("Finished ", e.Outcome.Counts, " ", e.Err)
	case Start:
		return "Start " + string(e.Job.Kind)
	case Reply:
		return fmt.Sprint("Reply ", e.To, " ", e.Run.Result, " ", e.Err)
	case Notify:
		return "Notify " + e.Event.Kind
	case Ended:
		return fmt.Sprint("Ended ", e.Run.Trigger.Kind, " ", e.Run.Result)
	}
	return fmt.Sprintf("%T", e)[len("machine."):]
}

func describeAll(effects []Effect) (text string) {
	for _, effect := range effects {
		text += "; " + describe(effect)
	}
	return text
}
