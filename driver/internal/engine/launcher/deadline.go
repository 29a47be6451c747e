package launcher

import (
	"os"
	"syscall"
	"time"
)

// SetDeadline says when the Terraforms that have a holder file must be dead, as
// its time of modification. The daemon puts that off as it renews its lock, and
// ends them itself if it loses the lock. This is for a daemon that is frozen.
func SetDeadline(holder *os.File, deadline time.Time) error {
	return os.Chtimes(holder.Name(), time.Time{}, deadline)
}

// enforceDeadline kills the process group, and so the launcher too, once the
// deadline has passed. If none lies ahead at the start, the daemon could set none.
func enforceDeadline(holder *os.File) {
	for armed := false; ; armed = true {
		info, err := holder.Stat()
		if err != nil {
			return
		}
		left := time.Until(info.ModTime())
		if left <= 0 {
			if armed {
				_ = syscall.Kill(0, syscall.SIGKILL)
			}
			return
		}
		time.Sleep(min(left, time.Second)) // a sleep does not count the time for which a host is suspended
	}
}
