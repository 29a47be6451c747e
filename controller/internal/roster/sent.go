package roster

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has what is known of applies that never ended. The device may have taken their changes,
// and an apply without one of those, such as a trial in the search for a bad instance, would undo it.

func fingerprintIn(instances Instances, key string) uint64 {
	if instance, has := instances[key]; has {
		return instance.Fingerprint()
	}
	return 0
}

// wasSent reports whether an earlier apply has had the very change that is wanted now.
func wasSent(touch state.Touch, key string, wanted Instances) bool {
	return !touch.Sent.Since.IsZero() && touch.Sent.Fingerprint == fingerprintIn(wanted, key)
}

// AsLastSent returns the applied instances, with each that Consul lacks at the endpoint to which an unfinished run may have
// moved it. That was Consul's last word on it, and to keep it as it was applied would move it back.
func AsLastSent(touched map[string]state.Touch, applied, consul Instances) Instances {
	var moved Instances
	for key, touch := range touched {
		was, isApplied := applied[key]
		if _, stays := consul[key]; !isApplied || stays || touch.SentTo == "" || touch.SentTo == was.Endpoint() {
			continue
		}
		if sent := was.At(touch.SentTo); sent.Address == was.Address || !isStillTaken(sent.Address, applied, consul) {
			set(&moved, key, sent)
		}
	}
	if moved == nil {
		return applied
	}
	return Merged(applied, moved)
}

// isStillTaken reports whether an instance has an address both as applied and in Consul. It is no successor, so nothing makes way for it.
func isStillTaken(address string, applied, consul Instances) bool {
	for key, instance := range consul {
		if instance.Address == address && applied[key].Address == address {
			return true
		}
	}
	return false
}

// GoneAlready returns the instances that an unfinished run was to remove, and for which a plan has nothing left to do.
// planned are that plan's addresses, and tell nothing unless each is some instance's.
func GoneAlready(device state.Device, planned []string, applied, wanted Instances) (keys []string) {
	named, traced := Trace(planned, applied, wanted)
	for _, key := range Removals(applied, wanted) {
		_, stays := wanted[key]
		if _, isNamed := slices.BinarySearch(named, key); traced && !isNamed && !stays && device.Touched[key].TakesOff {
			keys = append(keys, key)
		}
	}
	return keys
}

// AfterRefusal returns the record once the device has refused an apply. before is the record without that apply.
// changed are the instances for which it has done something all the same, if only the destroy of a replacement.
func AfterRefusal(device, before state.Device, changed []string) state.Device {
	return withEachTouch(device, func(key string, touch *state.Touch) {
		if !slices.Contains(changed, key) {
			touch.Sent, touch.SentTo = before.Touched[key].Sent, before.Touched[key].SentTo
		}
	})
}

// SearchBase returns the instances to which a search adds its changes. They are as applied, unless that would bring
// back a dead address which an unfinished run may have taken away. Such a removal is never the suspect.
func SearchBase(device state.Device, applied, wanted Instances) Instances {
	base := Merged(applied, nil)
	for key, touch := range device.Touched {
		was, isApplied := applied[key]
		now, stays := wanted[key]
		switch isSent := wasSent(touch, key, wanted); {
		case !isApplied || touch.WasRefused():
		case isSent && now.Status == snapshot.Draining:
			base[key] = now
		case stays && (isSent || now.Endpoint() == was.Endpoint()):
		case touch.Sent.Fingerprint == 0:
			delete(base, key)
		case touch.SentTo != "":
			base[key] = was.At(touch.SentTo)
		}
	}
	return base
}

// mostPeeled bounds the applies that a search goes back through one by one. It halves any more.
const mostPeeled = 4

// SplitChanges divides some changes in two, of which a search tries the first first. That has those which were sent earlier.
func SplitChanges(device state.Device, keys []string, wanted Instances) [][]string {
	sent, unsent := partition(keys, func(key string) bool { return wasSent(device.Touched[key], key, wanted) })
	if len(sent) > 0 && len(unsent) > 0 {
		return [][]string{sent, unsent}
	}
	var times []time.Time
	for _, key := range sent {
		times = append(times, device.Touched[key].Sent.Since)
	}
	slices.SortFunc(times, time.Time.Compare)
	times = slices.CompactFunc(times, time.Time.Equal)
	if len(times) < 2 {
		return [][]string{keys[:len(keys)/2], keys[len(keys)/2:]}
	}
	cut := times[len(times)-1]
	if len(times) > mostPeeled {
		cut = times[len(times)/2]
	}
	earlier, later := partition(keys, func(key string) bool { return device.Touched[key].Sent.Since.Before(cut) })
	return [][]string{earlier, later}
}

func partition(keys []string, isFirst func(string) bool) (first, second []string) {
	for _, key := range keys {
		if isFirst(key) {
			first = append(first, key)
		} else {
			second = append(second, key)
		}
	}
	return first, second
}
