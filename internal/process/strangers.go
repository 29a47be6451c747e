package process

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// startSlack covers the coarseness of a process's start time, which counts from a boot time in whole seconds.
const startSlack = 2 * time.Second

// Strangers returns the names of the processes on this host that began by a given time, still run, and are in no daemon's Group.
// A name has at most 15 bytes. It fails on a system with no /proc.
func Strangers(begunBy time.Time) (names []string, err error) {
	all, err := procfs.AllProcs()
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil || stat.State == "Z" { // it has ended
			continue
		}
		begun, err := stat.StartTime()
		if err != nil {
			return nil, err
		}
		if int64(begun) <= begunBy.Add(startSlack).Unix() && !isWatchdog(stat.PGRP) {
			names = append(names, stat.Comm)
		}
	}
	return names, err
}

func isWatchdog(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	args, _ := p.CmdLine()
	return slices.Contains(args, watchdogScript)
}
