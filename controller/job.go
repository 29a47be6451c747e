package controller

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// lockPoll is how often a backend that has no way to wait for its lock is tried.
const lockPoll = 2 * time.Second

// job carries out one machine.Job, in a goroutine of its own.
//
// The context that its methods take bounds its waits, and ends when it is called
// off. An apply that has begun, and whatever follows one, answer only to interrupt.
type job struct {
	machine.Job
	ports                   *ports
	log                     hclog.Logger
	redactor                *redact.Redactor
	interrupt, hurry, abort context.Context

	claim        claim
	shared       bool // other members may have run the task
	watches      subscription
	surroundings *surroundings
	newData      <-chan struct{}
	turn         *turn
	slot         *slot
	credentials  *credentials
	progress     *progress
	output       io.Writer
	tell         func(machine.Event) (unsaved error)
	view         func() machine.View
	deleteTask   func(ctx context.Context, name string) error

	reading reading // the newest that can be trusted
	// These are set under the lock.
	seen         machine.Seen
	around       machine.Circumstances
	outlook      machine.Outlook
	beforeIntent *state.Progress // what the task showed before this job, if that has changed it

	// unvouched is the Baseline as it was before an approval replaced it, if one has.
	unvouched *snapshot.Summary
	result    machine.Finished
}

func (j *job) run(ctx context.Context) machine.Finished {
	j.progress = watchProgress(j.slot, func(e machine.Event) { _ = j.tell(e) }) // a stall that is not stored is only announced again
	defer j.progress.pause()
	j.output = progressWriter{j.output, j.progress}

	j.result.Err = j.redactor.Error(failure.From(j.work(ctx), failure.HostError))
	j.result.Baseline = j.Baseline
	refusal := j.credentials.judge(j.result.Err, j.result.Outcome)
	j.result.Outcome.OldLease, j.result.Outcome.NewLease = refusal == secrets.Replaced, refusal == secrets.TooNew
	if j.unvouched != nil && !j.result.Outcome.Started { // the approval may yet be withdrawn
		j.result.Baseline = *j.unvouched
	}
	if j.result.Err != nil || !j.HasSequel {
		j.makeWay()
		j.credentials.free()
	}
	return j.result
}

func (j *job) work(ctx context.Context) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = panicked(j.log, p)
		}
	}()
	switch j.Kind {
	case machine.Hooks:
		return j.runHooks(ctx)
	case machine.Remove:
		return j.removeIfEmpty(j.interrupt)
	case machine.DriftCheck:
		return j.checkDrift(ctx)
	}
	return j.apply(ctx)
}

// apply is an Apply or a Destroy.
func (j *job) apply(ctx context.Context) error {
	if j.AwaitConsul > 0 {
		j.ports.watches.AwaitService(ctx, j.AwaitConsul)
	}
	if err := j.read(ctx); err != nil {
		return err
	}
	if j.Definition.Broken != nil {
		return j.Definition.Broken
	}

	// A backend other than Consul is locked by Terraform, which can only be tried again.
	deadline := time.Now().Add(j.Definition.Task.Lock.Timeout)
	for {
		err := j.applyUnderLock(ctx)
		if failure.CodeOf(err) != failure.LockHeld || !time.Now().Before(deadline) {
			return err
		}
		begun := time.Now()
		j.waitForLock(failure.From(err, failure.LockHeld))
		if !wait.Sleep(ctx, min(lockPoll, time.Until(deadline))) {
			return err
		}
		j.result.LockWait += time.Since(begun)
	}
}

func (j *job) applyUnderLock(ctx context.Context) (err error) {
	locked, err := j.lock(ctx)
	if err != nil {
		return err
	}
	defer locked.Unlock()
	defer func() { j.showResult(err) }()

	// The waits may have been long.
	if err := j.read(ctx); err != nil {
		return err
	}
	if err := j.look(ctx); err != nil {
		return err
	}
	request, err := j.prepare(ctx)
	if err != nil {
		return err
	}
	if !request.Destroy {
		return j.applyRoster(ctx, locked, request)
	}
	if _, err := j.terraform(locked, request); err != nil || j.HasSequel {
		return err
	}
	return j.remove(j.interrupt, locked)
}

// terraform makes one apply.
func (j *job) terraform(locked lockedState, request driver.Request) (outcome driver.Outcome, err error) {
	changing := machine.Changing{Instances: request.Snapshot.Services}
	if request.Destroy {
		changing.Instances = nil
	}
	request.Applying = func() {
		changing.ApprovedBy = j.result.ApprovedBy
		_ = j.tell(changing)
	}
	outcome, err = locked.Apply(j.interrupt, request)
	j.addOutcome(outcome)
	j.noteReach(request.Snapshot, outcome, err)
	j.shareMark(request.Known, outcome.Mark)
	return outcome, err
}

// noteReach keeps what the device has after an apply.
func (j *job) noteReach(data snapshot.Snapshot, outcome driver.Outcome, err error) {
	if err != nil && !outcome.Started {
		return
	}
	basis := &j.result.Basis
	if outcome.Versions != nil {
		basis.Versions = outcome.Versions.ID
	}
	j.result.Snapshot, j.result.Reached = &data, nil
	switch {
	case err == nil:
		basis.Outputs, basis.UsesOutputs, basis.UsesWeights = outcome.Outputs, outcome.UsesOutputs, outcome.UsesWeights
	case basis.Definition == j.Basis.Definition && basis.Rest == j.Basis.Rest && basis.Versions == j.Basis.Versions: // so only instances were to change
		j.result.Reached = roster.Reached(outcome.Unfinished, j.applied(), data.Services)
	}
}

// shareMark tells the other members how far the state has got.
func (j *job) shareMark(was, is *state.Mark) {
	if !j.shared || is == nil || was != nil && *was == *is {
		return
	}
	if err := j.claim.store.SaveMark(j.abort, j.Definition.Task.Name, *is); err != nil {
		j.log.Warn("the other members could not be told of the new state", "error", err)
	}
}

// prepare builds the driver's request, and is the last point at which the job can be called off.
func (j *job) prepare(ctx context.Context) (driver.Request, error) {
	data := *j.outlook.Data
	request, err := j.request(ctx, data)
	if err != nil {
		return request, err
	}
	digest, recovery := digestsOf(j.reading).All, j.Recovery()
	deltas, expected := j.Changes(data, digest)
	request.InputDigest, request.ExpectedChanges = digest, expected
	request.Destroy, request.SkipRefresh, request.Parallelism = j.Kind == machine.Destroy, j.SkipsRefresh(time.Now(), digest), j.Parallelism
	request.SkipRefresh = request.SkipRefresh || j.outlook.Gate != nil // in a freeze, drift is left alone
	request.State, request.ReplaceTainted = recovery.State, recovery.ReplaceTainted
	if j.Upgrade != nil {
		request.Upgrade = &driver.Upgrade{Shown: j.Upgrade.Shown, To: j.Upgrade.To}
	}
	request.Conflict, request.Taints = recovery.Conflict, recovery.Taints
	request.Review, request.Approved, request.TakesOver = j.reviewer(j.population()), j.Approves, j.TakesOver

	_ = j.tell(machine.Prepared{Digest: digest, Deltas: deltas, SkipRefresh: request.SkipRefresh})
	if ctx.Err() != nil {
		return request, context.Cause(ctx)
	}
	j.result.Snapshot, j.result.Summary = &data, j.reading.Summary()
	if j.Kind == machine.Apply {
		j.result.Omission = j.reading.Omission()
		j.result.Basis = state.Basis{Definition: j.Definition.Digest(), Rest: j.outlook.Rest, Dependencies: j.around.Outputs}
	}
	j.result.ApprovedBy = cmp.Or(recovery.By, j.result.ApprovedBy)
	return request, nil
}

// request has what every plan and apply needs.
func (j *job) request(ctx context.Context, data snapshot.Snapshot) (driver.Request, error) {
	providers, err := j.credentials.read(ctx, j.Definition.Providers)
	request := driver.Request{
		Input:  driver.Input{Task: j.Definition.Task, Providers: providers, Snapshot: data, Dependencies: j.dependencies},
		Output: j.output, Recovered: j.recovered,
	}
	if j.shared && err == nil {
		request.Known, err = j.claim.store.Mark(ctx, j.Definition.Task.Name)
	}
	return request, err
}

func (j *job) population() (p machine.Population) {
	p.Instances, p.Watched = j.reading.Instances()
	return j.outlook.Population(p)
}

// reviewer returns the judge of the job's plan, or nil if it needs none.
func (j *job) reviewer(population machine.Population) func(*state.Plan) error {
	if !j.NeedsReview(population) && j.unsafeOmission() == nil && j.outlook.Gate == nil {
		return nil
	}
	return func(plan *state.Plan) error {
		if frozen := j.CheckFreeze(j.outlook.Gate, plan); frozen != nil {
			return frozen
		}
		approvedBy, held := j.Review(plan, population)
		// A person who is asked to approve should hear what the policy says.
		if approvedBy == "" && (j.Kind == machine.Apply || j.Guarded) && (held == nil || held.Code == failure.ApprovalRequired) {
			held = cmp.Or(j.checkOmissions(plan), askPolicy(j.interrupt, j.Definition.Task, plan), held)
		}
		switch {
		case j.interrupt.Err() != nil:
			return context.Cause(j.interrupt)
		case held != nil:
			return held
		}
		j.result.ApprovedBy = cmp.Or(approvedBy, j.result.ApprovedBy)
		return nil
	}
}

// recovered puts on record a run that died, which the driver has found.
func (j *job) recovered(dead state.Run) error {
	switch stored, err := j.claim.store.Run(j.interrupt, dead.Task, dead.ID); {
	case err != nil:
	case stored.Trigger.Kind == state.TriggerRecovered:
		dead = withStored(dead, stored)
	case len(dead.InDoubt) == 0:
		return nil // it did end; only the last line of its journal was lost
	}
	return j.tell(machine.Recovered{Run: dead})
}

// addOutcome keeps what the job's earlier applies did and found.
func (j *job) addOutcome(out driver.Outcome) {
	earlier := j.result.Outcome
	j.result.Outcome = machine.Outcome{
		Counts: earlier.Counts.Plus(out.Counts), Changes: slices.Concat(earlier.Changes, out.Changes), Started: earlier.Started || out.Started,
		Adopted: slices.Concat(earlier.Adopted, out.Adopted), InDoubt: slices.Concat(earlier.InDoubt, out.InDoubt), Settled: slices.Concat(earlier.Settled, out.Settled),
		Engine: earlier.Engine + out.Engine, Timing: earlier.Timing.Plus(out.Timing), Upgraded: earlier.Upgraded || out.Upgraded,
		ConflictSettled: earlier.ConflictSettled || out.ConflictSettled,

		Checkpoint: out.Checkpoint, Plan: out.Plan, FlakyReads: out.FlakyReads, Accepted: out.Accepted,
		Versions: out.Versions, ProviderUse: out.ProviderUse, Parallelism: out.Parallelism,
	}
}
