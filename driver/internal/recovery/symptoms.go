package recovery

import (
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// These are the faults that show only in the wording of Terraform's errors.
var (
	wantsInit = regexp.MustCompile(`(?i)(?:terraform|tofu) init|module not installed|module (?:source|version requirements) ha(?:s|ve) changed|` +
		`required plugins are not installed|inconsistent dependency lock file|could not load plugin|initialization required|` +
		`failed to (?:load plugin schemas|instantiate provider)|unreadable module directory|missing required provider`)
	outdatedLock = regexp.MustCompile(`(?i)locked provider (\S+) \S+ does not match`)
	noAnswer     = regexp.MustCompile(`(?i)plugin did not respond|request cancelled|transport is closing|rpc error: code = Unavailable`)
	noSuchAction = regexp.MustCompile(`(?i)action.{0,200} (?:does not exist|not found)|invalid action target`)
	unlockFailed = regexp.MustCompile(`(?i)releasing the state lock|error unlocking|failed to unlock`)
)

// NotSent is in the error of each call that the provider host has refused.
const NotSent = "the call was not made"

// Says reports whether a failure has some words in it.
func Says(e *failure.Error, words string) bool { return strings.Contains(flatten(e), words) }

// ProviderDied reports whether Terraform lost a provider in the middle of a call.
func ProviderDied(failures []*failure.Error) bool {
	return slices.ContainsFunc(failures, func(e *failure.Error) bool { return noAnswer.MatchString(flatten(e)) })
}

var dataSource = regexp.MustCompile(`^(?:module\.[\w-]+(?:\[.*\])?\.)*data\.`)

// OnlyDataFailed reports whether there are failures, and all are those of data sources.
func OnlyDataFailed(failures []*failure.Error) bool {
	return len(failures) > 0 && !slices.ContainsFunc(failures, func(e *failure.Error) bool { return !dataSource.MatchString(e.Address) })
}

// NoSuchAction reports whether Terraform does not know the action that it was to invoke.
func NoSuchAction(err error) bool { return noSuchAction.MatchString(flatten(err)) }

// NeedsInit reports whether an error shows that a skipped init was needed.
func NeedsInit(err error) bool { return wantsInit.MatchString(flatten(err)) }

// Outdated returns the providers on which an init failed because the
// configuration no longer allows the version in the lock file.
func Outdated(err error) (addresses []string) {
	for _, match := range outdatedLock.FindAllStringSubmatch(flatten(err), -1) {
		addresses = append(addresses, match[1])
	}
	return addresses
}

// LeftLock reports whether Terraform failed to release the backend's lock.
func LeftLock(err error) bool { return unlockFailed.MatchString(flatten(err)) }

// SaysUnlockFailed is LeftLock for what Terraform has printed.
func SaysUnlockFailed(text string) bool { return unlockFailed.MatchString(text) }

// flatten puts a failure on one line, undoing Terraform's wrapping.
func flatten(err error) string {
	if err == nil {
		return ""
	}
	e := failure.From(err, failure.HostError)
	return strings.Join(strings.Fields(e.Message+" "+strings.Join(e.Evidence, " ")), " ")
}
