package providerhost

import (
	"context"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"time"

	"github.com/lockstep-sync/lockstep/internal/process"
)

// pipeDelay is how long a child of a dead provider may keep its pipes open.
const pipeDelay = time.Second

// groupRunner is how go-plugin runs a provider: in a group with a watchdog.
type groupRunner struct {
	cmd    *exec.Cmd
	group  *process.Group
	stdout *os.File
	exited chan struct{} // closed once the group is dead, and its output is read

	endStderr io.Closer
}

func (r *groupRunner) Start(context.Context) error {
	stdout, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer childEnd.Close()
	r.stdout = stdout
	r.cmd.Stdout, r.cmd.SysProcAttr, r.cmd.WaitDelay = childEnd, joinGroup(r.group.ID()), pipeDelay

	started := make(chan error)
	go func() {
		// The signal for a parent's death is tied to the thread that forks.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := r.cmd.Start()
		started <- err
		if err == nil {
			_ = r.cmd.Wait() // ProcessState has the result
		}
		r.group.Kill()
		_ = stdout.Close()
		close(r.exited)
	}()
	return <-started
}

func (r *groupRunner) Wait(context.Context) error {
	<-r.exited
	return nil
}

func (r *groupRunner) Kill(context.Context) error {
	r.group.Kill()
	_ = r.cmd.Process.Kill() // in case it has left the group
	return nil
}

func (r *groupRunner) ID() string {
	if r.cmd.Process == nil {
		return ""
	}
	return strconv.Itoa(r.cmd.Process.Pid)
}

func (r *groupRunner) Name() string                    { return r.cmd.Path }
func (r *groupRunner) Diagnose(context.Context) string { return "" }

func (r *groupRunner) Stdout() io.ReadCloser {
	_ = r.endStderr.Close()
	return r.stdout
}

// Stderr is empty: the host reads it, and spares go-plugin parsing every line. It ends
// only once Stdout is asked for, or go-plugin would add to a WaitGroup that has run out.
func (r *groupRunner) Stderr() io.ReadCloser {
	empty, end := io.Pipe()
	r.endStderr = end
	return empty
}

func (r *groupRunner) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (r *groupRunner) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
