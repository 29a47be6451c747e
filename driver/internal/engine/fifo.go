package engine

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-sync/lockstep/internal/wait"
)

// This file has the two named pipes: one into Terraform, and one out of it.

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

// Events carries what an apply prints straight from Terraform, so that a reader can be sure to have
// all of it. The zero value is ready for one command at a time.
type Events struct {
	mu     sync.Mutex
	to     io.Writer // nil unless the command is running
	pipe   int
	buffer [16 << 10]byte
}

// CatchUp returns once all that Terraform has printed so far has been passed on.
func (e *Events) CatchUp() { e.drain() }

func (e *Events) drain() (running bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.to != nil {
		if n, err := unix.Read(e.pipe, e.buffer[:]); n > 0 {
			_, _ = e.to.Write(e.buffer[:n]) // a LineWriter never fails
		} else if err != unix.EINTR { //nolint:errorlint // it is a bare errno
			break
		}
	}
	return e.to != nil
}

// open makes the pipe, and returns its path. end must be called once Terraform has ended.
func (e *Events) open(to io.Writer) (path string, end func(), err error) {
	path, err = filepath.Abs(filepath.Join(os.TempDir(), "lockstep-events-"+rand.Text()))
	if err == nil {
		err = os.NewSyscallError("mkfifo "+path, unix.Mkfifo(path, 0o600))
	}
	if err != nil {
		return "", nil, err
	}
	unlink := sync.OnceFunc(func() { _ = os.Remove(path) })
	pipe, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		unlink()
		return "", nil, err
	}
	e.mu.Lock()
	e.to, e.pipe = to, pipe
	e.mu.Unlock()
	var reading sync.WaitGroup
	reading.Go(func() {
		for running := true; running; running = e.drain() {
			if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pipe), Events: unix.POLLIN}}, 1000); ready > 0 {
				unlink() // Terraform has it open, and a kill is to leave nothing behind
			}
		}
	})
	return path, func() {
		e.drain()
		e.mu.Lock()
		e.to = nil
		e.mu.Unlock()
		_, _ = unix.Write(pipe, []byte("\n")) // wakes the reader, which does so by itself within a second
		reading.Wait()
		unlink()
		_ = unix.Close(pipe)
	}, nil
}
