package hooks

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/internal/process"
)

// command is a program to run, with no shell.
type command struct {
	Words  []string // as with a module, a relative path starts from the daemon's folder
	Dir    string   // empty for the daemon's
	Env    []string // on top of the daemon's
	Stdin  []byte
	Output io.Writer // of both streams
}

// execute waits for the program. If ctx ends first or the daemon dies, all that it has started is killed.
func execute(ctx context.Context, c command) error {
	path := c.Words[0]
	if strings.ContainsRune(path, filepath.Separator) {
		path, _ = filepath.Abs(path)
	}
	group, err := process.NewGroup(nil)
	if err != nil {
		return err
	}
	defer group.Release()
	cmd := exec.CommandContext(ctx, path, c.Words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdin = c.Dir, append(os.Environ(), c.Env...), bytes.NewReader(c.Stdin)
	cmd.Stdout, cmd.Stderr = c.Output, c.Output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group.ID()}
	cmd.Cancel = func() error {
		group.Kill()
		return nil
	}
	cmd.WaitDelay = time.Second // it may leave a server running that has its pipes

	err = cmd.Run()
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}

var colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// evidenceIn returns what a program has printed, as evidence for a failure.
func evidenceIn(printed []byte) []string {
	return slices.DeleteFunc(strings.Split(colour.ReplaceAllString(string(printed), ""), "\n"), func(line string) bool {
		return strings.TrimSpace(line) == "" || len(line) > 1000 // one cut short might show part of a secret
	})
}
