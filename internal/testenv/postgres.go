package testenv

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	_ "github.com/lib/pq" // the driver
)

// Postgres is a PostgreSQL server that trusts its user "tf".
type Postgres struct {
	Port int
	t    testing.TB
}

// StartPostgres starts a server that has the given databases.
func StartPostgres(t testing.TB, databases ...string) *Postgres {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "lockstep-postgres-") //nolint:usetesting // another user may have to reach it
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	p, data := &Postgres{Port: Port(t), t: t}, filepath.Join(dir, "data")
	if output, err := unprivileged(t, dir, "initdb", "-D", data, "-U", "tf", "-A", "trust", "--no-sync", "--no-locale").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	server := Start(t, unprivileged(t, dir, "postgres", "-D", data, "-F", "-k", "", "-h", "127.0.0.1", "-p", fmt.Sprint(p.Port),
		"-c", "shared_buffers=8MB", "-c", "dynamic_shared_memory_type=mmap"))
	t.Cleanup(func() { // a kill would leave its shared memory behind
		server.Signal(syscall.SIGQUIT)
		server.Wait()
	})
	db := p.Open("postgres")
	Eventually(t, func() error { return db.PingContext(t.Context()) })
	for _, name := range databases {
		_, err := db.ExecContext(t.Context(), "CREATE DATABASE "+name)
		Must(t, err)
	}
	return p
}

// URL is a database's connection string.
func (p *Postgres) URL(database string) string {
	return fmt.Sprintf("postgres://tf@%s/%s?sslmode=disable", Address(p.Port), database)
}

// Open returns a client that has at most one session.
func (p *Postgres) Open(database string) *sql.DB {
	db, err := sql.Open("postgres", p.URL(database))
	Must(p.t, err)
	db.SetMaxOpenConns(1)
	p.t.Cleanup(func() { _ = db.Close() })
	return db
}

// unprivileged returns a command in dir, for a program that refuses to run as root.
func unprivileged(t testing.TB, dir, name string, args ...string) *exec.Cmd {
	const nobody = 65534
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...) //nolint:noctx // it ends by itself, or Start ends it
		cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "TZ=GMT"}
		if os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		return cmd
	}
	program, err := filepath.EvalSymlinks(Program(t, name))
	Must(t, err)
	if os.Geteuid() != 0 {
		return command(program, args...)
	}
	if tools, within, installed := strings.Cut(program, "/.tools/"+name+"/"); installed && command(program, "--version").Run() != nil {
		// The checkout is in a folder that only root may enter.
		Must(t, exec.CommandContext(t.Context(), "cp", "-R", filepath.Join(tools, ".tools", name), dir).Run())
		program = filepath.Join(dir, name, within)
	}
	Must(t, exec.CommandContext(t.Context(), "chown", "-Rh", fmt.Sprint(nobody), dir).Run())
	return command(program, args...)
}
