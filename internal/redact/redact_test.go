package redact

import (
	"fmt"
	"strings"
	"testing"
)

func TestEverySpellingIsMasked(t *testing.T) {
	r := New()
	r.Add(`pa"ss word`, "abcdefgh", "efghijkl", "true", "first line\nsecond line")
	for text, want := range map[string]string{
		`got pa"ss word.`:       "got (redacted).",
		`{"p": "pa\"ss word"}`:  `{"p": "(redacted)"}`,
		"?p=pa%22ss+word":       "?p=(redacted)",
		"abcdefghijkl":          "(redacted)",
		"    second line":       "    (redacted)",
		"true is too short yet": "true is too short yet",
	} {
		if got := r.String(text); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestAWriterMasksAcrossWrites(t *testing.T) {
	r := New()
	r.Add("the-secret")
	var out strings.Builder
	w := r.Writer(&out)
	for _, part := range []string{"a the-se", "cret\n", strings.Repeat("x", maxLine-3) + "the-", "secret"} {
		fmt.Fprint(w, part)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	if got := strings.ReplaceAll(out.String(), "x", ""); got != "a (redacted)\n(redacted)" {
		t.Error(got)
	}
}

func TestRotationForgetsOnlyOldValues(t *testing.T) {
	r := New()
	for i := range generations + 1 {
		r.Rotate("source", fmt.Sprintf("value-%02d", i))
	}
	if got := r.String("value-00 value-01"); got != "value-00 (redacted)" {
		t.Error(got)
	}
}
