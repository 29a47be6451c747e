package taskset

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

// This file decides which services are a set's members. Names that differ only by case are one
// service. It keeps the spelling under which it joined, since its task's state is named after that.

// Catalog is what Consul says of the services that one set may take.
type Catalog struct {
	services map[string]service // by name, in lower case
	index    uint64
}

// service is what its instances say of it, as far as the set's tag and filter take them.
type service struct {
	onlyUnwantedProxies bool
	joinsAs             string // the spelling for a new task; empty if the set would make none
}

// NewCatalog takes the kinds of instances by the name of their service, as they spell it.
func NewCatalog(set config.TaskSet, kinds map[string][]string, index uint64) Catalog {
	c, pattern, takesProxies := Catalog{services: map[string]service{}, index: index}, set.Pattern(), set.TakesProxies()
	for spelling, kinds := range kinds {
		name, wanted := strings.ToLower(spelling), takesProxies || slices.Contains(kinds, "")
		s, seen := c.services[name]
		s.onlyUnwantedProxies = !wanted && (!seen || s.onlyUnwantedProxies)
		if wanted && pattern.MatchString(spelling) {
			s.joinsAs = max(s.joinsAs, spelling) // lower case, if there is a choice
		}
		c.services[name] = s
	}
	return c
}

// IsEmpty reports whether it has no service at all.
func (c Catalog) IsEmpty() bool { return len(c.services) == 0 }

// Has reports whether a member's service still has an instance, in any health, that its task would take.
func (c Catalog) Has(m state.SetMember) bool {
	s, listed := c.services[strings.ToLower(m.Service)]
	return listed && (!s.onlyUnwantedProxies || !m.SkipsProxies)
}

// HasAll reports whether it has the service of each task that a set has.
func (c Catalog) HasAll(set config.TaskSet, members map[string]state.SetMember) bool {
	for m := range membersOf(set, members) {
		if m.Dropped.IsZero() && !c.Has(m) {
			return false
		}
	}
	return true
}

// Excludes reports whether the set would make no task for a service.
func (c Catalog) Excludes(name string) bool { return c.services[strings.ToLower(name)].joinsAs == "" }

// MemberChanges returns the members that are new, and those of the rest whose records have to change.
func MemberChanges(now time.Time, set config.TaskSet, catalog Catalog, members map[string]state.SetMember) (joined, changed []state.SetMember) {
	hasTask, lastDropped := map[string]bool{}, map[string]state.SetMember{}
	for m := range formerMembersOf(set, members) {
		name, task := strings.ToLower(m.Service), set.TaskName(m.Service)
		if heir, has := members[task]; m.Dropped.IsZero() && (!has || !heir.Dropped.IsZero()) {
			m.Set, m.Task = set.Name, task // also if its service is gone, since it has yet to be emptied
			joined, hasTask[name] = append(joined, m), true
		} else if m.Dropped.After(lastDropped[name].Dropped) {
			lastDropped[name] = m
		}
	}
	for m := range membersOf(set, members) {
		name := strings.ToLower(m.Service)
		if !m.Dropped.IsZero() {
			if m.Dropped.After(lastDropped[name].Dropped) {
				lastDropped[name] = m
			}
			continue
		}
		hasTask[name] = true
		switch present := catalog.Has(m); {
		case present && (!m.Gone.IsZero() || m.Index > catalog.index):
			m.Gone, m.Index = time.Time{}, catalog.index
			changed = append(changed, m)
		case !present && m.Gone.IsZero():
			m.Gone = now
			changed = append(changed, m)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(catalog.services)) {
		spelling := catalog.services[name].joinsAs
		if spelling == "" || hasTask[name] {
			continue
		}
		if earlier, found := lastDropped[name]; found { // whose state may still be there
			spelling = earlier.Service
		}
		joined = append(joined, state.SetMember{Set: set.Name, Service: spelling, Task: set.TaskName(spelling), Index: catalog.index, SkipsProxies: true})
	}
	return joined, changed
}

// Superseded returns, as dropped, the members of a set's former name whose tasks the set has taken over.
func Superseded(now time.Time, set config.TaskSet, members map[string]state.SetMember) (dropped []state.SetMember) {
	for m := range formerMembersOf(set, members) {
		if heir, has := members[set.TaskName(m.Service)]; has && heir.Dropped.IsZero() && m.Dropped.IsZero() {
			m.Dropped = now
			dropped = append(dropped, m)
		}
	}
	return dropped
}

// Surplus returns, each with the reason, the tasks that an earlier release has made and that the
// set would not make again. They run on, since to end one would take its resources away unasked.
func Surplus(set config.TaskSet, catalog Catalog, members map[string]state.SetMember) map[string]string {
	surplus, tasks := map[string]string{}, map[string][]string{}
	for m := range membersOf(set, members) {
		if !m.Dropped.IsZero() || !catalog.Has(m) {
			continue
		}
		name := strings.ToLower(m.Service)
		tasks[name] = append(tasks[name], m.Task)
		if catalog.services[name].onlyUnwantedProxies {
			surplus[m.Task] = "its service is a proxy, which the set's filter does not ask for"
		}
	}
	for _, twins := range tasks {
		if len(twins) == 1 {
			continue
		}
		slices.Sort(twins)
		for _, task := range twins {
			surplus[task] = fmt.Sprintf("the tasks %s are for one service, and one of them is enough", strings.Join(twins, ", "))
		}
	}
	return surplus
}
