package roster

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has what a run does to the record of its device, and what a task
// shows of that record to the tasks that it is ordered with.

// Touch returns the record before a run takes a device from some instances to others. A destroy can take
// along an object that is wanted: that of the same endpoint or, in a state with twins, of the same address.
func Touch(now time.Time, device state.Device, applied, next Instances, twins bool) state.Device {
	changes := Changes(applied, next)
	keys := slices.Clone(changes)
	if left := vacated(device, applied, next, next); len(left) > 0 {
		for key, instance := range next {
			if left[instance.Endpoint()] || twins && left[instance.Address] {
				keys = append(keys, key)
			}
		}
	}
	isChanged := make(map[string]bool, len(changes))
	for _, key := range changes {
		isChanged[key] = true
	}
	return withEachTouch(MarkUnsure(now, device, keys, applied, next), func(key string, touch *state.Touch) {
		instance, stays := next[key]
		if stays {
			touch.SentTo = instance.Endpoint()
		}
		if !isChanged[key] {
			if stays || touch.Begun != state.Create { // which this apply undoes only if it gets that far
				touch.Begun, touch.TakesOff = "", false
			}
			if !touch.Sent.Since.IsZero() {
				touch.Sent.Since = now.Add(time.Nanosecond) // since the device may have this apply without it
			}
			return
		}
		touch.Begun, touch.TakesOff = actionOn(key, applied, next), !stays
		if !wasSent(*touch, key, next) {
			touch.Sent = state.SentChange{Since: now, Fingerprint: fingerprintIn(next, key)}
		}
	})
}

// actionOn returns what a run does with a changed instance.
func actionOn(key string, applied, next Instances) state.Action {
	if instance, stays := next[key]; !stays || instance.Status == snapshot.Draining {
		return state.Delete
	}
	if _, had := applied[key]; had {
		return state.Update
	}
	return state.Create
}

// withEachTouch returns a copy of the record, with a change made to each touched instance.
func withEachTouch(device state.Device, change func(key string, touch *state.Touch)) state.Device {
	device.Touched = maps.Clone(device.Touched)
	for key, touch := range device.Touched {
		change(key, &touch)
		device.Touched[key] = touch
	}
	return device
}

// WithNothingBegun returns the record once it is known how far the latest apply has got.
func WithNothingBegun(device state.Device) state.Device {
	return withEachTouch(device, func(_ string, touch *state.Touch) { touch.Begun, touch.TakesOff = "", false })
}

// BackFromRemoval returns the instances whose removal has begun, and that are back in Consul where the device may have them.
func BackFromRemoval(device state.Device, seen Seen) (keys []string) {
	for key, touch := range device.Touched {
		if touch.Begun == state.Delete {
			keys = append(keys, key)
		}
	}
	if seen.Answer == nil || len(keys) == 0 {
		return nil
	}
	inConsul := seen.Answer.InstanceKeys()
	return slices.DeleteFunc(keys, func(key string) bool {
		return !inConsul[key] || seen.Data != nil && !slices.Contains(device.Touched[key].Endpoints, seen.Data.Services[key].Endpoint())
	})
}

// EndRemovals returns the record with no removal begun of some instances. If one leaves again, the rules judge it afresh.
func EndRemovals(device state.Device, keys []string) state.Device {
	if len(keys) == 0 {
		return device
	}
	device.Touched = maps.Clone(device.Touched)
	for _, key := range keys {
		if touch := device.Touched[key]; touch.Begun == state.Delete {
			touch.Begun, touch.TakesOff = "", false
			device.Touched[key] = touch
		}
	}
	return device
}

// vacated returns the endpoints and the addresses that instances leave on the way from some instances to the next,
// and those that an unfinished run may have given to an instance which is neither there nor wanted there.
func vacated(device state.Device, applied, next, wanted Instances) map[string]bool {
	left := map[string]bool{}
	for key, was := range applied {
		if now, stays := next[key]; !stays || now.Address != was.Address || now.Port != was.Port {
			left[was.Endpoint()], left[was.Address] = true, true
		}
	}
	for key, touch := range device.Touched {
		_, isWanted := wanted[key]
		for _, endpoint := range touch.Endpoints {
			isStillThere := isAt(next, key, endpoint) && (!isWanted || touch.WasRefused()) // a move may have got as far as its destroy
			if !isStillThere && !isAt(wanted, key, endpoint) {
				left[endpoint], left[snapshot.AddressOf(endpoint)] = true, true
			}
		}
	}
	return left
}

func isAt(instances Instances, key, endpoint string) bool {
	instance, has := instances[key]
	return has && instance.Endpoint() == endpoint
}

// MarkUnsure returns the record with some instances touched. The device may have each as any of some pools does.
func MarkUnsure(now time.Time, device state.Device, keys []string, pools ...Instances) state.Device {
	device.Touched = maps.Clone(device.Touched)
	for _, key := range keys {
		touch, was := device.Touched[key]
		if !was {
			touch.Since = now
		}
		for _, pool := range pools {
			if i, has := pool[key]; has && !slices.Contains(touch.Endpoints, i.Endpoint()) {
				touch.ID, touch.Service, touch.Endpoints = i.ID, i.Name, append(slices.Clip(touch.Endpoints), i.Endpoint())
			}
		}
		set(&device.Touched, key, touch)
	}
	return device
}

// MarkResourcesUnsure is MarkUnsure for the instances that some resources hold, which is all unless their addresses say which.
func MarkResourcesUnsure(now time.Time, device state.Device, addresses []string, applied, next Instances) state.Device {
	keys, traced := Trace(addresses, applied, next)
	device = MarkUnsure(now, device, keys, applied, next)
	device.Untraced = device.Untraced || !traced
	return device
}

// SharedDestroys returns the addresses of the destroys that may also take an unchanged instance off the device, as with one
// list of them all. Where only instances change, a plain delete is of what the module no longer wants.
func SharedDestroys(destroys []state.Change, applied, next Instances, onlyInstances bool) (addresses []string) {
	changes := newNameIndex(Changes(applied, next), applied, next)
	for _, c := range destroys {
		if (c.Action == state.Replace || !onlyInstances) && !IsBuiltinResource(c.Address) && len(changes.likelyMatches(c.Address)) == 0 {
			addresses = append(addresses, c.Address)
		}
	}
	return addresses
}

// ConfirmReached returns the record after a failed apply has reached some of the wanted instances, on a device that awaits
// no hook. Nothing has been read again, so an instance stays in doubt if a destroy may have taken it along.
func ConfirmReached(device state.Device, applied, reached, wanted Instances) state.Device {
	left := vacated(device, applied, reached, wanted)
	device.Touched = maps.Clone(device.Touched)
	for key, touch := range device.Touched {
		has, isThere := reached[key]
		want, isWanted := wanted[key]
		wasRemoved := !isThere && !isWanted && !touch.InDoubt
		wasMade := isThere && has.Equal(want) && !has.Equal(applied[key]) && has.Status != snapshot.Draining
		if wasRemoved || wasMade && !left[has.Address] {
			delete(device.Touched, key)
		}
	}
	return device
}

// LeftWhileInDoubt returns the touched instances that have left, and whose objects some creates in doubt may have made.
func LeftWhileInDoubt(device state.Device, doubted []string, applied, wanted Instances) (keys []string) {
	named, _ := Trace(doubted, applied, wanted)
	for key := range device.Touched {
		_, isApplied := applied[key]
		_, isWanted := wanted[key]
		if !isWanted && (!isApplied || slices.Contains(named, key)) {
			keys = append(keys, key)
		}
	}
	return keys
}

// MarkInDoubt returns the record with just these of the touched instances marked so.
func MarkInDoubt(device state.Device, keys []string) state.Device {
	return withEachTouch(device, func(key string, touch *state.Touch) { touch.InDoubt = slices.Contains(keys, key) })
}

// ConfirmAll returns the record once an apply and its hooks have succeeded.
func ConfirmAll(device state.Device) state.Device {
	delivered := state.Device{Undrained: device.Undrained, HasDoubts: device.HasDoubts, State: device.State}
	for key, touch := range device.Touched {
		if touch.InDoubt {
			set(&delivered.Touched, key, touch)
		}
	}
	return delivered
}

// ProgressInstances returns a device's instances in the form of state.Progress. applied is nil if it is not known.
func ProgressInstances(device state.Device, applied *snapshot.Snapshot) map[string]string {
	shown := map[string]string{}
	for key := range device.Touched {
		shown[key] = ""
	}
	if applied == nil {
		return shown
	}
	for key, instance := range applied.Services {
		shown[key] = ""
		if device.Presence(applied, key) == state.Live && instance.Status != snapshot.Draining {
			shown[key] = instance.Endpoint()
		}
	}
	return shown
}

// ProgressOf returns all that a task's memory says to the tasks that it is ordered with.
func ProgressOf(task string, memory state.Memory) *state.Progress {
	applied := memory.Applied.Data()
	p := &state.Progress{Task: task, Instances: ProgressInstances(memory.Device, applied)}
	hasSucceeded := memory.Applied.Digest != "" || memory.Basis != state.Basis{} // or else only a part was ever applied
	if applied != nil && hasSucceeded {
		p.Ready, p.Outputs = true, memory.Basis.Outputs
	}
	for _, key := range slices.Sorted(maps.Keys(memory.Timers.Evicted)) {
		if _, has := p.Instances[key]; has {
			p.Evicts = append(p.Evicts, key)
		}
	}
	return p
}
