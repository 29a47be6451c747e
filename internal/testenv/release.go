package testenv

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Recording is a folder with what a release left behind at one site. .ci/pin makes them.
type Recording string

// The files of a Recording.
const (
	RecordedFiles   = "files.tar.gz" // the configuration, the modules and the working folder
	RecordedConsul  = "consul.json"  // a Dump
	RecordedAnswers = "answers.json" // what the release's API and the device said
)

// OnReleases runs a parallel subtest on each release's recording of a site.
func OnReleases(t *testing.T, site string, test func(*testing.T, Recording)) {
	t.Parallel()
	dir := filepath.Join(Root(), "e2e", "testdata", "releases")
	releases, err := os.ReadDir(dir)
	Must(t, err)
	for _, release := range releases {
		t.Run(release.Name(), func(t *testing.T) {
			t.Parallel()
			test(t, Recording(filepath.Join(dir, release.Name(), site)))
		})
	}
}

// Path is the path of one of the recording's files.
func (r Recording) Path(name string) string { return filepath.Join(string(r), name) }

// Unpack puts the site's files into dir.
func (r Recording) Unpack(t testing.TB, dir string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), "tar", "-xzf", r.Path(RecordedFiles), "-C", dir).CombinedOutput(); err != nil {
		t.Fatalf("unpacking %s: %v: %s", r, err, output)
	}
}

// Decode reads one of the recording's JSON files into value.
func (r Recording) Decode(t testing.TB, name string, value any) {
	t.Helper()
	content, err := os.ReadFile(r.Path(name))
	Must(t, err)
	Must(t, json.Unmarshal(content, value))
}

// Keeps fails the test unless today, as JSON, has every field of released with
// the same value. It may have more.
func Keeps(t testing.TB, what string, released json.RawMessage, today any) {
	t.Helper()
	encoded, err := json.Marshal(today)
	Must(t, err)
	var want, got any
	Must(t, json.Unmarshal(released, &want))
	Must(t, json.Unmarshal(encoded, &got))
	if want == nil {
		t.Fatalf("%s was not recorded", what)
	}
	newFields := cmp.FilterPath(func(path cmp.Path) bool {
		field, isField := path.Last().(cmp.MapIndex)
		if !isField {
			return false
		}
		old, _ := field.Values()
		return !old.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(want, got, newFields); diff != "" {
		t.Errorf("%s (-released +today):\n%s", what, diff)
	}
}
