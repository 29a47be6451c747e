package recovery

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const maxReplacements = 3

// FailedRun is an apply that did not succeed.
type FailedRun struct {
	Journal     state.Journal
	State       statefile.State // as the run left it
	InputDigest string
	Provisioned map[string]bool // each "type.name" that has a provisioner

	// Died means that only the journal tells of the run. The rest is then unknown.
	Died         bool
	Interrupted  bool
	Failures     []*failure.Error
	Provisioning map[string]bool // the addresses at which a provisioner began
}

// Taints brings up to date why a run's creates left their objects tainted, since
// the state keeps no reason.
func Taints(task Task, earlier state.Taints, run FailedRun, now time.Time) state.Taints {
	taints := state.Taints{}
	maps.Copy(taints, earlier)
	for _, entry := range run.Journal.Entries {
		object := run.State.Objects[entry.Address]
		switch {
		case entry.Action != state.Create || entry.Step == state.StepPlanned:
		case entry.Step == state.StepDone:
			delete(taints, entry.Address)
		case object.Tainted:
			taint := state.Taint{ID: task.Mask(object.ID()), RunID: run.Journal.RunID, At: now, Input: run.InputDigest}
			taint.Cause, taint.Summary = causeOf(entry, run)
			// Adopted, it would never be provisioned.
			if run.Provisioning[entry.Address] || entry.Step == state.StepProvisioning || run.Provisioned[object.Block] {
				taint.Cause = state.TaintProvisioner
			}
			if last, replaced := taints[entry.Address]; replaced && last.Input == run.InputDigest && !run.Provisioning[entry.Address] {
				taint.Replacements = last.Replacements + 1
			}
			taints[entry.Address] = taint
		}
	}
	return taints
}

func causeOf(create state.JournalEntry, run FailedRun) (_ state.TaintCause, summary string) {
	own := failuresAt(run.Failures, create.Address)
	if len(own) == 0 {
		if (run.Died || run.Interrupted) && !create.EndedBadly {
			return state.TaintSettling, "its create was interrupted"
		}
		return state.TaintFailed, ""
	}
	worst := failure.Combine(own)
	if worst.Code.Class() == failure.Transient {
		return state.TaintSettling, worst.Message
	}
	return state.TaintFailed, worst.Message
}

// TaintPolicy is what a task and its run have to say about tainted objects.
type TaintPolicy struct {
	OnTainted   string // auto, replace or hold
	RetryMax    time.Duration
	InputDigest string
}

// TaintVerdict says what an apply does about the tainted objects. Those that it
// does not name, Terraform replaces.
type TaintVerdict struct {
	Hold   *failure.Error // if set, nothing is applied, and the rest is empty
	Adopt  []string       // sorted addresses
	Forget []string       // addresses whose reasons are out of date
}

// JudgeTaints applies on_tainted.
func JudgeTaints(task Task, policy TaintPolicy, taints state.Taints, current statefile.State, now time.Time) TaintVerdict {
	var addresses []string
	for address, object := range current.Objects {
		if _, known := taints[address]; known || object.Tainted {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)

	var v TaintVerdict
	for _, address := range addresses {
		object := current.Objects[address]
		taint, known := taints[address]
		ours := known && taint.ID == task.Mask(object.ID())
		nextTry := taint.At.Add(policy.RetryMax)
		switch {
		case !object.Tainted && !taint.Adopting:
			v.Forget = append(v.Forget, address)
		case policy.OnTainted == "hold" && object.Tainted:
			return holdFor(task, current, address, taint, failure.New(failure.ResourceTainted, `%s is tainted, and on_tainted is "hold"`, address))
		case policy.OnTainted != "auto" || !ours:
		case taint.Cause == state.TaintSettling:
			v.Adopt = append(v.Adopt, address)
		case taint.Replacements >= maxReplacements && taint.Input == policy.InputDigest && now.Before(nextTry):
			held := failure.New(failure.ResourceTainted, "%s has been replaced %d times in a row, and ended badly each time", address, taint.Replacements).
				With("it is tried again when the input changes, or at %s", nextTry.UTC().Format(time.RFC3339))
			return holdFor(task, current, address, taint, held)
		}
	}
	return v
}

// holdFor completes the reason for a hold. It names every tainted object, since an approval replaces them all.
func holdFor(task Task, current statefile.State, address string, taint state.Taint, held *failure.Error) TaintVerdict {
	var all, others []string
	for _, other := range slices.Sorted(maps.Keys(current.Objects)) {
		if o := current.Objects[other]; o.Tainted {
			all = append(all, other, o.ID())
			if other != address {
				others = append(others, other)
			}
		}
	}
	held.Subject = subjectOf(all)
	if len(others) > 0 {
		held = held.With("%d more are tainted, and would be replaced too: %s", len(others), joinFirst(others, maxNamed))
	}
	if taint.Summary != "" {
		held = held.With("run %s: %s", taint.RunID, taint.Summary)
	}
	held = held.Advise("Look at the object. To replace it, run `lockstep task approve %s`. To keep it: %s", task.Name, task.Command("untaint", address))
	held.Address = address
	return TaintVerdict{Hold: held}
}

// minVisibilityWait is how long an object may stay invisible before it is taken for
// gone. A longer retry.max extends it.
const minVisibilityWait = 2 * time.Minute

// Visibility sorts the objects that are to be adopted.
type Visibility struct {
	Seen []string       // a read has found these
	Gone []string       // these have had their time to appear
	Wait *failure.Error // set while any other may still appear
}

// JudgeVisibility says which of the objects at some addresses are there to be adopted.
func JudgeVisibility(addresses []string, taints state.Taints, retryMax time.Duration, now time.Time) Visibility {
	var v Visibility
	var awaited []string
	for _, address := range addresses {
		switch taint := taints[address]; {
		case taint.Seen:
			v.Seen = append(v.Seen, address)
		case now.Sub(taint.At) < max(minVisibilityWait, retryMax):
			awaited = append(awaited, address)
		default:
			v.Gone = append(v.Gone, address)
		}
	}
	v.Wait = settling(awaited, "can't be read yet")
	return v
}

// Adoption is the verdict on a plan that was made with the taints lifted. It may
// be applied only if it leaves every one of those objects in place.
type Adoption struct {
	Refused  *failure.Error // nil if the plan may be applied
	Unsafe   []string       // the plan would create or replace these, so they are tainted again
	Replaced []string       // those of them that it would replace, and so can never be adopted
}

// JudgeAdoption looks at what a plan does at the addresses that are being adopted.
func JudgeAdoption(addresses []string, planned map[string]state.Action) Adoption {
	var a Adoption
	for _, address := range addresses {
		if planned[address] == state.Create || planned[address] == state.Replace {
			a.Unsafe = append(a.Unsafe, address)
		}
		if planned[address] == state.Replace {
			a.Replaced = append(a.Replaced, address)
		}
	}
	a.Refused = settling(a.Unsafe, "can't be adopted as it stands")
	return a
}

// settling returns a resource_settling for some addresses, or nil if there are none.
func settling(addresses []string, what string) *failure.Error {
	if len(addresses) == 0 {
		return nil
	}
	e := failure.New(failure.ResourceSettling, "%s was created and %s", addresses[0], what)
	e.Address = addresses[0]
	if len(addresses) > 1 {
		e = e.With("so too: %s", joinFirst(addresses[1:], maxNamed-1))
	}
	return e
}
