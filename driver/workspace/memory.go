package workspace

import (
	"context"

	"github.com/lockstep-sync/lockstep/state"
)

// SaveMemory leaves a task's memory for other hosts, unless one of them has acted since.
type SaveMemory func(context.Context, state.Memory) error

// Recalled is what hosts have left of a task's memory.
type Recalled struct {
	Stamp  state.Stamp   // zero if they have left none
	Memory *state.Memory // nil unless it was wanted, and can be read
	Save   SaveMemory    // puts another in that one's place; may be nil
}
