package workdir

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// cacheWait is how long one task's slow download may hold up another's init.
const cacheWait = 30 * time.Second

// lockPluginCache returns the variables that point an init at the providers that
// all tasks share. Terraform does not guard that cache, so one init uses it at a
// time, in this process or any other; one that has waited too long goes without.
func (d Dir) lockPluginCache(ctx context.Context) (env []string, unlock func()) {
	dir := os.Getenv("TF_PLUGIN_CACHE_DIR")
	if dir == "" {
		dir = filepath.Join(d.shared, "plugins")
		if files.Exists(d.shared) {
			_ = os.MkdirAll(dir, 0o700) // then the open fails too
		}
	}
	cache, err := os.Open(dir)
	if err != nil {
		return nil, func() {}
	}
	unlock = func() { _ = cache.Close() }

	ctx, cancel := context.WithTimeout(ctx, cacheWait)
	defer cancel()
	for syscall.Flock(int(cache.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		if !wait.Sleep(ctx, 5*time.Millisecond) {
			return []string{"TF_PLUGIN_CACHE_DIR="}, unlock
		}
	}
	// Without the second, a folder with no lock file yet would download the
	// provider again, over the copy that other tasks are running.
	return []string{"TF_PLUGIN_CACHE_DIR=" + dir, "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE=true"}, unlock
}
