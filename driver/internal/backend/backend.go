// Package backend reaches a task's Terraform state. Each kind of backend is one
// file, and all of them pass one contract test.
package backend

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Backend is where one task's state is kept: a workspace named after the task.
// It has no way to write a state, since that is left to Terraform.
type Backend interface {
	// Direct reports whether the backend is reached with no Terraform process.
	// One that is not works only in an initialised folder, and there Read needs
	// the workspace to be selected. Terraform also locks it, with a lock that
	// a killed run leaves behind.
	Direct() bool
	// InitSettings are the backend's settings that hold for Lockstep's runs
	// alone, each as NAME=VALUE.
	InitSettings() []string

	HasWorkspace(context.Context) (bool, error)
	// CreateWorkspace makes the workspace exist, with no objects. It may fail if
	// there is one already, and never harms that.
	CreateWorkspace(context.Context) error
	// DeleteWorkspace deletes a state that holds no objects.
	DeleteWorkspace(context.Context) error

	// Discard deletes what Read has found damaged.
	Discard(context.Context) error

	// Read returns the state, which may not exist, or a [*DamagedError].
	Read(context.Context) (statefile.State, error)
	// ConfirmSaved checks, after an apply that began with the state before,
	// that Terraform saved its state where Lockstep looks for it.
	ConfirmSaved(ctx context.Context, before statefile.State, changed bool) error
	// Sweep deletes what a killed Terraform has left of a state that it was writing.
	Sweep(context.Context) error
}

// Options are what a Backend is made from.
type Options struct {
	Settings  config.Backend
	Workspace string
	Dir       string            // the task's folder, in which a local state is kept
	Consul    lease.Scope       // where a Consul backend is
	Lock      *lease.Lock       // fences the writes to that Consul, if it is held there; may be nil
	Terraform *engine.Terraform // reaches any other backend
	Cipher    Cipher            // nil if states are never encrypted
}

// Cipher is OpenTofu's state encryption.
type Cipher interface {
	InUse() bool
	Seal(ctx context.Context, plain []byte) (envelope []byte, err error)
	// Complete decrypts a state, or gives it an envelope, if need be.
	Complete(context.Context, statefile.State) (statefile.State, error)
}

// New returns the backend of the kind that the settings name.
func New(o Options) Backend {
	return checked{Backend: ofKind(o), cipher: o.Cipher, workspace: o.Workspace}
}

// checked hides from its user whether a backend's states are encrypted, and keeps it from going on with one that has moved.
type checked struct {
	Backend
	cipher    Cipher // may be nil
	workspace string
}

func (c checked) Read(ctx context.Context) (statefile.State, error) {
	s, err := c.Backend.Read(ctx)
	if err == nil && c.cipher != nil {
		s, err = c.cipher.Complete(ctx, s)
	}
	if move, isMarked := s.Move(); isMarked && err == nil {
		return s, &MovedError{Move: move, Workspace: c.workspace}
	}
	return s, err
}

func ofKind(o Options) Backend {
	switch {
	case o.Settings.Consul != nil:
		return newConsul(o)
	case o.Settings.Type == "local":
		return NewLocal(o)
	}
	return viaTerraform{settings: o.Settings, workspace: o.Workspace, terraform: o.Terraform}
}

// EnsureWorkspace creates the workspace unless it exists.
func EnsureWorkspace(ctx context.Context, b Backend) error {
	if exists, err := b.HasWorkspace(ctx); err != nil || exists {
		return err
	}
	return b.CreateWorkspace(ctx)
}

// DefaultWorkspace is the one that every backend has, and keeps in a place of its own.
const DefaultWorkspace = "default"

// DamagedError says that a backend holds something which is not a whole state.
type DamagedError struct {
	Stored []byte // as much of it as there is
	Cause  error
}

func (e *DamagedError) Error() string { return e.Cause.Error() }

// Unwrap gives the error its code, for a caller that can't mend it.
func (e *DamagedError) Unwrap() error {
	return failure.New(failure.StateConflict, "what the backend holds is not a Terraform state").With("%v", e.Cause)
}

func parse(stored []byte) (statefile.State, error) {
	s, err := statefile.Parse(stored)
	if err != nil {
		return s, &DamagedError{Stored: stored, Cause: err}
	}
	return s, nil
}
