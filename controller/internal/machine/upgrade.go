package machine

import "github.com/lockstep-sync/lockstep/state"

// A task keeps an upgrade's versions from the moment that Terraform applies a plan of
// theirs. Until then they belong to the run, and to any hold in which that ends.

// Upgrade asks for other versions of a task's modules and providers.
type Upgrade struct {
	Shown string          // the ID of the only versions to take; empty for any
	To    *state.Versions // nil for the newest
}

// noteUpgrade has a run's later attempts take the versions that its first has found.
func (r *run) noteUpgrade(out Outcome) {
	switch {
	case out.Upgraded:
		r.upgrade = nil
	case r.upgrade != nil && r.upgrade.To == nil && out.Versions != nil:
		r.upgrade = &Upgrade{To: out.Versions}
	}
}

// heldUpgrade returns the upgrade that waits with the task's hold, or nil.
func (t *Task) heldUpgrade() *Upgrade {
	if hold := t.memory.Hold; hold != nil && hold.Upgrade != nil {
		return &Upgrade{To: hold.Upgrade}
	}
	return nil
}

// takeUpgradeBack has a task whose held upgrade was rejected go on with its own versions, at once.
func (t *Task) takeUpgradeBack() {
	if t.heldUpgrade() == nil {
		return
	}
	t.log(Info, "the upgrade is taken back", "versions", t.memory.Hold.Upgrade.String())
	t.memory.Hold = new(*t.memory.Hold)
	t.memory.Hold.Upgrade, t.backlog.nextRetry = nil, t.now
}
