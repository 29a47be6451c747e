package verdict

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// An object does not say which instance it is for. So this file looks in it for that instance's ID, address and the like.

// words is a text in lower case, with a space before and after each run of letters and digits. A module
// may well write 10.0.0.1 as "host_10-0-0-1", and that still has the address's words.
type words string

func wordsOf(texts ...string) words {
	runs := strings.FieldsFunc(strings.ToLower(strings.Join(texts, " ")), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return words(" " + strings.Join(runs, "  ") + " ")
}

// count returns how often any of some marks is in the text.
func (w words) count(marks ...string) (found int) {
	for _, mark := range marks {
		if sought := wordsOf(mark); sought != wordsOf() {
			found += strings.Count(string(w), string(sought))
		}
	}
	return found
}

func (w words) has(marks ...string) bool { return w.count(marks...) > 0 }

// separately returns the words of some texts, so that no mark is found across two of them.
func separately(texts []string) words {
	var all strings.Builder
	for _, text := range texts {
		all.WriteString(string(wordsOf(text)) + "|")
	}
	return words(all.String())
}

func wordsIn(arguments map[string]string) words {
	return separately(slices.Collect(maps.Values(arguments)))
}

// keys returns the words of the keys in the object's address.
func (o Object) keys() words {
	var keys []string
	for _, after := range strings.Split(o.Address, "[")[1:] {
		key, _, _ := strings.Cut(after, "]")
		keys = append(keys, key)
	}
	return wordsOf(keys...)
}

func (o Object) words() words { return o.keys() + "|" + wordsIn(o.Arguments) }

// entries has the marks of each entry of a variable, by its key.
type entries map[string][]string

func entriesOf(data snapshot.Snapshot, variable string) entries {
	all := entries{}
	switch variable {
	case services:
		for key, i := range data.Services {
			all[key] = []string{key, i.Endpoint(), i.ID, i.Address, i.Node, i.NodeAddress, strconv.Itoa(i.Port), i.Name}
		}
	case catalogServices:
		for name := range data.Catalog {
			all[name] = []string{name}
		}
	case consulKV:
		for key := range data.KV {
			all[key] = []string{key, path.Base(key)}
		}
	case nodes:
		for name, node := range data.Nodes {
			all[name] = []string{name, node.Address}
		}
	case intentions:
		for key, i := range data.Intentions {
			all[key] = []string{i.Source + " " + i.Destination, i.Destination + " " + i.Source, i.Source, i.Destination}
		}
	}
	return all
}

// split returns the marks that only one entry has, and those that only the others have.
func (e entries) split(key string) (own, others []string) {
	var rest []string
	for _, other := range slices.Sorted(maps.Keys(e)) {
		if other != key {
			rest = append(rest, e[other]...)
		}
	}
	isIn := func(marks []string) func(string) bool {
		all := separately(marks)
		return func(mark string) bool { return all.has(mark) }
	}
	return slices.DeleteFunc(slices.Clone(e[key]), isIn(rest)), slices.DeleteFunc(rest, isIn(e[key]))
}

// firstUsed returns the key of the first entry that the objects tell from the others, or else of the first that may be in them.
func firstUsed(objects []Object, all entries) string {
	maybe := ""
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if own, _ := all.split(key); anyHas(objects, own...) {
			return key
		}
		if maybe == "" && anyHas(objects, all[key]...) {
			maybe = key
		}
	}
	return maybe
}

func anyHas(objects []Object, marks ...string) bool {
	return slices.ContainsFunc(objects, func(o Object) bool { return o.words().has(marks...) })
}

// leavers picks the entries whose leaving would shift the others: the first, and the first of a service that has more.
func leavers(settled trial, all entries, variable string) (keys []string) {
	if len(all) < 2 {
		return nil
	}
	keys = append(keys, firstUsed(settled.Objects, all))
	if variable == services {
		sizes := map[string]int{}
		for _, i := range settled.data.Services {
			sizes[i.Name]++
		}
		keys = append(keys, firstUsed(settled.Objects, dropKeys(all, func(key string) bool { return sizes[settled.data.Services[key].Name] == 1 })))
	}
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return key == "" })
}
