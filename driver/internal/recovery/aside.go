package recovery

import (
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

// Terraform imports nothing at an address that has a deposed object. So while the new half of a
// create_before_destroy is looked for, the old half lies in a resource of another name, which no search plans.
const asidePrefix = "lockstep_aside_"

// SetAside returns a state in which some addresses have no deposed objects.
func SetAside(current statefile.State, inFlight map[string]state.JournalEntry) (statefile.State, error) {
	return renameDeposed(current, func(address, name string) string {
		if _, sought := inFlight[address]; sought {
			return asidePrefix + name
		}
		return name
	})
}

// PutBack undoes SetAside.
func PutBack(current statefile.State) (statefile.State, error) {
	return renameDeposed(current, func(_, name string) string { return strings.TrimPrefix(name, asidePrefix) })
}

func renameDeposed(current statefile.State, rename func(address, name string) string) (statefile.State, error) {
	draft, err := current.Edit()
	if err != nil {
		return current, err
	}
	for address, places := range current.Deposed() {
		to := statefile.ParseAddress(address)
		to.Name = rename(address, to.Name)
		for _, place := range places {
			_, key := statefile.CutDeposed(place)
			if to.String() != address {
				draft.Move(place, statefile.DeposedAt(to.String(), key))
			}
		}
	}
	return draft.State()
}
