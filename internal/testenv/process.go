// Package testenv starts real servers on loopback for tests, and injects faults
// between them and Lockstep.
package testenv

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. It is long, since a passing test never uses it up.
const patience = 2 * time.Minute

// Root is the folder of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Program finds a program on PATH, or else among those that .ci/tools has installed.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, filepath.Join(Root(), ".tools", "bin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not installed; run `.ci/tools %[1]s`", name)
	return ""
}

// Eventually waits until check returns nil.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Within(t, patience, check)
}

// Within waits until check returns nil, for no longer than limit.
func Within(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after %s: %v", limit, err)
		}
		time.Sleep(pause)
	}
}

// Buffer is a bytes.Buffer that may be read while it is written.
type Buffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// Process is a program that ends with its test at the latest.
type Process struct {
	Cmd            *exec.Cmd
	Stdout, Stderr Buffer
	t              testing.TB
	done           chan struct{}
}

// Start starts cmd in a process group of its own. If the test fails, the end of
// what the program printed is logged.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Stderr
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.WaitDelay = true, time.Second
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // ProcessState has the result
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() && output != "" {
			t.Logf("%.200s:\n%s", cmd, output[max(len(output)-6000, 0):])
		}
	})
	return p
}

// Output is all that the program has printed so far.
func (p *Process) Output() string { return p.Stdout.String() + p.Stderr.String() }

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal to the program alone.
func (p *Process) Signal(signal syscall.Signal) { _ = p.Cmd.Process.Signal(signal) }

// Kill kills the program's process group, and waits.
func (p *Process) Kill() {
	if !p.Exited() {
		_ = syscall.Kill(-p.Cmd.Process.Pid, syscall.SIGKILL)
	}
	<-p.done
}

// Wait returns the program's exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(3 * patience):
		p.t.Fatalf("%s has not exited", p.Cmd)
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Thrift is for the environment of Go programs under test. With dozens of them side by side on two cores, idle threads
// and small heaps cost a quarter of the CPU time. It is empty with the tag "full", which runs them as users do.
var Thrift = func() []string {
	if Full {
		return nil
	}
	return []string{"GOMAXPROCS=1", "GOGC=800"}
}()
