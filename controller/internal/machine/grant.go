package machine

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// A grant is an approval that the task has taken up. It answers one hold, once:
// it ends when it is used, withdrawn or too old, and when another hold comes.

// grantLifetime is how long a grant waits for a run that can use it.
const grantLifetime = time.Hour

// identify returns a hold's ID. New data changes it only where the data is what is held.
func identify(hold *state.Hold) string {
	subject := hold.Reason.Subject
	switch {
	case hold.Plan != nil:
		subject = cmp.Or(hold.Plan.Essence, hold.Plan.ID)
	case hold.Reason.Code == failure.InputsUntrusted:
		subject = hold.Input
	}
	sum := sha256.Sum256(fmt.Appendln(nil, hold.Reason.Code, subject, hold.Since.UnixNano()))
	return fmt.Sprintf("%x", sum[:8])
}

// samePlan is also true of no plans.
func samePlan(a, b *state.Plan) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.ID == b.ID || a.Essence != "" && a.Essence == b.Essence
}

func grantFor(hold *state.Hold, r Request) *state.Approval {
	grant := &state.Approval{By: r.By, Code: hold.Reason.Code, Input: hold.Input, State: r.State, Hold: hold.ID, Subject: hold.Reason.Subject}
	if hold.Plan != nil {
		grant.Plan, grant.Essence = hold.Plan.ID, hold.Plan.Essence
	}
	return grant
}

// takeUpRelease fills in what the first release did not store.
func (t *Task) takeUpRelease() {
	if hold := t.memory.Hold; hold != nil && hold.ID == "" {
		t.memory.Hold = new(*hold)
		t.memory.Hold.ID = identify(hold)
	}
	if grant := t.memory.Approval; grant != nil && grant.Expires.IsZero() {
		t.memory.Approval = new(*grant)
		t.memory.Approval.Expires = t.now.Add(grantLifetime)
	}
}

func (t *Task) storeGrant(approval Request) {
	grant := *approval.grant
	grant.Expires = approval.asked.Add(grantLifetime)
	t.memory.Approval = &grant
	t.saveMemory()
}

// pendingGrant is the approval that has been given and not used yet, or nil.
func (t *Task) pendingGrant() *state.Approval {
	if i := slices.IndexFunc(t.requests, func(r Request) bool { return r.grant != nil }); i >= 0 {
		return t.requests[i].grant
	}
	return t.memory.Approval
}

// grantExpiry is when the stored grant ends by itself, or never.
func (t *Task) grantExpiry() time.Time {
	if t.memory.Approval == nil || t.tenure != owned {
		return never
	}
	return t.memory.Approval.Expires
}

func (t *Task) expireGrant() {
	t.log(Warn, "an approval has expired before it could be used", "by", t.memory.Approval.By)
	t.withdrawGrant(failure.New(failure.Interrupted, "the approval has expired"))
	t.memory.Approval = nil
	t.saveMemory()
}

// withdrawGrant stops a run that carries the grant, unless it has begun to change things.
func (t *Task) withdrawGrant(why *failure.Error) {
	if r := t.run; r != nil && t.memory.Approval != nil && r.job == Apply && !r.changing {
		t.interrupt(r, why)
	}
}

// setGrantAside stores a grant as used while Terraform changes things, so that a kill does not bring it back.
func (t *Task) setGrantAside(r *run) {
	if t.memory.Approval != nil {
		r.grant, t.memory.Approval = t.memory.Approval, nil
		t.saveMemory()
	}
}

func (t *Task) hasGrant() bool {
	return t.memory.Approval != nil || t.memory.MayReplaceTainted() || t.onConflict != nil
}

// spendGrant uses up an operator's approval, also one that a hold has carried over.
func (t *Task) spendGrant() {
	t.memory.Approval, t.onConflict = nil, nil
	if hold := t.memory.Hold; hold != nil && hold.ReplaceTainted {
		t.memory.Hold = new(*hold)
		t.memory.Hold.ReplaceTainted, t.memory.Hold.Taints = false, ""
	}
}

// approvedTaints is the Subject of the approval that lets tainted objects be replaced.
func (t *Task) approvedTaints() string {
	switch m := t.memory; {
	case m.Approval != nil && m.Approval.Code == failure.ResourceTainted:
		return m.Approval.Subject
	case m.Hold != nil:
		return m.Hold.Taints
	}
	return ""
}
