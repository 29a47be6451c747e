package roster

import (
	"cmp"
	"maps"
	"time"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has what a run does to the timers that the next roster is made from.

// StartDraining returns the timers once a device has been given some instances. The time of one begins once the device acts on it.
func StartDraining(now time.Time, timers state.Timers, device state.Device, given Instances) state.Timers {
	was := timers.Draining
	timers.Draining = nil
	for key, instance := range given {
		touch, isTouched := device.Touched[key]
		isTold := !device.Untraced && (!isTouched || touch.InDoubt)
		if instance.Status == snapshot.Draining && (isTold || !was[key].IsZero()) {
			set(&timers.Draining, key, cmp.Or(was[key], now))
		}
	}
	return timers
}

// Failure is what an instance is set aside for.
type Failure struct{ Text, Run string }

// Quarantine returns the timers with the changes to some instances set aside, for the longest time if they are
// certainly at fault. A guess must be cheap, so it lasts briefly at first, and then as long again as it has stood.
func Quarantine(now time.Time, timers state.Timers, consul Instances, keys []string, why Failure, longest time.Duration, certain bool) state.Timers {
	const shortest = 5 * time.Second
	timers.Quarantined = maps.Clone(timers.Quarantined)
	for _, key := range keys {
		wanted, stays := consul[key]
		q := state.Quarantine{Fingerprint: change{wanted: wanted, removes: !stays}.fingerprint(), Error: why.Text, Run: why.Run, Since: cmp.Or(timers.Quarantined[key].Since, now)}
		q.Until = now.Add(longest)
		if !certain {
			q.Until = now.Add(min(max(now.Sub(q.Since), shortest), longest))
		}
		set(&timers.Quarantined, key, q)
	}
	return timers
}

// AwaitObjects is Quarantine for instances whose objects another task still has. Only a run can tell when that task has released them.
func AwaitObjects(now time.Time, timers state.Timers, consul Instances, keys []string, why string) state.Timers {
	const longest = 20 * time.Second
	timers = Quarantine(now, timers, consul, keys, Failure{Text: why}, longest, false)
	for _, key := range keys {
		q := timers.Quarantined[key]
		q.InUse = true
		timers.Quarantined[key] = q
	}
	return timers
}

// EndQuarantines returns the timers with every quarantine at its end.
func EndQuarantines(timers state.Timers) state.Timers {
	timers.Quarantined = maps.Clone(timers.Quarantined)
	for key, q := range timers.Quarantined {
		q.Until = time.Time{}
		timers.Quarantined[key] = q
	}
	return timers
}
