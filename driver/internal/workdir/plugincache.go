package workdir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/internal/process"
)

// cacheWait is how long one task's slow download may hold up another's init.
const cacheWait = 30 * time.Second

// pluginCache is the folder of providers that all tasks share. Terraform does
// not guard it, so one init uses it at a time, in this process or any other.
type pluginCache struct {
	dir    string // empty if it can't be used
	unlock func()
}

// lockPluginCache goes without the cache if it has to wait for too long.
func (d Dir) lockPluginCache(ctx context.Context) pluginCache {
	dir := os.Getenv("TF_PLUGIN_CACHE_DIR")
	if dir == "" {
		dir = filepath.Join(d.shared, "plugins")
		if files.Exists(d.shared) {
			_ = os.MkdirAll(dir, 0o700) // then the open fails too
		}
	}
	ctx, cancel := context.WithTimeout(ctx, cacheWait)
	defer cancel()
	lock := process.FolderLock(dir)
	if locked, _ := lock.TryLockContext(ctx, 5*time.Millisecond); !locked {
		dir = ""
	}
	return pluginCache{dir: dir, unlock: func() { _ = lock.Unlock() }}
}

// env points an init at the cache.
func (c pluginCache) env() []string {
	if c.dir == "" {
		return []string{"TF_PLUGIN_CACHE_DIR="}
	}
	// Without the second, a folder with no lock file yet would download the
	// provider again, over the copy that other tasks are running.
	return []string{"TF_PLUGIN_CACHE_DIR=" + c.dir, "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE=true"}
}

// sweep removes what a full disk or a kill has left half installed, and what has
// been altered. Init would take it for the provider, and record its checksum.
func (c pluginCache) sweep() {
	if c.dir == "" {
		return
	}
	names, _ := fs.Glob(os.DirFS(c.dir), "*/*/*/*/*") // host, namespace, type, version, platform
	for _, name := range names {
		dir := filepath.Join(c.dir, strings.TrimSuffix(name, providerhost.SealSuffix))
		if !files.Exists(dir) || providerhost.IsIncomplete(dir) || providerhost.IsAltered(dir) {
			_, _ = os.RemoveAll(dir), os.Remove(dir+providerhost.SealSuffix) // or else the host finds it damaged, and says so
		}
	}
}

// seal seals the packages that a lock file selects. A link into a mirror gets no seal.
func (c pluginCache) seal(lockFile string) {
	if c.dir == "" {
		return
	}
	locks, _ := lockfile.Read(lockFile)
	for address, selection := range locks {
		dir := filepath.Join(c.dir, address, selection.Version, runtime.GOOS+"_"+runtime.GOARCH)
		if info, err := os.Lstat(dir); err == nil && info.IsDir() {
			providerhost.Seal(dir)
		}
	}
}

// Reinstall has the next init install damaged providers afresh. A link into a
// mirror is removed, and never what it leads to.
func (d Dir) Reinstall(ctx context.Context, damaged []*providerhost.DamagedError) error {
	cache := d.lockPluginCache(ctx)
	defer cache.unlock()
	err := d.ForgetInit()
	for _, p := range damaged {
		if cache.dir != "" {
			cached := filepath.Join(cache.dir, p.Address, p.Version, filepath.Base(p.Dir))
			if sameFolder(cached, p.Dir) { // or else another task has put a good one there
				err = errors.Join(err, os.RemoveAll(cached))
			}
		}
		err = errors.Join(err, os.RemoveAll(p.Dir))
		if p.Checksum != "" {
			err = errors.Join(err, d.editLocks(func(locks lockfile.File) {
				selection := locks[p.Address]
				selection.Hashes = slices.DeleteFunc(selection.Hashes, func(hash string) bool { return hash == p.Checksum })
				locks[p.Address] = selection
			}))
		}
	}
	return err
}

func sameFolder(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
