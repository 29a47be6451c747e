package roster

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Gate is the freezes and pauses that keep a task back, or else a dependency.
type Gate struct {
	Reason *failure.Error
	Until  time.Time // zero if that is not known
	// A freeze may let these through.
	Additions, Removals bool
	Causes              []GateCause // none for a dependency

	HasAllowedChange bool // a change that it lets through is pending
}

// GateCause is one freeze or one pause.
type GateCause struct {
	ID     string       `json:"id"` // the pause's, or freeze:NAME
	Code   failure.Code `json:"code"`
	Reason string       `json:"reason"`
	Until  time.Time    `json:"until,omitzero"`
	Allows []string     `json:"allows,omitempty"` // as the freeze is written
}

// The kinds of change that a freeze can allow.
const additions, removals = "additions", "removals"

// Allowed names the kinds of change that are let through.
func Allowed(allowsAdditions, allowsRemovals bool) (kinds []string) {
	if allowsAdditions {
		kinds = append(kinds, additions)
	}
	if allowsRemovals {
		kinds = append(kinds, removals)
	}
	return kinds
}

// IsPartial reports whether there is a gate, and it lets some changes through.
func (g *Gate) IsPartial() bool { return g != nil && (g.Additions || g.Removals) }

// NotOverridden returns the causes that an override does not pass. One that names none passes all.
func (g *Gate) NotOverridden(named []string) []GateCause {
	if g == nil || len(named) == 0 {
		return nil
	}
	return without(g.Causes, named)
}

// HasNewCause reports whether a freeze or a pause has begun since the gate was as given. Either may be nil.
func (g *Gate) HasNewCause(was *Gate) bool {
	return g != nil && slices.ContainsFunc(g.Causes, func(c GateCause) bool {
		return was == nil || !slices.ContainsFunc(was.Causes, func(old GateCause) bool { return old.ID == c.ID })
	})
}

func without(causes []GateCause, ids []string) []GateCause {
	return slices.DeleteFunc(slices.Clone(causes), func(c GateCause) bool { return slices.Contains(ids, c.ID) })
}

// causesAt returns the freezes and pauses that are on, and when that changes.
func causesAt(now time.Time, freezes []config.Freeze, pauses []state.Pause) (causes []GateCause, next time.Time) {
	for _, f := range freezes {
		on, until := f.At(now)
		next = Earliest(next, until)
		if on {
			reason := fmt.Sprintf("the freeze %q is on until %s", f.Name, until.Format("Mon 2 Jan 15:04 MST"))
			causes = append(causes, GateCause{"freeze:" + f.Name, failure.Frozen, reason, until, Allowed(f.AllowsAdditions, f.AllowsRemovals)})
		}
	}
	for _, p := range pauses {
		if !p.Expired(now) {
			next = Earliest(next, p.Until)
			causes = append(causes, GateCause{p.ID, failure.Paused, fmt.Sprintf("%s has paused the task: %s", p.By, p.Reason), p.Until, nil})
		}
	}
	return causes, next
}

// gateOf allows what all causes allow. It has the code and the end of the one that lasts longest.
func gateOf(causes []GateCause) *Gate {
	if len(causes) == 0 {
		return nil
	}
	gate, longest := &Gate{Causes: causes, Additions: true, Removals: true}, causes[0]
	for _, c := range causes {
		gate.Additions, gate.Removals = gate.Additions && slices.Contains(c.Allows, additions), gate.Removals && slices.Contains(c.Allows, removals)
		if !longest.Until.IsZero() && (c.Until.IsZero() || c.Until.After(longest.Until)) {
			longest = c
		}
	}
	gate.Reason, gate.Until = failure.New(longest.Code, "%s", Describe(causes)), longest.Until
	return gate
}

// Describe gives the reasons of some causes as one.
func Describe(causes []GateCause) string {
	reasons := make([]string, len(causes))
	for i, c := range causes {
		reasons[i] = c.Reason
	}
	return strings.Join(reasons, "; and ")
}
