//go:build pin || soak

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// The releases, by their commits.
const firstRelease, secondRelease = "17abe5a", "426ecca"

var buildingRelease sync.Mutex

// releasedProgram builds a release from git's history, and keeps it in .cache.
func releasedProgram(t *testing.T, commit string) string {
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	program := filepath.Join(testenv.Root(), ".cache", "releases", commit, "lockstep")
	if _, err := os.Stat(program); err != nil {
		const script = `git -C .. archive "$0" | tar -x -C "$1" && go build -C "$1" -o "$2" ./cmd/lockstep`
		output, err := exec.CommandContext(t.Context(), "sh", "-c", script, commit, t.TempDir(), program).CombinedOutput()
		must(t, holds(err == nil, "building %s, which takes a clone with its history: %v\n%s", commit, err, output))
	}
	return program
}
