package recovery

import (
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
)

// sensitivity works out which attributes of the kept answers Terraform would have marked as sensitive, which no provider
// is told. Terraform hides those in a plan that destroys the object, and takes a missing mark for a change.
type sensitivity struct {
	mask       func(string) string
	attributes map[string]bool     // the sensitive ones, as BLOCK.NAME
	secrets    map[string][]string // their texts, by the address of the answer; those of the state have none
}

func newSensitivity(task Task, left statefile.State, calls []Call) sensitivity {
	attributes, stored := left.Marks()
	m := sensitivity{mask: task.Mask, attributes: attributes, secrets: map[string][]string{"": stored}}
	for _, call := range calls { // each comes after those that it reads
		names := slices.Concat(call.Sensitive, m.byOrigin(call))
		if len(names) == 0 {
			continue
		}
		values := object.Attributes(call.Attributes)
		for _, name := range names {
			m.attributes[statefile.ParseAddress(call.Address).Block+"."+name] = true
			if secret, isText := values[name].(string); isText {
				m.secrets[call.Address] = append(m.secrets[call.Address], secret)
			}
		}
	}
	return m
}

// byOrigin names the attributes that the module computes from something sensitive.
func (m sensitivity) byOrigin(call Call) (names []string) {
	if len(call.Origins) == 0 {
		return nil
	}
	values := object.Attributes(call.Attributes)
	for _, name := range slices.Sorted(maps.Keys(call.Origins)) {
		origin := call.Origins[name]
		readsSecret := slices.ContainsFunc(origin.Blocks, func(block string) bool {
			return slices.ContainsFunc(origin.Attributes, func(attribute string) bool { return m.attributes[block+"."+attribute] })
		})
		if values[name] != nil && (origin.Marked || readsSecret) {
			names = append(names, name)
		}
	}
	return names
}

// byValue names the attributes that hold a secret of the task's, of the state's or of another answer's, by whatever way.
func (m sensitivity) byValue(call Call) (names []string) {
	for _, fact := range object.FromJSON(call.Attributes).Facts {
		name, text, _ := strings.Cut(fact, "=")
		isSecret := m.mask(text) != text
		for address, secrets := range m.secrets {
			isSecret = isSecret || address != call.Address && slices.ContainsFunc(secrets, func(secret string) bool { return secret != "" && strings.Contains(text, secret) })
		}
		if isSecret {
			names = append(names, name)
		}
	}
	return slices.Compact(names)
}
