package providerhost

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// watchdogScript waits on a pipe from the daemon, and kills its own process
// group when that closes: the kernel closes it however the daemon dies.
const watchdogScript = `trap "" INT TERM HUP; read -r _; kill -KILL 0`

// group is the process group of a provider and its children. A watchdog leads it.
type group struct {
	id int

	mu        sync.Mutex
	watchdogs []watchdog // none once it has been killed
}

type watchdog struct {
	cmd      *exec.Cmd
	lifeline io.Closer // kept, since the garbage collector would close it
}

func newGroup() (*group, error) {
	leader, err := startWatchdog(0, nil)
	if err != nil {
		return nil, err
	}
	return &group{id: leader.cmd.Process.Pid, watchdogs: []watchdog{leader}}, nil
}

func startWatchdog(groupID int, files []*os.File) (watchdog, error) {
	cmd := exec.Command("/bin/sh", "-c", watchdogScript) //nolint:noctx // it ends with its group
	cmd.Dir, cmd.Env, cmd.ExtraFiles = "/", []string{}, files
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: groupID}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return watchdog{}, err
	}
	return watchdog{cmd: cmd, lifeline: lifeline}, cmd.Start()
}

// hold keeps a file open, and so its flock taken, until the group is killed. A
// spare is older than its run's file and can't inherit it, so a second watchdog does.
func (g *group) hold(file *os.File) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.watchdogs) == 0 {
		return errors.New("the process has ended")
	}
	holder, err := startWatchdog(g.id, []*os.File{file})
	if err == nil {
		g.watchdogs = append(g.watchdogs, holder)
	}
	return err
}

// kill may be called again: the signal is sent only while the leader has not
// been reaped, so the ID can't be another group's.
func (g *group) kill() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.watchdogs) > 0 {
		_ = syscall.Kill(-g.id, syscall.SIGKILL)
	}
	for _, w := range g.watchdogs {
		_ = w.lifeline.Close()
		_ = w.cmd.Wait()
	}
	g.watchdogs = nil
}
