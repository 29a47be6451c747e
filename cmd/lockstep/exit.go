package main

import (
	"errors"
	"fmt"

	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// The exit codes. Those from 11 up are Consul-Terraform-Sync's.
const (
	exitOK           = 0
	exitChanges      = 2  // -inspect -detailed-exitcode found changes
	exitFailed       = 11 // a task, an API call or the daemon's API failed
	exitInterrupted  = 12 // shutdown ran out of time, or -once was cut short
	exitMissingFlag  = 13
	exitBadFlag      = 14
	exitBadConfig    = 15 // also: Consul can't be reached at start
	exitBadTerraform = 16
)

type exitError struct {
	code int
	err  error
}

// exitWith gives err an exit code other than exitFailed. With a nil err the
// program exits with the code and prints nothing.
func exitWith(code int, err error) error { return &exitError{code: code, err: err} }

// badFlag is the error for a flag or an argument that is wrong.
func badFlag(format string, args ...any) error {
	return exitWith(exitBadFlag, fmt.Errorf(format, args...))
}

// missingFlag is the error for a flag or an argument that is required and not given.
func missingFlag(format string, args ...any) error {
	return exitWith(exitMissingFlag, fmt.Errorf(format, args...))
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// exit reports a command's error and returns its exit code.
func (t *terminal) exit(err error) int {
	if err == nil {
		return exitOK
	}
	if exit, ok := errors.AsType[*exitError](err); !ok || exit.err != nil {
		explain(t.stderr, err)
	}
	if t.jsonPending {
		t.printFailure(err)
	}
	return exitCode(err)
}

// printFailure prints the JSON document of a command that failed before it had one of its own.
func (t *terminal) printFailure(err error) {
	type problem struct {
		Code    failure.Code `json:"code,omitempty"`
		Message string       `json:"message"`
	}
	_ = t.printJSON(struct { // stderr has it too
		Success bool    `json:"success"`
		Error   problem `json:"error"`
	}{Error: problem{failure.CodeOf(err), err.Error()}})
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	if known, ok := errors.AsType[*daemon.Error](err); ok {
		switch known.Kind {
		case daemon.BadSetup:
			return exitBadConfig
		case daemon.NoEngine:
			return exitBadTerraform
		case daemon.NoSuchTask:
			return exitBadFlag
		case daemon.Interrupted:
			return exitInterrupted
		}
	}
	return exitFailed
}
