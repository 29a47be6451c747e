package failure

import (
	"cmp"
	"slices"
	"strings"
)

// Diagnostic is one error that Terraform reported.
type Diagnostic struct {
	Summary string
	Detail  string
	Address string // of the resource, if it concerns one
	Place   string // file and line
	InCall  bool   // a provider's call for that resource had begun, and did not succeed
	// NoProvider means that the command runs none, as init and `state pull` don't.
	NoProvider bool
}

// Classifier sorts diagnostics into codes, by the operator's rules and then by
// the built-in ones.
type Classifier struct{ own []rule }

// NewClassifier takes retry.on and retry.never, which must be valid. Where
// both match, never wins.
func NewClassifier(on, never []string) Classifier {
	var c Classifier
	for _, expression := range never {
		c.own = append(c.own, newRule(RetryNeverMatched, verbatim, expression))
	}
	for _, expression := range on {
		c.own = append(c.own, newRule(RetryOnMatched, verbatim, expression))
	}
	return c
}

const (
	maxEvidence     = 12 // other errors that a failure lists
	maxEvidenceLine = 2000
	maxInline       = 200 // a detail up to this long is part of the message
)

// Classify gives one diagnostic its code.
func (c Classifier) Classify(d Diagnostic) *Error {
	said, decisive := parseDiagnostic(d), rule{code: ApplyFailed}
	for _, r := range slices.Concat(c.own, rules) {
		if r.matches(said) {
			decisive = r
			break
		}
	}
	if d.NoProvider && d.Place == "" && slices.Contains(ofRemoteAPI, decisive.code) {
		decisive = rule{code: BackendUnreachable}
	}
	e := New(decisive.code, "%s", Clip(d.Summary, maxEvidenceLine))
	e.Advice = cmp.Or(decisive.advice, e.Advice)
	e.Address = d.Address
	if d.Address != "" {
		e.Message = d.Address + ": " + e.Message
	}
	// A provider's summary often says only what it was doing.
	if detail := strings.TrimSpace(d.Detail); d.Address != "" && detail != "" && len(detail) <= maxInline && !strings.Contains(detail, "\n") {
		e.Message, d.Detail = e.Message+": "+detail, ""
	}
	for _, line := range []string{d.Detail, d.Place} {
		if line = strings.TrimSpace(line); line != "" {
			e.Evidence = append(e.Evidence, Clip(line, maxEvidenceLine))
		}
	}
	return e
}

// Clip cuts a text that an error quotes to some bytes, and marks the cut.
func Clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// Combine chooses the failure that decides what happens next, and lists the
// others as its evidence. The class that allows the fewest retries wins: no
// retry can succeed while that error remains.
func Combine(failures []*Error) *Error {
	order := []Class{Held, Permanent, Unknown, Transient}
	failures = slices.Clone(failures)
	slices.SortStableFunc(failures, func(a, b *Error) int {
		return cmp.Compare(slices.Index(order, a.Code.Class()), slices.Index(order, b.Code.Class()))
	})
	worst := failures[0]
	for i, other := range failures[1:] {
		if i == maxEvidence {
			return worst.With("and %d more errors", len(failures)-1-i)
		}
		worst = worst.With("also %v", other)
	}
	return worst
}
