package machine

import (
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// A task keeps an upgrade's versions from the moment that Terraform applies a plan of
// theirs. Until then they belong to the run, and to any hold in which that ends.
// A rollback is an upgrade to the previous versions.

func (r Request) movesVersions() bool { return r.Kind == AskUpgrade || r.Kind == AskRollback }

// isInRollout reports whether the run has yet to apply a wave's versions. Those never wait
// with a hold, which could be lifted when the rollout has long been given up.
func (r *run) isInRollout() bool {
	return r.upgrade != nil && r.upgrade.To != nil && r.upgrade.To.Rollout != ""
}

// latestVersions returns the versions that a task has last applied with, or nil.
func latestVersions(recent []state.Run) *state.Versions {
	for _, run := range recent {
		if run.Versions != nil && !run.Untried && (run.Result != state.Held || run.Counts.Any()) {
			return run.Versions
		}
	}
	return nil
}

// noteUpgrade has a run's later attempts take the versions that its first has found.
func (r *run) noteUpgrade(out workspace.Result) {
	switch {
	case out.Upgraded:
		r.upgrade = nil
	case r.upgrade != nil && r.upgrade.To == nil && out.Versions != nil:
		r.upgrade = &workspace.Upgrade{To: out.Versions}
	}
	r.record.Untried = r.upgrade != nil
}

// heldUpgrade returns the upgrade that waits with the task's hold, or nil.
func (t *Task) heldUpgrade() *workspace.Upgrade {
	if hold := t.memory.Hold; hold != nil && hold.Upgrade != nil {
		return &workspace.Upgrade{To: hold.Upgrade}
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
