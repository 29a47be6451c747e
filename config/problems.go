package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

const (
	maxProblems   = 100
	maxQuotedLine = 160
)

// report gathers what is wrong with a set of files, so that all of it can be
// shown at once.
type report struct {
	sources  map[string][]byte
	problems []problem
	warnings []string
}

type problem struct {
	at      hcl.Range
	message string
}

func newReport() *report { return &report{sources: map[string][]byte{}} }

func (r *report) errorf(at hcl.Range, format string, args ...any) {
	if len(r.problems) <= maxProblems {
		r.problems = append(r.problems, problem{at, fmt.Sprintf(format, args...)})
	}
}

func (r *report) warnf(at hcl.Range, format string, args ...any) {
	r.warnings = append(r.warnings, withLocation(at, fmt.Sprintf(format, args...)))
}

func (r *report) diagnostics(diags hcl.Diagnostics) {
	for _, d := range diags {
		var at hcl.Range
		if d.Subject != nil {
			at = *d.Subject
		}
		r.errorf(at, "%s: %s", d.Summary, d.Detail)
	}
}

// err describes every problem with its place and source line, or is nil.
func (r *report) err() error {
	if len(r.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(r.problems, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.Filename, b.at.Filename), cmp.Compare(a.at.Start.Line, b.at.Start.Line))
	})
	r.problems = slices.CompactFunc(r.problems, func(a, b problem) bool { return location(a.at) == location(b.at) && a.message == b.message })
	var parts []string
	if len(r.problems) > 1 {
		parts = append(parts, fmt.Sprintf("%d problems in the configuration", min(len(r.problems), maxProblems)))
	}
	for _, p := range r.problems[:min(len(r.problems), maxProblems)] {
		parts = append(parts, withLocation(p.at, p.message)+r.quote(p.at))
	}
	if len(r.problems) > maxProblems {
		parts = append(parts, "There are more.")
	}
	return errors.New(strings.Join(parts, "\n\n"))
}

// location is "file:line", or as much of that as is known.
func location(at hcl.Range) string {
	if at.Filename == "" || at.Start.Line == 0 {
		return at.Filename
	}
	return fmt.Sprintf("%s:%d", at.Filename, at.Start.Line)
}

// withLocation puts the location, if there is one, in front of a message.
func withLocation(at hcl.Range, message string) string {
	if at.Filename == "" {
		return message
	}
	return location(at) + ": " + message
}

var userInfo = regexp.MustCompile(`://[^/@\s"]+@`)

var secretAssignment = regexp.MustCompile(`(?i)((?:` + secretWords + `|url|key)[\w-]*"?\s*[=:]?\s*)("(?:[^"\\]|\\.)*"?|[^\s=:"{][^\s,}]*)`)

// quote returns the source line. Errors reach logs and the API, so whatever
// looks like a credential is left out of it.
func (r *report) quote(at hcl.Range) string {
	src := r.sources[at.Filename]
	if at.Start.Line == 0 || len(src) == 0 {
		return ""
	}
	offset := min(at.Start.Byte, len(src))
	line, _, _ := bytes.Cut(src[bytes.LastIndexByte(src[:offset], '\n')+1:], []byte("\n"))
	text := userInfo.ReplaceAllString(string(line[:min(len(line), 4*maxQuotedLine)]), "://(redacted)@")
	text = strings.TrimSpace(secretAssignment.ReplaceAllStringFunc(text, func(match string) string {
		name := secretAssignment.FindStringSubmatch(match)[1]
		if !strings.ContainsAny(name, "=:") && !strings.HasSuffix(name, " ") {
			return match
		}
		return name + `"(redacted)"`
	}))
	return fmt.Sprintf("\n  %4d | %s", at.Start.Line, failure.Clip(text, maxQuotedLine))
}

// suggest proposes the known name that name may be a misspelling of.
func suggest(name string, known []string) string {
	if len(name) > maxQuotedLine {
		return ""
	}
	best, least := "", max(3, len(name)/3)
	for _, candidate := range known {
		if distance := levenshtein.Distance(strings.ToLower(name), candidate, nil); distance < least {
			best, least = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}
