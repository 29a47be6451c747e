package process

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
)

// Linux gives the host's own namespaces these inodes.
const hostPIDs, hostUTS = 0xEFFFFFFC, 0xEFFFFFFE

// Strangers names the programs that run under this host name and are in no daemon's Group: each by the first 15 bytes
// of the name it was started by, and by that of its file. It fails on a system with no /proc, and in a container that has its host's name.
func Strangers() (programs []string, err error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	spaces, err := self.Namespaces()
	if err != nil {
		return nil, err
	}
	if spaces["uts"].Inode == hostUTS && spaces["pid"].Inode != hostPIDs {
		return nil, errors.New("this container has its host's name, and can't see its processes")
	}
	all, err := procfs.AllProcs()
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil || stat.State == "Z" || isWatchdog(stat.PGRP) {
			continue
		}
		programs = append(programs, stat.Comm)
		if file, _ := p.Executable(); file != "" { // if this user may see it
			programs = append(programs, filepath.Base(file))
		}
	}
	return programs, err
}

func isWatchdog(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	args, _ := p.CmdLine()
	return slices.Contains(args, watchdogScript)
}
