package verdict

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/madeup"
)

// This file has the rules for plans against what an apply has left.

func (c Change) changed() []string { return differing(c.Arguments, c.After) }

func (c Change) verb() string {
	switch {
	case c.Arguments == nil:
		return "created"
	case c.After == nil:
		return "destroyed"
	case c.Destroys:
		return "replaced"
	}
	return "changed"
}

// secondRun finds what changes though the data has not.
func secondRun(again trial, m Module) (found []Finding) {
	for _, c := range again.Changes {
		f := Finding{
			Level: Fault, Check: SecondRun, Message: "a second run is not empty", Place: m.Resources[c.Resource].placeOf(c.changed()...),
			Detail: c.Address + " is " + c.verb() + " again.",
			Mend:   "Take timestamp(), uuid() and the like out of it, or list the argument in lifecycle's ignore_changes. As it is, each run changes the device, and each drift check finds drift.",
		}
		if changed := c.changed(); len(changed) > 0 && c.Arguments != nil && c.After != nil {
			f.Detail = fmt.Sprintf("%s is %s again, for its %s.", c.Address, c.verb(), list(changed))
		}
		if isTrigger(c.Type) && c.Destroys {
			f.Level, f.Message = Note, "a trigger fires in every run"
			f.Mend = "Nothing, if that is meant. The task's after_apply can commit a change without it."
		}
		found = append(found, again.found(f))
	}
	return found
}

// disturbed finds changes to the objects of the entries that stay, when one leaves. An object is theirs if its key
// says so, or else if its arguments have them and not the leaver, or move up to another address. What changes in any run is passed over.
func disturbed(left, again trial, all entries, leaver string, m Module) (found []Finding) {
	own, others := all.split(leaver)
	isTheirs := func(w words) bool { return w.has(others...) && !w.has(own...) }
	for _, c := range left.Changes {
		isRestless := slices.ContainsFunc(again.Changes, func(other Change) bool { return other.Address == c.Address })
		before, after, changed := wordsIn(c.Arguments), wordsIn(c.After), c.changed()
		movesUp := c.After != nil && len(changed) > 0 && slices.ContainsFunc(left.Changes, func(other Change) bool {
			return other.Resource == c.Resource && maps.Equal(other.Arguments, c.After)
		})
		if isRestless || c.Arguments == nil || c.keys() == wordsOf() || c.keys().has(own...) || !isTheirs(c.keys()) && !isTheirs(before) && !movesUp {
			continue
		}
		resource := m.Resources[c.Resource]
		f := Finding{
			Level: Fault, Check: ReplacesOther, Message: "one leaving replaces others' objects", Place: resource.placeOf(changed...),
			Detail: fmt.Sprintf("%s is another's, and is %s.", c.Address, c.verb()),
			Mend:   "Make each object from its own instance alone, and not from its position or from the others.",
		}
		losesAnother := slices.ContainsFunc(others, func(mark string) bool { return before.has(mark) && !after.has(mark) })
		isOfMocks := len(changed) > 0 && !slices.ContainsFunc(changed, func(name string) bool {
			return !madeup.IsIn(c.Arguments[name]) || !madeup.IsIn(c.After[name])
		})
		switch {
		case c.After == nil || (losesAnother || movesUp) && !isTheirs(c.keys()):
			f.Place = resource.placeOf("count", "for_each")
			f.Mend = "Use for_each with keys that stay, such as those of var.services. With count or an index, each object moves up one place."
		case !isTheirs(c.keys()) && after.count(all[leaver]...) < before.count(all[leaver]...):
			continue // a list that had the leaver too, under marks that it shares
		case isOfMocks:
			f.Level, f.Mend = NotJudged, mendInspect
			f.Message = "one leaving changes others' objects, but a made-up value may be the cause"
		case c.Destroys || slices.ContainsFunc(changed, func(name string) bool { return slices.Contains(naming, name) }):
		case isTrigger(c.Type):
			continue
		default:
			f.Level = NotJudged
			f.Message = fmt.Sprintf("one leaving changes the %s of others' objects, and only the provider knows whether that replaces them", list(changed))
		}
		found = append(found, left.found(f))
	}
	return found
}

// ignoresDraining finds that the plan is as it would be with no instance draining.
func ignoresDraining(draining, again trial, m Module) []Finding {
	if !draining.ok || !slices.EqualFunc(draining.Changes, again.Changes, func(a, b Change) bool { return a.Address == b.Address && maps.Equal(a.After, b.After) }) {
		return nil
	}
	return []Finding{draining.found(Finding{
		Level: Note, Check: Draining, Message: "it ignores draining", Place: m.Takes[services].Place,
		Detail: "Nothing changes, so the instance gets new requests until its drain ends.",
		Mend:   `If the task sets drain, act on status == "draining", as by a weight of 0.`,
	})}
}
