package providerhost

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// daemonVariable makes the test program a daemon that can be killed.
const daemonVariable = "PROVIDERHOST_TEST_DAEMON"

// actAsDaemon gives a spare to a run, starts another, and waits.
func actAsDaemon(dir string) {
	folder := Folder{Dir: dir, Env: os.Environ(), Engine: terraformAt("1.5.0")}
	h := New(Options{WarmMemory: 1 << 30})
	warm(h, folder)
	holder, err := os.Create(filepath.Join(dir, "holder"))
	if err == nil {
		err = syscall.Flock(int(holder.Fd()), syscall.LOCK_SH)
	}
	if err != nil {
		panic(err)
	}
	s, err := h.Open(context.Background(), Run{Folder: folder, Holder: holder})
	if err != nil {
		panic(err)
	}
	_ = holder.Close() // so that only the provider's group has it
	warm(h, folder)
	_ = json.NewEncoder(os.Stdout).Encode(s.Providers())
	time.Sleep(time.Hour)
}

// warm returns when the spares have been started, and old ones have ended.
func warm(h *Host, folders ...Folder) {
	for _, folder := range folders {
		h.Warm(folder)
	}
	h.spares.work.Wait()
}

func TestProvidersAndTheirChildrenDieWithTheDaemon(t *testing.T) {
	t.Parallel()
	w := probeWorkspace(t, "a")
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(slices.Clone(w.folder.Env), daemonVariable+"="+w.folder.Dir, "PROBE_CHILD=1", "TMPDIR="+shortTempDir(t))
	daemon := testenv.Start(t, cmd)
	expect := func(ok func() bool, otherwise string) {
		testenv.Eventually(t, func() error {
			if !ok() {
				return errors.New(otherwise)
			}
			return nil
		})
	}
	expect(func() bool { return strings.Contains(daemon.Output(), `"Warm":true`) }, "the run has no spare")
	holder, err := os.Open(w.folder.resolve("holder"))
	must(t, err)
	defer holder.Close()
	isFree := func() bool { return syscall.Flock(int(holder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil }
	if isFree() {
		t.Fatal("the holder file is free while the provider lives")
	}

	daemon.Signal(syscall.SIGKILL)
	expect(isFree, "the holder file is still held")
	for _, e := range w.await("child", 2) {
		child, _ := strconv.Atoi(e.detail)
		awaitDeath(t, e.pid)
		awaitDeath(t, child)
	}
}

func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "t")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestKillEndsCallsAndStartsNoMore(t *testing.T) {
	t.Parallel()
	w := probeWorkspace(t, "hang")
	s := w.open(newHost(t, Options{}), Run{})
	terraform := testenv.Start(t, w.command(s, apply...))
	creating := w.await("create", 1)[0]
	s.Kill()
	awaitDeath(t, creating.pid)
	equal(t, 1, terraform.Wait())
	if _, err := w.try(s, "plan"); err == nil || len(w.events("start")) != 1 {
		t.Errorf("a plan after the kill gave %v, with %d starts", err, len(w.events("start")))
	}
	equal(t, 0, len(s.Close().Crashes))
}

func TestCloseEndsAProviderThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	w := probeWorkspace(t, "a")
	s := w.open(newHost(t, Options{}), Run{})
	pid := w.events("start")[0].pid
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	s.Close()
	equal(t, false, alive(t, pid))
}

func TestOpenEndsWithItsContext(t *testing.T) {
	t.Parallel()
	folder := fakeFolder(t, map[string]string{fakeExecutable: "#!/bin/sh\necho start $$ . >journal\nexec sleep 600\n"})
	w := &workspace{t: t, journal: folder.Dir}
	ctx, cancel := context.WithCancel(t.Context())
	opened := make(chan error)
	go func() {
		_, err := newHost(t, Options{}).Open(ctx, Run{Folder: folder})
		opened <- err
	}()
	pid := w.await("start", 1)[0].pid
	cancel()
	if err := <-opened; !errors.Is(err, context.Canceled) || alive(t, pid) {
		t.Errorf("Open returned %v, and the provider lives: %v", err, alive(t, pid))
	}
}

func TestASpareServesOneRunIfItIsUpToDate(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{WarmMemory: 1 << 30})
	template := probeWorkspace(t, "a")
	for name, change := range map[string]func(w *workspace){
		"nothing":     func(*workspace) {},
		"environment": func(w *workspace) { w.setenv("PROBE_VALUE=rotated") },
		"folder": func(w *workspace) {
			must(t, os.Rename(w.folder.Dir, w.folder.Dir+".old"))
			must(t, os.CopyFS(w.folder.Dir, os.DirFS(w.folder.Dir+".old")))
		},
		"binary": func(w *workspace) {
			dir := w.folder.dataPath("providers", probeAddress, "1.0.0", platform)
			source, err := filepath.EvalSymlinks(dir)
			must(t, errors.Join(err, os.Remove(dir), os.CopyFS(dir, os.DirFS(source))))
		},
		"death": func(*workspace) {
			p := h.spares.all[0].process
			p.kill()
			<-p.runner.exited
		},
	} {
		w := template.clone()
		warm(h, w.folder, w.folder)
		change(w)
		first := w.open(h, Run{})
		second := w.open(h, Run{})
		if got := first.Providers()[0]; !got.Hosted || got.Warm != (name == "nothing") || second.Providers()[0].Warm {
			t.Errorf("after a change of %s: %+v, then %+v", name, got, second.Providers()[0])
		}
		first.Close()
		second.Close()
		for _, e := range w.events("start") {
			awaitDeath(t, e.pid)
		}
	}
}

// clone copies an initialised workspace.
func (w *workspace) clone() *workspace {
	c := &workspace{t: w.t, engine: w.engine, folder: w.folder, journal: w.t.TempDir()}
	c.folder.Dir = w.t.TempDir()
	c.setenv("PROBE_JOURNAL=" + c.journal)
	must(w.t, os.CopyFS(c.folder.Dir, os.DirFS(w.folder.Dir)))
	return c
}

func TestSparesStayWithinTheirBudget(t *testing.T) {
	t.Parallel()
	a := probeWorkspace(t, "a")
	b, c := a.clone(), a.clone()
	living := func() (count []int) {
		for _, w := range []*workspace{a, b, c} {
			n := 0
			for _, e := range w.events("start") {
				if alive(t, e.pid) {
					n++
				}
			}
			count = append(count, n)
		}
		return count
	}
	warm(newHost(t, Options{}), a.folder)
	equal(t, 0, len(a.events("start")))
	warm(newHost(t, Options{WarmMemory: 1}), a.folder, b.folder)
	equal(t, []int{0, 0, 0}, living())
	equal(t, 0, len(b.events("start"))) // its size is known by then

	h := newHost(t, Options{WarmMemory: 1 << 30})
	warm(h, a.folder, b.folder)
	h.spares.budget = (h.spares.all[0].size + h.spares.all[1].size) * 5 / 4
	warm(h, a.folder, c.folder)
	equal(t, []int{1, 0, 1}, living())
	h.Forget(a.folder.Dir)
	warm(h)
	equal(t, []int{0, 0, 1}, living())
	h.Close()
	equal(t, []int{0, 0, 0}, living())
}

var leakRuns = flag.Int("leak.runs", 25, "how many runs must leave nothing behind")

// It is not parallel, since it counts what the whole program has.
func TestRunsLeaveNothingBehind(t *testing.T) {
	w, options := probeWorkspace(t, "a"), Options{CacheDir: t.TempDir(), WarmMemory: 1 << 30}
	h := newHost(t, options)
	holder, err := os.Create(w.folder.resolve("holder"))
	must(t, err)
	defer holder.Close()
	runs := func(n int) {
		for range n {
			s, err := h.Open(t.Context(), Run{Folder: w.folder, Holder: holder})
			must(t, err)
			conn, err := connect(socketOf(t, s))
			must(t, err)
			must(t, conn.Invoke(t.Context(), schemaPath(6), []byte{}, new([]byte)))
			must(t, conn.Close())
			s.Close()
			warm(h, w.folder)
		}
	}
	usage := func() [4]int {
		descriptors, _ := filepath.Glob("/dev/fd/*")
		sockets, _ := os.ReadDir(h.sockets.dir.Path)
		cached, _ := os.ReadDir(h.cache.dir)
		return [4]int{len(descriptors), len(sockets), len(cached), runtime.NumGoroutine()}
	}
	runs(2)
	before := usage()
	before[3] += 4 // a spare may still be starting some of its goroutines; a leak has one for each run
	runs(*leakRuns)
	testenv.Within(t, 20*time.Second, func() error {
		after := usage()
		for i := range after {
			if after[i] > before[i] {
				return fmt.Errorf("descriptors, sockets, cached files and goroutines went from %v to %v", before, after)
			}
		}
		return nil
	})
	equal(t, len(w.events("start"))-1, len(w.events("shutdown")))
}
