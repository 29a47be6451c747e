package roster

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// This file goes from a resource's address to the instances that its for_each key names.

// Blame returns the changed instances that some resources seem to be for. It
// returns none unless each address names just one: the fault is then wider.
func Blame(addresses []string, applied, wanted Instances) []string {
	changes := newNameIndex(Changes(applied, wanted), applied, wanted)
	var culprits []string
	for _, address := range addresses {
		named := changes.likelyMatches(address)
		if len(named) != 1 {
			return nil
		}
		culprits = append(culprits, named[0])
	}
	return sorted.Set(culprits)
}

// Trace returns the instances that some resources are certainly for, and whether they can concern no other.
func Trace(addresses []string, applied, wanted Instances) (keys []string, traced bool) {
	if len(addresses) == 0 {
		return nil, true
	}
	all := nameIndexOfAll(applied, wanted)
	traced = true
	for _, address := range addresses {
		named := all.certainMatches(address)
		keys, traced = append(keys, named...), traced && (len(named) > 0 || IsBuiltinResource(address))
	}
	return sorted.Set(keys), traced
}

func nameIndexOfAll(applied, wanted Instances) *nameIndex {
	return newNameIndex(sorted.Set(slices.AppendSeq(slices.Collect(maps.Keys(applied)), maps.Keys(wanted))), applied, wanted)
}

var builtIn = regexp.MustCompile(`(^|\.)(null_resource|terraform_data)\.[^.]+$`)

// IsBuiltinResource is true of a resource that is on no device, such as the one by which a module commits.
func IsBuiltinResource(address string) bool { return builtIn.MatchString(address) }

// The kinds of name that an instance has, the most telling first.
const (
	byKey = iota
	byEndpoint
	byID
	byAddress
	kindsOfName
)

type nameIndex struct {
	keys [kindsOfName]map[string][]string
	// groups are what a module may gather instances by. A resource of that name may hold many, whatever has it for an ID.
	groups   map[string]bool
	searches int
}

func newNameIndex(keys []string, pools ...Instances) *nameIndex {
	n := &nameIndex{groups: map[string]bool{}}
	for _, pool := range pools {
		for _, key := range keys {
			if i, has := pool[key]; has {
				n.add(key, i)
			}
		}
	}
	return n
}

func (n *nameIndex) add(key string, i snapshot.Instance) {
	for kind, name := range [kindsOfName]string{byKey: i.Key(), byEndpoint: i.Endpoint(), byID: i.ID, byAddress: i.Address} {
		if kind != byID || !strings.EqualFold(i.ID, i.Name) { // which is Consul's default
			set(&n.keys[kind], name, append(n.keys[kind][name], key))
		}
	}
	for _, group := range slices.AppendSeq(append([]string{i.Name, i.Node}, i.Tags...), maps.Values(i.Meta)) {
		n.groups[group] = true
	}
}

// certainMatches returns the instances that an address names, by a name that can't be a coincidence.
func (n *nameIndex) certainMatches(address string) []string {
	texts := slices.DeleteFunc(indexesOf(address), func(text string) bool { return n.groups[text] })
	return n.find(texts, n.keys[:byID])
}

// likelyMatches is certainMatches, but also accepts an ID or an IP address within a longer text.
func (n *nameIndex) likelyMatches(address string) []string {
	return n.find(indexesOf(address), n.keys[:])
}

// find looks for any name that is a whole text, and then for some names within one.
func (n *nameIndex) find(texts []string, within []map[string][]string) (named []string) {
	const mostSearches = 50 // since each goes through all instances
	for _, byName := range n.keys {
		for _, text := range texts {
			named = append(named, byName[text]...)
		}
		if len(named) > 0 {
			return sorted.Set(named)
		}
	}
	if n.searches++; n.searches > mostSearches {
		return nil
	}
	for _, byName := range within {
		for name, keys := range byName {
			if slices.ContainsFunc(texts, func(text string) bool { return containsWord(text, name) }) {
				named = append(named, keys...)
			}
		}
		if len(named) > 0 {
			break
		}
	}
	return sorted.Set(named)
}

var indexes = regexp.MustCompile(`\[("(?:[^"\\]|\\.)*")\]`)

func indexesOf(address string) (texts []string) {
	for _, match := range indexes.FindAllStringSubmatch(address, -1) {
		text, _ := strconv.Unquote(match[1]) // one that Go can't read names nothing
		texts = append(texts, text)
	}
	return texts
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
