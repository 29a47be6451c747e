// Package copies keeps a host's copies of the states fit to be written back. follow.go keeps them current
// between runs, and loss.go decides when to give them to a Consul that has lost its data.
//
// No copy ever passes from host to host. Each reads the backend for itself, and whichever has the
// newest writes it there, so a state goes only where the backend's own protection covers it.
package copies

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Options say what a host knows of the others, and whom it tells.
type Options struct {
	Shared *store.Store // has the states that were destroyed on purpose
	// Members names the other members that are there now. It is nil outside a cluster.
	Members func() []string
	// IsJob is true of -once. Runners may have one name, and each a cached folder of its own.
	IsJob bool
	// Restored is told of the tasks whose states were written back, once for each loss and in one of the hosts.
	Restored func(tasks []string)
}

// Keeper is what one process knows about its copies. It is safe for concurrent use.
type Keeper struct {
	Options // set before the first run

	locator *locator.Locator
	log     hclog.Logger
	denied  sync.Once     // the warning that no witness can be kept
	tasks   sync.Map      // *copyStatus, by name
	closed  chan struct{} // woken when a workspace is closed
	peers   knownMembers

	mu                          sync.Mutex
	restored                    map[string]bool // the tasks whose states were written back, and are not reported yet
	firstRestored, lastRestored time.Time       // when the first and the last of those were
}

// copyStatus is about one task's copy.
type copyStatus struct {
	// inUse is shared by the open workspaces. Their runs rely on the copy that they began with.
	inUse     sync.RWMutex
	watched   atomic.Bool               // this process has seen the backend have it
	sureSince atomic.Pointer[time.Time] // since when it is sure that Consul lost the state, and that no later one exists
}

// New returns the Keeper for a host that knows of no others.
func New(l *locator.Locator, log hclog.Logger) *Keeper {
	return &Keeper{
		Options: Options{Shared: store.New(kv.InConsul(l.Own, l.Config.Consul.OwnPath()+"/"), 0), Restored: func([]string) {}},
		locator: l, log: log, closed: make(chan struct{}, 1), peers: knownMembers{file: filepath.Join(workdir.SharedDir(l.Config), "members.json")},
	}
}

func (c *Keeper) statusOf(task string) *copyStatus {
	status, _ := c.tasks.LoadOrStore(task, &copyStatus{})
	return status.(*copyStatus)
}

// Use keeps a task's copy as it is, for a run that has taken the lock.
func (c *Keeper) Use(task string) (release func()) {
	inUse := &c.statusOf(task).inUse
	inUse.RLock()
	return func() {
		inUse.RUnlock()
		wait.Wake(c.closed)
	}
}

// witnesses is the folder of the witnesses, in the Consul that has the states. Its name and their keys are a stored format.
func (c *Keeper) witnesses() string {
	if c.locator.States != c.locator.Own { // its token may cover no more than the backend's path
		return c.locator.Config.Driver.Backend.Consul.Path + ".witnesses/"
	}
	return c.locator.Config.Consul.OwnPath() + "/witnesses/"
}

func (c *Keeper) witnessKey(task string, dir workdir.Dir) store.WitnessKey {
	sum := sha256.Sum256([]byte(backend.ConsulKey(dir.Backend().Consul, task)))
	return store.WitnessKey{Scope: c.locator.States, Key: fmt.Sprintf("%s%s.%.6x", c.witnesses(), task, sum)}
}

// writerOf names this host and a task's folder in a witness.
func writerOf(dir workdir.Dir) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(engine.Who()+dir.Path())))
}

// VersionOfCopy returns the version of a task's copy, or nil if there is none. It first deletes the copies of a state that was destroyed on purpose.
func (c *Keeper) VersionOfCopy(ctx context.Context, task string, dir workdir.Dir, inBackend statefile.State) (*state.StateVersion, error) {
	if inBackend.Exists() && files.Holds(dir.CopyFile(), inBackend.ForDisk()) { // which saves parsing it
		return recovery.VersionOf(inBackend), nil
	}
	saved := workdir.ReadState(dir.CopyFile())
	if !saved.Exists() {
		return nil, nil
	}
	version := recovery.VersionOf(saved)
	if saved.Lineage == inBackend.Lineage && saved.Serial <= inBackend.Serial {
		return version, nil
	}
	destroyed, err := c.Shared.WasDestroyed(ctx, task, *version)
	if destroyed {
		return nil, dir.DropStates(saved.Lineage)
	}
	return version, consul.UnlessDenied(err)
}

// NoteDestruction comes before a state is deleted on purpose, so that no other host takes that for a loss. last may be nil.
func (c *Keeper) NoteDestruction(ctx context.Context, task string, dir workdir.Dir, last *state.StateVersion) error {
	if last == nil || last.Lineage == "" || c.hasTheOnlyCopy(ctx, task, dir) {
		return nil
	}
	return consul.UnlessDenied(c.Shared.SaveDestruction(ctx, task, *last))
}

// hasTheOnlyCopy is false if that is not known.
func (c *Keeper) hasTheOnlyCopy(ctx context.Context, task string, dir workdir.Dir) bool {
	if dir.Backend().Consul == nil || c.Members != nil || c.IsJob {
		return false
	}
	witness, _, _ := c.witnessKey(task, dir).Load(ctx)
	return witness != nil && !witness.Shared && witness.Writer == writerOf(dir)
}

// DeleteWitness follows the deletion of a state.
func (c *Keeper) DeleteWitness(ctx context.Context, task string, dir workdir.Dir) error {
	if dir.Backend().Consul == nil {
		return nil
	}
	return consul.UnlessDenied(c.witnessKey(task, dir).Delete(ctx))
}
