package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func holds(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func differ[T any](got, want T) error {
	diff := cmp.Diff(want, got)
	return holds(diff == "", "(-want +got)\n%s", diff)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if err := differ(got, want); err != nil {
		t.Fatalf("%s %v", what, err)
	}
}

func contains(t *testing.T, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if spelled := spell(text); !strings.Contains(spelled, part) {
			t.Fatalf("want %q in:\n%s", part, spelled)
		}
	}
}

func lacks(t *testing.T, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if spelled := spell(text); strings.Contains(spelled, part) {
			t.Fatalf("want no %q in:\n%s", part, spelled)
		}
	}
}

func spell(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	encoded, _ := json.Marshal(value)
	return strings.ReplaceAll(string(encoded), `\"`, `"`)
}

func (s *site) awaitOutput(p *testenv.Process, text string) {
	s.t.Helper()
	eventually(s.t, func() error {
		exited := p.Exited()
		if found := strings.Contains(p.Output(), text); found || !exited {
			return holds(found, "no %q in the output", text)
		}
		s.t.Fatalf("%s exited without printing %q", p.Cmd, text)
		return nil
	})
}
