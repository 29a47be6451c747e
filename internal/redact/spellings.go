package redact

import (
	"encoding/json"
	"net/url"
	"strconv"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// spellings lists the ways in which Terraform, a provider or a logger may
// print value.
func spellings(value string) []string {
	if len(strings.TrimSpace(value)) < minLength {
		return nil
	}
	// Terraform prints a value of several lines as an indented heredoc, and
	// Writer sees one line at a time, so each line is a secret of its own.
	parts := []string{value, strings.TrimSpace(value)}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minLength {
			parts = append(parts, line)
		}
	}
	var forms []string
	for _, part := range sorted.Set(parts) {
		for _, form := range sorted.Set(escapes(part)) {
			// Any of these may in turn be quoted in a line of JSON.
			forms = append(forms, form, jsonEscape(form, true), jsonEscape(form, false))
		}
	}
	return sorted.Set(forms)
}

func escapes(s string) []string {
	plainJSON := jsonEscape(s, false)
	hcl := strings.NewReplacer("${", "$${", "%{", "%%{")
	return []string{
		s,
		plainJSON,
		jsonEscape(s, true),
		hcl.Replace(s),
		hcl.Replace(plainJSON),
		unquote(strconv.Quote(s)),
		url.QueryEscape(s),
		url.PathEscape(s),
		url.User(s).String(),
	}
}

func jsonEscape(s string, escapeHTML bool) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(escapeHTML)
	_ = encoder.Encode(s) // a string always encodes
	return unquote(strings.TrimSuffix(out.String(), "\n"))
}

func unquote(quoted string) string { return quoted[1 : len(quoted)-1] }
