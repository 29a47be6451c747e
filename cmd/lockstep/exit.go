package main

import (
	"errors"
	"fmt"
)

// The exit codes. Those from 11 up are Consul-Terraform-Sync's.
const (
	exitOK           = 0
	exitChanges      = 2  // -inspect -detailed-exitcode found changes
	exitFailed       = 11 // a task or an API call failed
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
	code := exitFailed
	if exit, ok := errors.AsType[*exitError](err); ok {
		if code = exit.code; exit.err == nil {
			return code
		}
	}
	explain(t.stderr, err)
	return code
}
