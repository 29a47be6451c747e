package process

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

func TestGroupEndsItsMember(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*Group)
		want string
	}{
		"kill":               {(*Group).Kill, "signal: killed"},
		"interrupt":          {(*Group).Interrupt, "exit status 3"},
		"the daemon's death": {func(g *Group) { g.reap() }, "signal: killed"},
		"release, then kill": {func(g *Group) { g.Release(); g.Kill() }, "exit status 0"},
	} {
		t.Run(name, func(t *testing.T) {
			group, err := NewGroup(nil)
			if err != nil {
				t.Fatal(err)
			}
			defer group.Kill()
			member := exec.CommandContext(t.Context(), "/bin/sh", "-c", `trap "exit 3" INT; echo; read -r _; exit 0`)
			member.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group.ID()}
			stdin, _ := member.StdinPipe()
			stdout, _ := member.StdoutPipe()
			if err := member.Start(); err != nil {
				t.Fatal(err)
			}
			_, _ = bufio.NewReader(stdout).ReadByte()
			c.end(group)
			_ = stdin.Close()
			_ = member.Wait()
			if got := member.ProcessState.String(); got != c.want {
				t.Errorf("the member ended with %q, want %q", got, c.want)
			}
		})
	}
}

func TestSweepLeavesFoldersInUse(t *testing.T) {
	parent := t.TempDir()
	inUse, err := NewTempDir(parent, "own-")
	if err != nil {
		t.Fatal(err)
	}
	defer inUse.Remove()
	stays := map[string]bool{"own-abandoned": false, "own-new": true, "other": true}
	for name := range stays {
		_ = os.Mkdir(filepath.Join(parent, name), 0o700)
	}
	stays[filepath.Base(inUse.Path)] = true
	SweepTempDirs(parent, "own-", func(path string) bool { return filepath.Base(path) != "own-new" })
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(parent, name)); (err == nil) != want {
			t.Errorf("%s: is there %t, want %t", name, err == nil, want)
		}
	}
}
