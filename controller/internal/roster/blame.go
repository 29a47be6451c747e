package roster

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// This file finds the instances that a failure comes from.

// Changes returns the keys at which two rosters differ: the removals first, and each kind sorted.
func Changes(applied, wanted Instances) []string {
	var removals, others []string
	for key, was := range applied {
		if now, stays := wanted[key]; !stays || now.Status == snapshot.Draining && was.Status != snapshot.Draining {
			removals = append(removals, key)
		} else if !now.Equal(was) {
			others = append(others, key)
		}
	}
	for key := range wanted {
		if _, had := applied[key]; !had {
			others = append(others, key)
		}
	}
	slices.Sort(removals)
	slices.Sort(others)
	return append(removals, others...)
}

// With returns what was applied, with only some of the changes made.
func With(applied, wanted Instances, changes []string) Instances {
	result := make(Instances, len(applied)+len(changes))
	maps.Copy(result, applied)
	for _, key := range changes {
		if instance, stays := wanted[key]; stays {
			result[key] = instance
		} else {
			delete(result, key)
		}
	}
	return result
}

// Removals returns the keys of the instances that leave or begin to drain.
func Removals(applied, wanted Instances) []string {
	return slices.DeleteFunc(Changes(applied, wanted), func(key string) bool {
		instance, stays := wanted[key]
		return stays && instance.Status != snapshot.Draining
	})
}

// WithoutRemovals returns what is wanted, with every instance that would leave or drain as it was.
func WithoutRemovals(applied, wanted Instances) Instances {
	return With(wanted, applied, Removals(applied, wanted))
}

// Blame returns the changed instances that some resources' addresses name. It
// returns none unless each address names just one: the fault is then wider.
func Blame(addresses []string, applied, wanted Instances) []string {
	changes := Changes(applied, wanted)
	var culprits []string
	for _, address := range addresses {
		named := namedBy(address, changes, applied, wanted)
		if len(named) != 1 {
			return nil
		}
		culprits = append(culprits, named[0])
	}
	slices.Sort(culprits)
	return slices.Compact(culprits)
}

// Reached returns what a device has after an apply that left some resources unfinished. It is nil
// unless each of those names an instance: any change may have been waiting for one that does not.
func Reached(unfinished []string, applied, wanted Instances) Instances {
	const mostTraced = 50 // since each is compared with every change
	if applied == nil || len(unfinished) > mostTraced {
		return nil
	}
	if unmade := Blame(unfinished, applied, wanted); len(unmade) > 0 {
		return With(wanted, applied, unmade)
	}
	return nil
}

var indexes = regexp.MustCompile(`\[("(?:[^"\\]|\\.)*")\]`)

// namedBy goes by what modules put in a for_each key, the most telling first.
func namedBy(address string, changes []string, applied, wanted Instances) (named []string) {
	var texts []string
	for _, match := range indexes.FindAllStringSubmatch(address, -1) {
		text, _ := strconv.Unquote(match[1]) // one that Go can't read names nothing
		texts = append(texts, text)
	}
	for _, has := range []func(text, name string) bool{func(a, b string) bool { return a == b }, containsWord} {
		for _, name := range []func(snapshot.Instance) string{
			snapshot.Instance.Key, snapshot.Instance.Endpoint,
			func(i snapshot.Instance) string { return i.ID },
			func(i snapshot.Instance) string { return i.Address },
		} {
			named = slices.DeleteFunc(slices.Clone(changes), func(key string) bool {
				return !slices.ContainsFunc(texts, func(text string) bool {
					was, had := applied[key]
					now, stays := wanted[key]
					return had && has(text, name(was)) || stays && has(text, name(now))
				})
			})
			if len(named) > 0 {
				return named
			}
		}
	}
	return nil
}

// containsWord does not find "web-1" in "web-12".
func containsWord(text, word string) bool {
	isPart := func(i int) bool {
		return i >= 0 && i < len(text) && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
	}
	for i := 0; word != "" && i+len(word) <= len(text); i++ {
		if strings.HasPrefix(text[i:], word) && !isPart(i-1) && !isPart(i+len(word)) {
			return true
		}
	}
	return false
}

// Halve finds the first of n changes with which a plan fails. try plans with so many of them, and may
// not come to know. Nothing is found then, nor if the plan fails with none, or does not with all.
func Halve(n int, try func(count int) (fails, known bool)) (culprit int, found bool) {
	passing, failing := 0, n // both are assumed until they have moved
	for failing-passing > 1 {
		middle := (passing + failing) / 2
		switch fails, known := try(middle); {
		case !known:
			return 0, false
		case fails:
			failing = middle
		default:
			passing = middle
		}
	}
	if passing == 0 {
		if fails, known := try(0); fails || !known {
			return 0, false
		}
	}
	if failing == n {
		if fails, known := try(n); !fails || !known {
			return 0, false
		}
	}
	return passing, true
}
