package recovery

import (
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// leastPatience is how long an object may stay invisible before it is taken for
// gone. A longer retry.max extends it.
const leastPatience = 2 * time.Minute

// Visibility sorts the objects that are to be adopted.
type Visibility struct {
	Seen []string       // a read has found these
	Gone []string       // these have had their time to appear
	Wait *failure.Error // set while any other may still appear
}

// JudgeVisibility says which of the objects at some addresses are there to be adopted.
func JudgeVisibility(addresses []string, taints state.Taints, retryMax time.Duration, now time.Time) Visibility {
	var v Visibility
	var awaited []string
	for _, address := range addresses {
		switch taint := taints[address]; {
		case taint.Seen:
			v.Seen = append(v.Seen, address)
		case now.Sub(taint.At) < max(leastPatience, retryMax):
			awaited = append(awaited, address)
		default:
			v.Gone = append(v.Gone, address)
		}
	}
	v.Wait = settling(awaited, "can't be read yet")
	return v
}

// Adoption is the verdict on a plan that was made with the taints lifted. It may
// be applied only if it leaves every one of those objects in place.
type Adoption struct {
	Refused  *failure.Error // nil if the plan may be applied
	Unsafe   []string       // the plan would create or replace these, so they are tainted again
	Replaced []string       // those of them that it would replace, and so can never be adopted
}

// JudgeAdoption looks at what a plan does at the addresses that are being adopted.
func JudgeAdoption(addresses []string, planned map[string]state.Action) Adoption {
	var a Adoption
	for _, address := range addresses {
		if planned[address] == state.Create || planned[address] == state.Replace {
			a.Unsafe = append(a.Unsafe, address)
		}
		if planned[address] == state.Replace {
			a.Replaced = append(a.Replaced, address)
		}
	}
	a.Refused = settling(a.Unsafe, "can't be adopted as it stands")
	return a
}

// settling returns nil for no addresses.
func settling(addresses []string, what string) *failure.Error {
	if len(addresses) == 0 {
		return nil
	}
	e := failure.New(failure.ResourceSettling, "%s was created and %s", addresses[0], what)
	e.Address = addresses[0]
	if len(addresses) > 1 {
		e = e.With("so too: %s", strings.Join(addresses[1:min(len(addresses), 20)], ", "))
	}
	return e
}
