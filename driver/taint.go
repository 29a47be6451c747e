package driver

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	maxReplacements = 3
	// leastPatience is how long an object may stay invisible before it is taken
	// for gone. A longer retry.max extends it.
	leastPatience = 2 * time.Minute
)

// noteTaints records why a run's creates left their objects tainted, since the
// state keeps no reason.
func (l *Locked) noteTaints(entries []state.JournalEntry, provisioning map[string]bool, report *report, input string) {
	if l.ledger.Taints == nil {
		l.ledger.Taints = state.Taints{}
	}
	provisioned := l.provisioned()
	for _, entry := range entries {
		object := l.current.objects[entry.Address]
		if entry.Action != state.Create || entry.Step == state.StepPlanned {
			continue
		}
		if entry.Step == state.StepDone {
			delete(l.ledger.Taints, entry.Address)
		}
		if entry.Step == state.StepDone || !object.tainted {
			continue
		}

		taint := state.Taint{Cause: state.TaintFailed, ID: l.redactor.String(object.id()), RunID: l.ledger.Journal.RunID, At: time.Now(), Input: input}
		own := slices.DeleteFunc(slices.Clone(report.failures), func(e *failure.Error) bool { return !concerns(e, entry.Address) })
		if len(own) > 0 {
			worst := failure.Combine(own)
			if taint.Summary = worst.Message; worst.Code.Class() == failure.Transient {
				taint.Cause = state.TaintSettling
			}
		} else if report.interrupted && !entry.EndedBadly {
			taint.Cause, taint.Summary = state.TaintSettling, "its create was interrupted"
		}
		// Adopted, it would never be provisioned.
		if provisioning[entry.Address] || entry.Step == state.StepProvisioning || provisioned[object.block] {
			taint.Cause = state.TaintProvisioner
		}
		if earlier, replaced := l.ledger.Taints[entry.Address]; replaced && earlier.Input == input && !provisioning[entry.Address] {
			taint.Replacements = earlier.Replacements + 1
		}
		l.ledger.Taints[entry.Address] = taint
	}
}

// judgeTaints applies on_tainted. It returns the addresses to adopt, or a hold.
func (l *Locked) judgeTaints(r Request) (adoptable []string, err error) {
	if r.Destroy {
		return nil, nil
	}
	if r.ReplaceTainted {
		l.ledger.Taints = nil
		return nil, nil
	}
	for address, object := range l.current.objects {
		if !object.tainted && !l.ledger.Taints[address].Adopting {
			delete(l.ledger.Taints, address)
			continue
		}
		taint, ours := l.ledger.Taints[address]
		ours = ours && taint.ID == l.redactor.String(object.id())
		switch {
		case l.task.OnTainted == "hold" && object.tainted:
			held := failure.New(failure.ResourceTainted, `%s is tainted, and on_tainted is "hold"`, address)
			return nil, l.taintHold(held, address, taint)
		case l.task.OnTainted != "auto" || !ours:
		case taint.Cause == state.TaintSettling:
			adoptable = append(adoptable, address)
		case taint.Replacements >= maxReplacements && taint.Input == r.InputDigest && time.Since(taint.At) < l.task.Retry.Max:
			held := failure.New(failure.ResourceTainted, "%s has been replaced %d times in a row, and ended badly each time", address, taint.Replacements).
				With("it is tried again when the input changes, or at %s", taint.At.Add(l.task.Retry.Max).UTC().Format(time.RFC3339))
			return nil, l.taintHold(held, address, taint)
		}
	}
	slices.Sort(adoptable)
	return adoptable, nil
}

func (l *Locked) taintHold(held *failure.Error, address string, taint state.Taint) error {
	if taint.Summary != "" {
		held = held.With("run %s: %s", taint.RunID, taint.Summary)
	}
	held.Address = address
	return held.Advise("Look at the object. To replace it, run `lockstep task approve %s`. To keep it: %s", l.task.Name, l.command("untaint", address))
}

// adopt keeps objects that were tainted only for being slow, and returns the
// plan to apply. It waits until each can be read, lifts the taints, and accepts
// only a plan that then leaves them in place.
//
// It never uses `apply -refresh-only`, which would drop from the state an
// object that can't be seen yet.
func (l *Locked) adopt(ctx context.Context, r Request, addresses []string, out *Outcome) (*savedPlan, error) {
	addresses, err := l.awaitVisible(ctx, r, addresses)
	if err != nil {
		return nil, err
	}
	l.updateTaints(addresses, func(t *state.Taint) { t.Adopting = true })
	if err := l.saveLedger(ctx); err != nil {
		return nil, err
	}
	if err := l.setTainted(ctx, addresses, false); err != nil {
		return nil, err
	}

	// Until Adopting is cleared, each run repeats these checks before it applies.
	plan, err := l.plan(ctx, r, out)
	replaced := func(address string) bool { return plan.actions[address] == state.Replace }
	if err == nil && r.SkipRefresh && slices.ContainsFunc(addresses, replaced) {
		r.SkipRefresh = false // what an unfinished create recorded may be incomplete
		plan, err = l.plan(ctx, r, out)
	}
	if err != nil {
		return nil, err
	}
	if unsafe := slices.DeleteFunc(slices.Clone(addresses), func(a string) bool { return !replaced(a) && plan.actions[a] != state.Create }); len(unsafe) > 0 {
		for _, address := range unsafe {
			l.updateTaints([]string{address}, func(t *state.Taint) {
				if t.Seen = false; replaced(address) {
					t.Cause = state.TaintFailed
				}
			})
		}
		if err := l.setTainted(ctx, unsafe, true); err != nil {
			return nil, err
		}
		l.updateTaints(unsafe, func(t *state.Taint) { t.Adopting = false })
		return nil, settling(unsafe, "can't be adopted as it stands")
	}

	for _, address := range addresses {
		l.note(hclog.Info, "adopted %s, which was tainted only because it was slow (%s)", address, l.ledger.Taints[address].Summary)
		out.Adopted = append(out.Adopted, l.redactor.String(address))
		delete(l.ledger.Taints, address)
	}
	return plan, nil
}

func settling(addresses []string, what string) error {
	e := failure.New(failure.ResourceSettling, "%s was created and %s", addresses[0], what)
	if e.Address = addresses[0]; len(addresses) > 1 {
		e = e.With("so too: %s", strings.Join(addresses[1:min(len(addresses), 20)], ", "))
	}
	return e
}

// awaitVisible reads the objects with plans that are thrown away. It fails
// while any is still to appear, and returns those that are there.
func (l *Locked) awaitVisible(ctx context.Context, r Request, addresses []string) ([]string, error) {
	unseen := func() []string {
		return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return l.ledger.Taints[address].Seen })
	}
	// One read that fails spoils a whole plan, but what the others found counts.
	for targets := unseen(); len(targets) > 0; targets = unseen() {
		var args []string
		for _, address := range targets {
			args = append(args, "-target="+address)
		}
		var out Outcome
		plan, err := l.plan(ctx, Request{Parallelism: r.Parallelism}, &out, args...)
		l.updateTaints(slices.DeleteFunc(slices.Clone(targets), func(address string) bool {
			if err != nil {
				return !slices.Contains(out.found, address)
			}
			return plan.actions[address] == state.Create
		}), func(t *state.Taint) { t.Seen = true })
		if err == nil {
			break
		}
		if len(unseen()) == len(targets) || failure.CodeOf(err).Class() != failure.Transient {
			return nil, err
		}
	}

	var waiting []string
	for _, address := range unseen() {
		if time.Since(l.ledger.Taints[address].At) < max(leastPatience, l.task.Retry.Max) {
			waiting = append(waiting, address)
			continue
		}
		l.note(hclog.Warn, "%s never became visible, and is taken for gone", address)
		l.updateTaints([]string{address}, func(t *state.Taint) { t.Cause, t.Adopting = state.TaintFailed, false })
	}
	if len(waiting) > 0 {
		return nil, settling(waiting, "can't be read yet")
	}
	return slices.DeleteFunc(addresses, func(address string) bool { return !l.ledger.Taints[address].Seen }), nil
}

func (l *Locked) updateTaints(addresses []string, update func(*state.Taint)) {
	for _, address := range addresses {
		taint := l.ledger.Taints[address]
		update(&taint)
		l.ledger.Taints[address] = taint
	}
}

func (l *Locked) setTainted(ctx context.Context, addresses []string, tainted bool) error {
	err := l.do(ctx, func(ctx context.Context, tf *tfexec.Terraform) (err error) {
		for _, address := range addresses {
			switch {
			case err != nil || l.current.objects[address].tainted == tainted:
			case tainted:
				err = tf.Taint(ctx, address)
			default:
				err = tf.Untaint(ctx, address)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return l.rereadState(ctx)
}
