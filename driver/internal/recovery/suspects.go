package recovery

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// Applied is an apply that has succeeded. It says which objects are to be read again, and judges what is read.
type Applied struct {
	Entries       []state.JournalEntry
	Before, After statefile.State

	Hosted bool // its providers are hosted, so that each read of a new object waits for it
	// Shown is when the run's own objects are readable at the latest, and HiddenUntil when those of earlier runs are.
	Shown, HiddenUntil time.Time
}

func setOf(addresses []string) map[string]bool {
	set := make(map[string]bool, len(addresses))
	for _, address := range addresses {
		set[address] = true
	}
	return set
}

// changed has the addresses at which the apply had work. At those, a plan may never be empty.
func (a Applied) changed() map[string]bool {
	changed := map[string]bool{}
	for _, entry := range a.Entries {
		changed[entry.Address] = true
	}
	return changed
}

// Suspects lists what must be read before the run is a success.
func (a Applied) Suspects(followUp state.FollowUp) (suspects []string) {
	touched, created, adopted, found := setOf(followUp.Touched), setOf(followUp.Created), setOf(followUp.Adopted), setOf(followUp.Found)
	for address, o := range a.After.Objects {
		exposed := followUp.Destroyed || adopted[address]
		if created[address] {
			exposed = followUp.Raced
		}
		if touched[address] || exposed && !found[address] && statefile.OnDevice(o.Type()) {
			suspects = append(suspects, address)
		}
	}
	slices.Sort(suspects)
	return suspects
}

// Found returns the objects that need no further read, after a plan that has failed.
// That has read some, and has planned a change to some.
func (a Applied) Found(followUp state.FollowUp, read, planned []string) []string {
	differs := setOf(planned)
	return sorted.Set(followUp.Found, slices.DeleteFunc(slices.Clone(read), func(address string) bool { return differs[address] }))
}

// Unconverged judges a plan that has read the suspects again. It returns those that
// are not on the device, which may be for lag, and those that differ there.
//
// A change that is planned anew right after it was made is mostly one that always is, as
// with timestamp(). It counts only if the read has found drift, and then once in a run.
func (a Applied) Unconverged(followUp state.FollowUp, suspects []string, planned map[string]state.Action, drifted map[string]bool) (missing, differing []string) {
	changed, touched, mending := a.changed(), setOf(followUp.Touched), setOf(followUp.FoundWrong)
	for _, address := range suspects {
		switch action := planned[address]; {
		case action == "":
		case action == state.Create:
			missing = append(missing, address)
		case touched[address], !changed[address], drifted[address] && !mending[address]:
			differing = append(differing, address)
		}
	}
	return missing, differing
}

// TwinsOfDestroyed has the objects that remain, and differ only in their IDs from one that is gone.
func (a Applied) TwinsOfDestroyed() map[string]bool {
	both, twins := maps.Clone(a.After.Objects), map[string]bool{}
	for address, o := range a.Before.Objects {
		if a.isGone(address) && both != nil {
			both[address] = o
		}
	}
	if len(both) == len(a.After.Objects) {
		return twins
	}
	for _, group := range (statefile.State{Objects: both}).Twins() {
		if slices.ContainsFunc(group, a.isGone) {
			maps.Copy(twins, setOf(slices.DeleteFunc(group, a.isGone)))
		}
	}
	return twins
}

func (a Applied) isGone(address string) bool {
	_, remains := a.After.Objects[address]
	return !remains
}

// MayBeHiddenUntil returns until when some missing objects may only be late. A repair before
// that could make one twice. One whose twin was destroyed has gone with that.
func (a Applied) MayBeHiddenUntil(followUp state.FollowUp, missing []string, twins map[string]bool) (until time.Time) {
	created := setOf(followUp.Created)
	for _, address := range missing {
		shown := a.HiddenUntil
		switch {
		case twins[address], a.Hosted && a.After.Objects[address].ID() != "":
			continue
		case created[address]:
			shown = a.Shown
		}
		if shown.After(until) {
			until = shown
		}
	}
	return until
}
