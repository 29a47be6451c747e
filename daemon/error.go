package daemon

import (
	"errors"

	"github.com/lockstep-sync/lockstep/controller"
)

// Error is an error that the caller may want to tell from others, to choose an
// exit code. It reads as the error inside it.
type Error struct {
	Kind Kind
	Err  error
}

// Kind says what an Error is about.
type Kind int

// The kinds of Error.
const (
	BadSetup    Kind = iota + 1 // the configuration is wrong, or something that it names can't be used
	NoEngine                    // there is no Terraform or OpenTofu that works
	NoSuchTask                  // the caller named a task that does not exist
	Interrupted                 // a stop cut the work short
)

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

func badSetup(err error) error { return &Error{Kind: BadSetup, Err: err} }

// withNoSuchTaskKind gives the error for an unknown task its Kind, and leaves any other as it is.
func withNoSuchTaskKind(err error) error {
	if errors.Is(err, controller.ErrNotFound) {
		return &Error{Kind: NoSuchTask, Err: err}
	}
	return err
}
