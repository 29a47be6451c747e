package workspace

import "github.com/lockstep-sync/lockstep/internal/failure"

// StateNews says, between runs, that a task's state is lost or has been written back. Either way nothing
// is known of the device until a run has read it.
type StateNews struct {
	ID string // changes with the news
	// Conflict is set if only an operator can mend the loss.
	Conflict *failure.Error
}
