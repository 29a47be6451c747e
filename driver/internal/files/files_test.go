package files

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func contentOf(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(content)
}

// In any other order, a loss of power could leave an empty file, or bring the old one back.
func TestTheContentIsSyncedBeforeTheRenameAndTheFolderAfter(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "state")
	testenv.Must(t, WriteSynced(path, []byte("old")))
	var got []string
	testenv.Must(t, replace(path, []byte("new"), func(file *os.File) error {
		synced := "the folder"
		if file.Name() != dir {
			synced = contentOf(t, file.Name())
		}
		got = append(got, synced+" while the file is "+contentOf(t, path))
		return nil
	}))
	if want := []string{"new while the file is old", "the folder while the file is new"}; !slices.Equal(got, want) {
		t.Errorf("synced %q, want %q", got, want)
	}
}

func TestWhatCouldNotBeSyncedReplacesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "state")
	testenv.Must(t, WriteSynced(path, []byte("old")))
	full := errors.New("the disk is full")
	err := replace(path, []byte("new"), func(*os.File) error { return full })
	left, _ := os.ReadDir(dir)
	if !errors.Is(err, full) || contentOf(t, path) != "old" || len(left) != 1 {
		t.Errorf("got %v, and %q among %v", err, contentOf(t, path), left)
	}
}

func TestWritersSideBySideEachLeaveAWholeFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	testenv.Must(t, os.WriteFile(filepath.Join(filepath.Dir(path), ".state.new"), make([]byte, 1<<16), 0o600)) // as a kill leaves it
	var writers sync.WaitGroup
	for _, letter := range []string{"a", "b", "c"} {
		writers.Go(func() {
			for i := range 200 {
				err := Write(path, []byte(strings.Repeat(letter, 4096+i)))
				found, _ := os.ReadFile(path)
				if err != nil || len(found) < 4096 || strings.Trim(string(found), string(found[:1])) != "" {
					t.Errorf("got %v, and %d bytes", err, len(found))
					return
				}
			}
		})
	}
	writers.Wait()
}
