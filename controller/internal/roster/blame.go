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
	changes := newNamer(Changes(applied, wanted), applied, wanted)
	var culprits []string
	for _, address := range addresses {
		named := changes.namedBy(address)
		if len(named) != 1 {
			return nil
		}
		culprits = append(culprits, named[0])
	}
	return distinct(culprits)
}

// Trace returns every instance that some resources' addresses name, and whether no other can be concerned.
func Trace(addresses []string, applied, wanted Instances) (keys []string, traced bool) {
	if len(addresses) == 0 {
		return nil, true
	}
	all := newNamer(distinct(slices.AppendSeq(slices.Collect(maps.Keys(applied)), maps.Keys(wanted))), applied, wanted)
	traced = true
	for _, address := range addresses {
		named := all.namedBy(address)
		if changed := slices.DeleteFunc(slices.Clone(named), func(key string) bool { return applied[key].Equal(wanted[key]) }); len(changed) > 0 {
			named = changed // as when it has the address of a host with several
		}
		keys, traced = append(keys, named...), traced && (len(named) > 0 || holdsNothing.MatchString(address))
	}
	return distinct(keys), traced
}

// holdsNothing matches the resources that are on no device, such as the one by which a module commits.
var holdsNothing = regexp.MustCompile(`(^|\.)(null_resource|terraform_data)\.[^.]+$`)

func distinct(keys []string) []string { return slices.Compact(slices.Sorted(slices.Values(keys))) }

// Reached returns what a device has after an apply that left some resources unfinished. It is nil
// unless each of those names an instance: any change may have been waiting for one that does not.
func Reached(unfinished []string, applied, wanted Instances) Instances {
	if applied == nil {
		return nil
	}
	if unmade := Blame(unfinished, applied, wanted); len(unmade) > 0 {
		return With(wanted, applied, unmade)
	}
	return nil
}

var indexes = regexp.MustCompile(`\[("(?:[^"\\]|\\.)*")\]`)

// namer finds instances by what modules put in a for_each key.
type namer struct {
	keys     [4]map[string][]string // by their keys, endpoints, IDs and addresses: the most telling first
	searches int                    // through all of those, for a name within a longer text
}

func newNamer(keys []string, pools ...Instances) *namer {
	n := &namer{}
	for _, pool := range pools {
		for _, key := range keys {
			if i, has := pool[key]; has {
				for kind, name := range [...]string{i.Key(), i.Endpoint(), i.ID, i.Address} {
					set(&n.keys[kind], name, append(n.keys[kind][name], key))
				}
			}
		}
	}
	return n
}

func (n *namer) namedBy(address string) (named []string) {
	const mostSearches = 50
	var texts []string
	for _, match := range indexes.FindAllStringSubmatch(address, -1) {
		text, _ := strconv.Unquote(match[1]) // one that Go can't read names nothing
		texts = append(texts, text)
	}
	for _, byName := range n.keys {
		for _, text := range texts {
			named = append(named, byName[text]...)
		}
		if len(named) > 0 {
			return distinct(named)
		}
	}
	if n.searches++; n.searches > mostSearches {
		return nil
	}
	for _, byName := range n.keys {
		for name, keys := range byName {
			if slices.ContainsFunc(texts, func(text string) bool { return containsWord(text, name) }) {
				named = append(named, keys...)
			}
		}
		if len(named) > 0 {
			break
		}
	}
	return distinct(named)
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
