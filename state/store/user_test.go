package store

import (
	"os"
	"strings"
	"testing"
)

func TestRootIsRefusedOnlyTheFolderOfAnotherUsersLockstep(t *testing.T) {
	dir := t.TempDir()
	must(t, CheckUser(dir))
	s, err := Open(dir, history)
	must(t, err)
	must(t, s.Close())
	must(t, CheckUser(dir))

	isRoot := os.Chown(storeFile(dir), 4711, -1) == nil
	if err := CheckUser(dir); (err != nil && strings.Contains(err.Error(), "sudo -u '#4711'")) != isRoot {
		t.Errorf("user %d is told: %v", os.Geteuid(), err)
	}
}
