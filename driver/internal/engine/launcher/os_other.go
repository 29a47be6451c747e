//go:build !linux

package launcher

import (
	"os"
	"syscall"
)

// Path returns the launcher's binary.
func Path() (string, error) { return os.Executable() }

// DieWithParent leaves the job to the watchdog: only Linux has such a signal.
func DieWithParent() *syscall.SysProcAttr { return nil }
