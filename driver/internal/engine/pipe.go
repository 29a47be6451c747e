package engine

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
)

// throughPipe gives content to a command that only takes a path, and can read it once.
func throughPipe(ctx context.Context, content []byte, command func(path string) error) error {
	dir, err := os.MkdirTemp("", "lockstep-pipe-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return err
	}

	var writing sync.WaitGroup
	defer writing.Wait()
	ctx, commandEnded := context.WithCancel(ctx)
	defer commandEnded()
	writing.Go(func() {
		// A blocking open would never return if the command failed before it came to read.
		for wait.Sleep(ctx, 5*time.Millisecond) {
			if fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0); err == nil {
				_ = syscall.SetNonblock(fd, false)
				pipe := os.NewFile(uintptr(fd), path)
				_, _ = pipe.Write(content) // the command reports what it could not read
				_ = pipe.Close()
				return
			}
		}
	})
	return command(path)
}
