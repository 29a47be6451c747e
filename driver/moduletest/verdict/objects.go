package verdict

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// This file has the rules for the objects that an apply has made.

// The sizes of the catalogs that cost compares. From one to the other, what is linear grows 4 times, and what is quadratic 16.
const smallCatalog, largeCatalog, mostGrowth = 4, 16, 8

var (
	// naming are the arguments by which a device commonly knows an object.
	naming = []string{"name", "filename", "path", "key"}
	// qualifying matches those that may tell two objects of one name apart.
	qualifying = regexp.MustCompile(`(^|_)(port|name|id|identifier|arn)$`)
)

// isTrigger reports whether a type has no object on any device.
func isTrigger(resourceType string) bool {
	return resourceType == "terraform_data" || resourceType == "null_resource"
}

// differing names the arguments that differ, in order.
func differing(a, b map[string]string) (names []string) {
	for _, name := range slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b))) {
		if a[name] != b[name] {
			names = append(names, name)
		}
	}
	return sorted.Set(names)
}

// twins finds two resources for one object on the device. It passes over a resource that has such
// a pair for a single instance, since its device must then know the objects by something else. t is a variant of baseline.
func twins(t, baseline, one trial, m Module) []Finding {
	ofOne := twinsIn(one, one, m)
	return slices.DeleteFunc(twinsIn(t, baseline, m), func(f Finding) bool {
		return slices.ContainsFunc(ofOne, func(other Finding) bool { return other.Place == f.Place })
	})
}

// repeats counts the objects of a resource that have an argument's value in common with an earlier one.
func repeats(t trial, resource, argument string) (count int) {
	seen := map[string]bool{}
	for _, o := range t.Objects {
		if o.Resource != resource {
			continue
		}
		if seen[o.Arguments[argument]] {
			count++
		}
		seen[o.Arguments[argument]] = true
	}
	return count
}

func twinsIn(t, baseline trial, m Module) (found []Finding) {
	if !t.ok {
		return nil
	}
	var ofInstance, ofAny []string
	for _, i := range t.data.Services {
		ofInstance, ofAny = append(ofInstance, i.Address, i.Node, i.NodeAddress), append(ofAny, i.Name)
		if i.ID != i.Name { // as it is by default, and then says nothing of the instance
			ofInstance = append(ofInstance, i.ID)
		}
	}
	ofAny = append(ofAny, ofInstance...)
	for n, a := range t.Objects {
		showsInstance := wordsIn(a.Arguments).has(ofAny...)
		names := slices.DeleteFunc(slices.Clone(naming), func(name string) bool {
			// A digest of an address shows no instance, but is repeated when the address is.
			isOfInstance := wordsOf(a.Arguments[name]).has(ofInstance...) || baseline.ok && repeats(t, a.Resource, name) > repeats(baseline, a.Resource, name)
			return a.Arguments[name] == "" || name != "filename" && !isOfInstance
		})
		for _, b := range t.Objects[n+1:] {
			if a.Resource != b.Resource {
				continue
			}
			different := differing(a.Arguments, b.Arguments)
			shared := slices.IndexFunc(names, func(name string) bool { return a.Arguments[name] == b.Arguments[name] })
			f := Finding{
				Level: Fault, Check: OneObject, Message: "two instances become one object", Place: m.Resources[a.Resource].placeOf("for_each", "count"),
				Mend: "Name the object after the instance's address and port, or its key. If instances are to share it, make only one, as with for_each = toset(...).",
			}
			const outcome = "When either instance leaves, the other's object is destroyed."
			switch {
			case shared >= 0:
				f.Place = m.Resources[a.Resource].placeOf(names[shared])
				f.Detail = fmt.Sprintf("%s and %s have the same %s. %s", a.Address, b.Address, names[shared], outcome)
			case len(different) == 0 && showsInstance:
				f.Detail = fmt.Sprintf("%s and %s have the same arguments. %s", a.Address, b.Address, outcome)
			default:
				continue
			}
			switch qualifier := slices.IndexFunc(different, qualifying.MatchString); {
			case isTrigger(a.Type):
				f.Level, f.Message = Note, "two instances would become one object, with a real resource in this one's place"
			case qualifier >= 0 && names[shared] != "filename":
				f.Level, f.Message = NotJudged, "two instances become one object, unless the device tells them apart by "+different[qualifier]
			}
			found = append(found, t.found(f))
			break
		}
	}
	return found
}

// lost finds that two instances both reach the objects while they have nothing in common, and only one does in a variant.
func lost(baseline, variant trial, m Module, first, second string) []Finding {
	if !variant.ok || !anyHas(baseline.Objects, first) || !anyHas(baseline.Objects, second) {
		return nil
	}
	for _, mark := range []string{first, second} {
		if !anyHas(variant.Objects, mark) {
			had := baseline.Objects[slices.IndexFunc(baseline.Objects, func(o Object) bool { return o.words().has(mark) })]
			return []Finding{variant.found(Finding{
				Level: Fault, Check: OneObject, Message: "two instances become one object", Place: m.Resources[had.Resource].placeOf("for_each", "count"),
				Detail: fmt.Sprintf("No object has %s, so that instance never reaches the device.", mark),
				Mend:   "Key by the keys of var.services, which are unique, or by address and port. merge(), zipmap() and [0] drop instances without a word.",
			})}
		}
	}
	return nil
}

// coverage finds a catalog that the module passes over, wholly or in part.
func coverage(t trial, m Module, isGiven bool) []Finding {
	all := entriesOf(t.data, services)
	if firstUsed(t.Objects, all) == "" {
		return []Finding{t.found(Finding{
			Level: NotJudged, Check: Coverage, Message: "no object shows any of the instances, so little was tested", Place: m.Takes[services].Place,
			Mend: "If the module picks instances by name, tag or meta, pass some that it takes with -inputs.",
		})}
	}
	if isGiven { // its instances may differ in what the module goes by
		return nil
	}
	used := 0
	for key := range all {
		if own, _ := all.split(key); anyHas(t.Objects, own...) {
			used++
		}
	}
	if used == 0 || used == len(all) {
		return nil
	}
	return []Finding{t.found(Finding{
		Level: Note, Check: Coverage, Message: fmt.Sprintf("the objects have only %d of %d like instances", used, len(all)), Place: m.Takes[services].Place,
		Mend: "Nothing, if that is meant. merge(), zipmap() and [0] drop instances without a word.",
	})}
}

// cost finds objects that grow faster than the catalog, and loops that do.
func cost(small, large trial, m Module) (found []Finding) {
	for _, place := range m.NestedLoops {
		found = append(found, Finding{
			Level: Note, Check: Cost, Message: "its cost grows faster than its input", Place: place,
			Detail: "This goes through all the instances once for each turn of a loop around it.",
			Mend:   `Group them once, as in { for s in var.services : s.name => s... }, and look the group up.`,
		})
	}
	if !small.ok || !large.ok {
		return found
	}
	before, after := sizes(small), sizes(large)
	for _, resource := range slices.Sorted(maps.Keys(after)) {
		if before[resource] > 0 && after[resource] > mostGrowth*before[resource] {
			found = append(found, large.found(Finding{
				Level: Note, Check: Cost, Message: "its cost grows faster than its input", Place: m.Resources[resource].Place,
				Detail: fmt.Sprintf("With %d times as many instances, %s is %d times as large.", largeCatalog/smallCatalog, resource, after[resource]/before[resource]),
				Mend:   "Put the instances into one shared object, such as a group, and refer to that from the others.",
			}))
		}
	}
	return found
}

// sizes counts, for each resource, the instances in each of its objects. An object counts as one at least.
func sizes(t trial) map[string]int {
	counts := map[string]int{}
	for _, o := range t.Objects {
		text, instances := o.words(), 0
		for _, i := range t.data.Services {
			if text.has(i.ID, i.Address, i.Node) {
				instances++
			}
		}
		counts[o.Resource] += max(1, instances)
	}
	return counts
}

// provisioners says what was left out.
func provisioners(m Module) (found []Finding) {
	for _, address := range slices.Sorted(maps.Keys(m.Resources)) {
		if place := m.Resources[address].Provisioner; place.Line > 0 {
			found = append(found, Finding{
				Level: NotJudged, Check: Coverage, Message: "the provisioners of " + address + " were left out", Place: place,
				Mend: "Try them on a test device.",
			})
		}
	}
	return found
}

func list(names []string) string { return strings.Join(names, ", ") }
