package backend

import (
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// MovedError says that `lockstep state migrate` has taken a state to another backend.
type MovedError struct {
	statefile.Move
	Workspace string
}

func (e *MovedError) Error() string { return "the state has moved to the backend " + e.To }

// Unwrap gives the error its code.
func (e *MovedError) Unwrap() error {
	return failure.New(failure.StateConflict, "%s", e.Error()).
		Advise("No approval helps. Use the configuration that has that backend, and repeat `lockstep state migrate` if it did not end. "+
			"Only if the task has never run there, `lockstep terraform %s state rm %s` takes the move back.", e.Workspace, statefile.MovedAddress)
}
