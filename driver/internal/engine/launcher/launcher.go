package launcher

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// outputPatience is how long output is still passed on once Terraform has
// ended. A process that it left behind may keep the pipes open for ever.
const outputPatience = time.Second

// init runs on the main thread, which lasts as long as the process: DieWithParent needs that.
func init() {
	switch os.Getenv(formatVariable) {
	case "":
	case format:
		syscall.Exit(launch(readSpec(), os.Args[1:])) // os.Exit would wait a second for the race detector
	default:
		send(NotStarted, "Lockstep's binary was replaced by another release; restart Lockstep")
		syscall.Exit(1)
	}
}

// launch runs Terraform to its end, and returns the launcher's exit code.
func launch(spec Spec, args []string) int {
	if spec.Version != "" {
		_, _ = os.Stdout.WriteString(`{"terraform_version":"` + spec.Version + `"}` + "\n") // terraform-exec reports a missing answer
		return 0
	}
	args = slices.DeleteFunc(args, func(arg string) bool { return slices.Contains(spec.Omit, arg) })
	if spec.Extra != "" {
		args = append(args, spec.Extra)
	}
	ended, err := run(spec, args)
	switch {
	case err != nil:
		send(NotStarted, err.Error())
	case ended.Success():
		send(Succeeded, "")
		return 0
	case ended.ExitCode() == 1: // Terraform has no other code for an error that it has handled
		send(Failed, ended.String())
	default:
		send(Killed, ended.String())
	}
	return 1
}

func run(spec Spec, args []string) (*os.ProcessState, error) {
	// These signals are sent to the group, and are meant for Terraform. They are
	// caught and dropped, since Terraform would inherit it if they were ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	if err := syscall.Setpgid(0, spec.Group); err != nil {
		return nil, os.NewSyscallError("joining the watchdog's process group", err)
	}
	stdout, stdoutEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	stderr, stderrEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	inherited := []*os.File{os.Stdin, stdoutEnd, stderrEnd}
	if spec.Stdout != "" {
		if inherited[1], err = os.OpenFile(spec.Stdout, os.O_WRONLY, 0); err != nil {
			return nil, err
		}
	}
	switch holder, err := os.Open(spec.Holder); {
	case err == nil:
		_ = syscall.Flock(int(holder.Fd()), syscall.LOCK_SH) // where flock fails, the file was left empty, and proves nothing
		inherited = append(inherited, holder)
		go enforceDeadline(holder)
	case !errors.Is(err, os.ErrNotExist):
		return nil, err
	}

	terraform, err := os.StartProcess(spec.Binary, append([]string{spec.Binary}, args...),
		&os.ProcAttr{Dir: spec.Dir, Env: spec.Env, Files: inherited, Sys: DieWithParent()})
	if err != nil {
		return nil, err
	}
	_, _ = stdoutEnd.Close(), stderrEnd.Close()
	send(Started, strings.Join(args, "\x00"))

	var relays sync.WaitGroup
	relays.Go(func() { relay(os.Stdout, stdout) })
	relays.Go(func() { relay(os.Stderr, stderr) })
	ended, err := terraform.Wait()
	deadline := time.Now().Add(outputPatience)
	_, _ = stdout.SetReadDeadline(deadline), stderr.SetReadDeadline(deadline)
	relays.Wait()
	return ended, err
}

// relay copies a pipe until its end or its deadline.
func relay(to io.Writer, pipe *os.File) {
	if _, err := io.Copy(to, pipe); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	// If the reader was slow, Terraform's last words are still in the pipe. One
	// large read takes all that a pipe can hold.
	_ = pipe.SetReadDeadline(time.Now().Add(outputPatience / 10))
	rest := make([]byte, 1<<20)
	n, _ := pipe.Read(rest)
	_, _ = to.Write(rest[:n])
}
