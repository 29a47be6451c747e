//go:build !linux

package driver

import "syscall"

// dieWithParent leaves the job to the watchdog: only Linux has such a signal.
func dieWithParent(attributes *syscall.SysProcAttr) *syscall.SysProcAttr { return attributes }
