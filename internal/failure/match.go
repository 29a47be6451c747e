package failure

import (
	"regexp"
	"strings"
)

// A rule applies only to the source of errors that it was written for. A device
// may well say "invalid session" or "Invalid index", and mean neither Consul nor the module.

type rule struct {
	code    Code
	where   scope
	pattern *regexp.Regexp
	advice  string // in place of the code's own
}

// scope is which diagnostics a rule looks at, and which part of them.
type scope int

const (
	anywhere   scope = iota // any, without the names in it
	verbatim                // any, unchanged
	inSummary               // the headline of any
	onResource              // as anywhere, if it concerns a resource
	ofBackend               // one about the state or its lock
	ofEngine                // one that concerns no resource
	noProvider              // any, from a command that runs no provider
	headline                // the headline, unless a provider's call has failed
)

func newRule(code Code, where scope, alternatives ...string) rule {
	return rule{code: code, where: where, pattern: regexp.MustCompile(`(?i)` + strings.Join(alternatives, "|"))}
}

func (r rule) advising(advice string) rule {
	r.advice = advice
	return r
}

// parsedDiagnostic is a diagnostic, made ready for the rules.
type parsedDiagnostic struct {
	Diagnostic
	text, nameless string
}

var (
	aboutState = regexp.MustCompile(`(?i)\b(?:states?|workspaces?|backend|lock|locking)\b`)
	// Errors are in words or in CamelCase. What has a hyphen is the name of an object or a host.
	hyphenated  = regexp.MustCompile(`\b[a-z][a-z0-9]*(?:-[a-z0-9]+)+\b`)
	addressPart = regexp.MustCompile(`[\w-]+`)
)

func parseDiagnostic(d Diagnostic) parsedDiagnostic {
	s := parsedDiagnostic{Diagnostic: d, text: strings.Join(strings.Fields(d.Summary+": "+d.Detail), " ")}
	names := map[string]bool{}
	for _, part := range addressPart.FindAllString(d.Address, -1) {
		names[part] = strings.Trim(part, "0123456789") != "" // an index may equal an HTTP status
	}
	s.nameless = addressPart.ReplaceAllStringFunc(hyphenated.ReplaceAllString(s.text, "NAME"), func(word string) string {
		if names[word] {
			return "NAME"
		}
		return word
	})
	return s
}

func (r rule) matches(s parsedDiagnostic) bool {
	switch r.where {
	case verbatim:
		return r.pattern.MatchString(s.text)
	case inSummary:
		return r.pattern.MatchString(s.Summary)
	case onResource:
		return s.Address != "" && r.pattern.MatchString(s.nameless)
	case ofBackend:
		return s.Address == "" && s.Place == "" && aboutState.MatchString(s.Summary) && r.pattern.MatchString(s.text)
	case ofEngine:
		return s.Address == "" && r.pattern.MatchString(s.text)
	case noProvider:
		return s.NoProvider && s.Place == "" && r.pattern.MatchString(s.text)
	case headline:
		return !s.InCall && r.pattern.MatchString(s.Summary)
	default:
		return r.pattern.MatchString(s.nameless)
	}
}
