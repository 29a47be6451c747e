// Package backendkeys keeps encryption keys in the backend, where they are as hard to read as the
// states. They seal a cluster's tasks, the providers' answers and the tasks' shared memories.
package backendkeys

import (
	"bytes"
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	// keysFolder follows the Consul key of a task's state. It is a stored format.
	keysFolder = "/.keys/"
	// timeLimit bounds the Terraform commands that load or save one key.
	timeLimit = time.Minute
)

// Store has the keys in one backend. It is safe for concurrent use.
type Store struct {
	locator *locator.Locator

	makingPair  sync.Mutex
	loadingPair sync.Mutex        // guards privateKeys
	privateKeys map[string][]byte // by the ID of the pair
}

// New returns the Store of a locator's backend.
func New(l *locator.Locator) *Store {
	return &Store{locator: l, privateKeys: map[string][]byte{}}
}

// Backend saves, loads and lists keys.
type Backend interface {
	store.KeyBackend
	ids(ctx context.Context, task string) ([]string, error)
}

// Backend returns the way to keep keys that suits the backend.
func (s *Store) Backend() Backend {
	l := s.locator
	task := config.Task{Name: "keys", WorkingDir: filepath.Join(l.Config.WorkingDir, ".keys")}
	dir := l.ConfiguredDir(task)
	tf := l.QuietTerraform(context.Background(), task, dir, nil)
	if l.Config.Driver.Backend.Consul != nil && !dir.Cipher(tf).InUse() {
		return consulKeys{l}
	}
	return &workspaceKeys{locator: l, task: task}
}

func keyInState(stored []byte) ([]byte, error) {
	parsed, err := statefile.Parse(stored)
	if err != nil {
		return nil, err
	}
	return parsed.Key()
}

// consulKeys gives each task keys of its own, under its state's key, since an ACL may tell tasks apart.
type consulKeys struct{ locator *locator.Locator }

func (consulKeys) KeyScope(task string) string { return task }

// folder returns the place of a task's keys.
func (k consulKeys) folder(ctx context.Context, task string) (kv.Store, error) {
	dir, err := k.locator.Dir(ctx, config.Task{Name: task})
	if err != nil {
		return nil, err
	}
	return kv.InConsul(k.locator.States, backend.ConsulKey(dir.Backend().Consul, task)+keysFolder), nil
}

func (k consulKeys) LoadKey(ctx context.Context, task, id string) ([]byte, error) {
	folder, err := k.folder(ctx, task)
	if err != nil {
		return nil, err
	}
	stored, err := folder.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return keyInState(stored)
}

func (k consulKeys) SaveKey(ctx context.Context, task, id string, key []byte) error {
	if present, _ := k.LoadKey(ctx, task, id); bytes.Equal(present, key) {
		return nil
	}
	folder, err := k.folder(ctx, task)
	if err != nil {
		return err
	}
	return folder.Commit(ctx, kv.Pair{Key: id, Value: statefile.WithKey(key)})
}

// workspaceKeys has Terraform keep each key as a state, in any backend and under any encryption.
// That takes seconds, so all tasks share their keys, and each is saved once in a daemon's life.
type workspaceKeys struct {
	locator *locator.Locator
	task    config.Task // stands in for one, and never runs
	saved   sync.Map    // IDs
}

func (*workspaceKeys) KeyScope(string) string { return "" }

func (k *workspaceKeys) LoadKey(ctx context.Context, _, id string) (key []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	err = k.locator.WithWorkspaces(ctx, k.task, func(tf *engine.Terraform, workspaces []string) error {
		stored, err := k.pull(ctx, tf, workspaces, locator.KeyWorkspacePrefix+id)
		if err == nil {
			key, err = keyInState(stored)
		}
		return err
	})
	return key, err
}

// pull returns the state of a workspace, which the listing may lack.
func (k *workspaceKeys) pull(ctx context.Context, tf *engine.Terraform, listed []string, workspace string) ([]byte, error) {
	if !slices.Contains(listed, workspace) {
		return backend.PullUnlisted(ctx, tf, k.locator.Config.Driver.Backend, listed, workspace)
	}
	if err := tf.SelectWorkspace(ctx, workspace); err != nil {
		return nil, err
	}
	return tf.PullState(ctx)
}

// SaveKey writes even a key that is there, which brings it under a new method of state encryption.
func (k *workspaceKeys) SaveKey(ctx context.Context, _, id string, key []byte) error {
	if _, done := k.saved.Load(id); done {
		return nil
	}
	freed, err := k.push(ctx, locator.KeyWorkspacePrefix+id, key)
	if freed {
		_, err = k.push(ctx, locator.KeyWorkspacePrefix+id, key)
	}
	if err == nil {
		k.saved.Store(id, true)
	}
	return err
}

// push frees a lock that a killed push has left, and is then to be repeated. Every push to a workspace has the same key, so none can be harmed.
func (k *workspaceKeys) push(ctx context.Context, workspace string, key []byte) (freed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	settings := k.locator.Config.Driver.Backend
	err = k.locator.WithWorkspaces(ctx, k.task, func(tf *engine.Terraform, workspaces []string) error {
		enter := tf.NewWorkspace
		if slices.Contains(workspaces, workspace) {
			enter = tf.SelectWorkspace
		}
		err := enter(ctx, workspace)
		if err == nil {
			err = tf.PushState(ctx, statefile.WithKey(key))
		}
		held, locked := recovery.LockIn(err)
		if locked && settings.Kind().Lock == config.LockStays && (held.Who == engine.Who() || time.Since(held.Created) > timeLimit) {
			freed = backend.AtLock(ctx, tf, settings, workspace, func(tf *engine.Terraform) error { return tf.ForceUnlock(ctx, held.ID) }) == nil
		}
		return err
	})
	return freed, err
}
