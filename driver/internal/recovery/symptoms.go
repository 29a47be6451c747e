package recovery

import (
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// These are the faults that show only in the wording of Terraform's errors.
var (
	wantsInit = regexp.MustCompile(`(?i)(?:terraform|tofu) init|module not installed|module (?:source|version requirements) ha(?:s|ve) changed|` +
		`required plugins are not installed|inconsistent dependency lock file|could not load plugin|initialization required|` +
		`failed to (?:load plugin schemas|instantiate provider)|unreadable module directory|missing required provider`)
	outdatedLock = regexp.MustCompile(`(?i)locked provider (\S+) \S+ does not match`)
	noAnswer     = regexp.MustCompile(`(?i)plugin did not respond|request cancelled|transport is closing|rpc error: code = Unavailable`)
	noSuchAction = regexp.MustCompile(`(?i)action.{0,200} (?:does not exist|not found)|invalid action target`)
	lockFailed   = regexp.MustCompile(`(?i)acquiring the state lock|error locking state|failed to lock (?:\w+ ){0,3}state\b`)
	unlockFailed = regexp.MustCompile(`(?i)releasing the state lock|(?:error unlocking|failed to unlock) (?:\w+ ){0,3}state\b`)
)

// NotSent is in the error of each call that the provider host has refused.
const NotSent = "the call was not made"

// Mentions reports whether a failure has some words in it.
func Mentions(e *failure.Error, words string) bool {
	return strings.Contains(failure.Flatten(e), words)
}

// providerDied reports whether Terraform lost a provider in the middle of a call.
func providerDied(failures []*failure.Error) bool {
	return slices.ContainsFunc(failures, func(e *failure.Error) bool { return noAnswer.MatchString(failure.Flatten(e)) })
}

var dataSource = regexp.MustCompile(`^(?:module\.[\w-]+(?:\[.*\])?\.)*data\.`)

// OnlyDataFailed reports whether there are failures, and all are those of data sources.
func OnlyDataFailed(failures []*failure.Error) bool {
	return len(failures) > 0 && !slices.ContainsFunc(failures, func(e *failure.Error) bool { return !dataSource.MatchString(e.Address) })
}

// NoSuchAction reports whether Terraform does not know the action that it was to invoke.
func NoSuchAction(err error) bool { return noSuchAction.MatchString(failure.Flatten(err)) }

// NeedsInit reports whether an error shows that a skipped init was needed.
func NeedsInit(err error) bool { return wantsInit.MatchString(failure.Flatten(err)) }

// OutdatedProviders returns the providers on which an init failed because the
// configuration no longer allows the version in the lock file.
func OutdatedProviders(err error) (addresses []string) {
	for _, match := range outdatedLock.FindAllStringSubmatch(failure.Flatten(err), -1) {
		addresses = append(addresses, match[1])
	}
	return addresses
}

// ExplainOrder names the cause of a destroy that was refused while an update waited
// for it. Terraform destroys a member before it updates the group that lists it.
func ExplainOrder(err error, entries []state.JournalEntry) error {
	failed := failure.From(err, failure.HostError)
	if failed == nil || failed.Code != failure.EventualConsistency && failed.Code != failure.ApplyFailed {
		return err
	}
	refused := slices.ContainsFunc(entries, func(e state.JournalEntry) bool {
		return e.Action == state.Delete && e.Step == state.StepErrored && (failed.Address == "" || concerns(failed, e.Address))
	})
	waiting := slices.IndexFunc(entries, func(e state.JournalEntry) bool { return e.Action == state.Update && e.Step == state.StepPlanned })
	if !refused || waiting < 0 {
		return err
	}
	failed = failed.With("the update of %s waits for that destroy", entries[waiting].Address)
	failed.Code = failure.ApplyFailed // it may sound like lag, and is none
	return failed.Advise("If that still refers to the object, no retry can help. Give the object's resource `lifecycle { create_before_destroy = true }`. " +
		"That counts only for objects that were applied with it, so take this one out of its group on the device.")
}

var unavailableVersion = regexp.MustCompile(`previously-selected version (\S+|of a provider) is no longer available`)

// ExplainVersion says how to move on, if init can't get a version that the task keeps.
func ExplainVersion(task Task, err error) error {
	if !unavailableVersion.MatchString(failure.Flatten(err)) {
		return err
	}
	return failure.From(err, failure.HostError).
		Advise("The task keeps the provider versions of its last run. Make that version available here, or move to the newest with: %s", task.Command("init", "-upgrade"))
}
