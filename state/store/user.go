package store

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// CheckUser refuses root the working folder of another user's Lockstep, which could not open what root makes there.
func CheckUser(workingDir string) error {
	file := storeFile(workingDir)
	owner := ownerOf(file)
	if os.Geteuid() != 0 || owner == 0 || ownerOfNewFiles(filepath.Dir(file)) != 0 {
		return nil
	}
	return fmt.Errorf("user %d runs Lockstep in %s, and could not open what root makes there; "+
		"run the command with sudo -u '#%[1]d', or give root that folder with chown -R", owner, workingDir)
}

// ownerOf is 0 for a file that is not there.
func ownerOf(path string) uint32 {
	var file syscall.Stat_t
	_ = syscall.Stat(path, &file)
	return file.Uid
}

// ownerOfNewFiles is not root on a mount that gives all files to one user, as NFS may.
func ownerOfNewFiles(dir string) uint32 {
	probe, err := os.CreateTemp(dir, "probe")
	if err != nil {
		return 0
	}
	defer os.Remove(probe.Name())
	defer probe.Close()
	return ownerOf(probe.Name())
}
