package recovery

import (
	"cmp"

	"github.com/lockstep-sync/lockstep/state"
)

// Loss is all that tells whether Consul as a whole has lost a state, or somebody has deleted or overwritten it.
type Loss struct {
	States
	Witness *state.Witness // as Consul has it now; nil if it has none
	Noted   *state.Witness // as this host last saw it there; nil if it never has
}

// WitnessWentBack reports whether Consul has lost what this host saw in it. A witness that somebody
// has written since is later, though its state may be behind: that state has work of its own.
func WitnessWentBack(now, noted *state.Witness) bool {
	return noted != nil && (now == nil || now.Stamp.Before(noted.Stamp) && !now.Matches(noted.Lineage, noted.Serial))
}

// Facts returns what is known of the state. It trusts this host's copy over a ledger that has gone back with the witness.
func (l Loss) Facts() States {
	if WitnessWentBack(l.Witness, l.Noted) && l.Copy != nil && l.Copy.Lineage == l.Noted.Lineage {
		l.Known = cmp.Or(l.Known, l.Copy)
	}
	return l.States
}

// IsLostByConsul reports whether a state is lost, and nothing shows that somebody has deleted or overwritten it.
func (l Loss) IsLostByConsul() bool {
	facts := l.Facts()
	if LostState(Task{}, facts) == nil || l.Damage != "" || !l.isUntouched() {
		return false
	}
	newest := facts.newest()
	return l.Witness == nil || WitnessWentBack(l.Witness, l.Noted) || l.Witness.Lineage == newest.Lineage && l.Witness.Serial < newest.Serial
}

// isUntouched reports whether the backend has nothing, or just what it had when its other keys were written.
func (l Loss) isUntouched() bool {
	b := l.Backend
	isLedgers := l.Ledger != nil && l.Ledger.Lineage == b.Lineage && (l.Ledger.Serial == b.Serial || l.InRun)
	return len(b.Objects) == 0 && !b.Encrypted || l.Witness.Matches(b.Lineage, b.Serial) || isLedgers
}

// CanWriteBack reports whether this host's copy may take the backend's place with no operator.
func (l Loss) CanWriteBack() bool {
	return l.IsLostByConsul() && WitnessWentBack(l.Witness, l.Noted) && l.Facts().copyIsCurrent()
}

// HostView is what a host can tell of the runs that others may have made since its copy.
type HostView struct {
	Watched bool // it has followed the state until the loss
	// OtherHosts means that it has ever seen another host write the state.
	OtherHosts bool
	InCluster  bool
	// Peers counts the other members that it has lately known, and Absent those of them that are away.
	Peers, Absent int
}

// RulesOutLaterState reports whether no later state can have been written unknown to the host, and to the members that it can hear.
// A member that was away, and is alone, can't tell whether others have come and gone.
func (v HostView) RulesOutLaterState() bool {
	switch {
	case v.Watched:
		return true
	case v.InCluster:
		return v.Peers > 0 && v.Absent == 0
	}
	return !v.OtherHosts
}
