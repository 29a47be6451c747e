package workdir

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/uuid"
)

// A holder file proves whether anything still runs under a session. It is
// flocked before the state lock is taken, and every Terraform inherits it. If
// its flock is free, the daemon and all that it started are dead.

func (d Dir) holderFile(session string) string { return d.Path(privateDir, "holder."+session) }

// Hold makes a session's holder file, and flocks it until it is closed.
func (d Dir) Hold(session string) (*os.File, error) {
	file, err := os.OpenFile(d.holderFile(session), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH); err == nil {
		// Left empty, on a full disk or where flock fails, it proves nothing.
		_, _ = file.WriteString(identity(file))
	}
	return file, nil
}

// identity tells the file from a copy, whose flock would be free all along.
func identity(file *os.File) string {
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil {
		return "unknown"
	}
	return fmt.Sprintf("1 %d %d\n", stat.Dev, stat.Ino) // 1 is the format's version
}

// IsDead reports whether a session ran in this folder and nothing of it is left.
func (d Dir) IsDead(session string) bool {
	if uuid.Validate(session) != nil {
		return false
	}
	file, err := os.Open(d.holderFile(session))
	if err != nil {
		return false
	}
	defer file.Close()
	recorded, _ := io.ReadAll(file)
	return string(recorded) == identity(file) && syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// SweepHolders removes the files of dead sessions, once the lock is ours.
func (d Dir) SweepHolders() {
	entries, _ := os.ReadDir(d.Path(privateDir))
	for _, entry := range entries {
		if session := filepath.Ext(entry.Name()); len(session) > 1 && d.IsDead(session[1:]) {
			_ = os.Remove(d.holderFile(session[1:]))
		}
	}
}
