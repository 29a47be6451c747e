package state

import "cmp"

// VersionHistory records how a task got its current versions. It is in the
// ledger beside them, so it changes with them and outlives the host.
type VersionHistory struct {
	// Previous is what a rollback returns to. There is none after one, so a second can't go further or come back.
	Previous *Versions `json:"previous,omitempty"`
	// Rollout is the upgrade in waves that has brought the versions and has not passed yet, or that they were rolled back from.
	Rollout    string `json:"rollout,omitempty"`
	RolledBack bool   `json:"rolled_back,omitempty"`
	// Unproven means that no apply has succeeded with the versions yet.
	Unproven bool `json:"unproven,omitempty"`
}

// OnTrial reports whether a rollout may still take the versions back.
func (h VersionHistory) OnTrial() bool { return h.Rollout != "" && !h.RolledBack }

// After returns the history once a task keeps the versions now, in the place of was. That is nil
// for its first. asked means that an upgrade or a rollback has brought them, and not the configuration.
func (h VersionHistory) After(was, now *Versions, asked bool) VersionHistory {
	switch {
	case now.Rollback:
		return VersionHistory{Rollout: h.Rollout, RolledBack: true}
	case was != nil && len(was.Differences(now)) > 0:
		if h.Previous != nil && (h.Unproven || h.OnTrial()) { // those are nothing to return to
			was = h.Previous
		}
		if len(was.Differences(now)) == 0 {
			return VersionHistory{}
		}
		return VersionHistory{Previous: was, Rollout: now.Rollout, Unproven: true}
	case asked && h.OnTrial():
		h.Rollout = now.Rollout
	}
	return h
}

// KeptVersions is what a task's ledger says of its versions. They have no ID and no module digest.
type KeptVersions struct {
	Current *Versions `json:"current,omitempty"` // nil until it has any
	VersionHistory
}

// ChangesTo describes what would change if the task moved to other versions.
func (k KeptVersions) ChangesTo(to *Versions) []string {
	if k.Current == nil && !to.HasLocalModule() {
		return []string{"the task has no versions yet"}
	}
	return cmp.Or(k.Current, to).Differences(to)
}

// WhyNoRollback says why a task has no Previous, as a sentence that its name begins.
func (k KeptVersions) WhyNoRollback() string {
	switch {
	case k.RolledBack:
		return "has been rolled back already; `lockstep task upgrade` moves it on"
	case k.Current == nil || k.Current.HasLocalModule():
		return "has had no other providers or downloaded modules. A local module's files count from the next run: to go back, put the old files back"
	}
	return "has had no other versions"
}
