package driver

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
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state/store"
)

// The keys that seal a cluster's tasks are as hard to read as the states. Their places are a stored format.
const (
	// keysFolder follows the Consul key of a task's state.
	keysFolder = "/.keys/"
	// keyWorkspacePrefix begins the name of a workspace whose state holds only a key.
	keyWorkspacePrefix = "lockstep-key-"

	keyLimit = 30 * time.Second
)

// Keys returns the place for the keys that seal a cluster's tasks.
func (d *Driver) Keys() store.KeyBackend {
	task := config.Task{Name: "keys", WorkingDir: filepath.Join(d.cfg.WorkingDir, ".keys")}
	dir := workdir.Of(d.cfg, task, d.engine.Binary)
	tf := d.quietTerraform(context.Background(), task, dir, nil)
	if d.cfg.Driver.Backend.Consul != nil && !dir.Cipher(tf).InUse() {
		return consulKeys{d}
	}
	return &workspaceKeys{driver: d, task: task}
}

func keyInState(stored []byte) ([]byte, error) {
	parsed, err := statefile.Parse(stored)
	if err != nil {
		return nil, err
	}
	return parsed.Key()
}

// consulKeys gives each task keys of its own, under its state's key, since an ACL may tell tasks apart.
type consulKeys struct{ driver *Driver }

func (consulKeys) KeyScope(task string) string { return task }

// folder returns the place of a task's keys.
func (k consulKeys) folder(ctx context.Context, task string) (kv.Store, error) {
	dir, err := k.driver.dirOf(ctx, config.Task{Name: task})
	if err != nil {
		return nil, err
	}
	return kv.InConsul(k.driver.states, backend.ConsulKey(dir.Backend().Consul, task)+keysFolder), nil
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
	driver *Driver
	task   config.Task // stands in for one, and never runs
	saved  sync.Map    // IDs
}

func (*workspaceKeys) KeyScope(string) string { return "" }

func (k *workspaceKeys) LoadKey(ctx context.Context, _, id string) (key []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, keyLimit)
	defer cancel()
	err = k.driver.withWorkspaces(ctx, k.task, func(tf *engine.Terraform, workspaces []string) error {
		if !slices.Contains(workspaces, keyWorkspacePrefix+id) {
			stored, err := backend.PullUnlisted(ctx, tf, k.driver.cfg.Driver.Backend, workspaces, keyWorkspacePrefix+id)
			if err == nil {
				key, err = keyInState(stored)
			}
			return err
		}
		if err := tf.SelectWorkspace(ctx, keyWorkspacePrefix+id); err != nil {
			return err
		}
		stored, err := tf.PullState(ctx)
		if err == nil {
			key, err = keyInState(stored)
		}
		return err
	})
	return key, err
}

// SaveKey writes even a key that is there, which brings it under a new method of state encryption.
func (k *workspaceKeys) SaveKey(ctx context.Context, _, id string, key []byte) error {
	if _, done := k.saved.Load(id); done {
		return nil
	}
	freed, err := k.push(ctx, keyWorkspacePrefix+id, key)
	if freed {
		_, err = k.push(ctx, keyWorkspacePrefix+id, key)
	}
	if err == nil {
		k.saved.Store(id, true)
	}
	return err
}

// push frees a lock that a killed push has left, and is then to be repeated. Every push to a workspace has the same key, so none can be harmed.
func (k *workspaceKeys) push(ctx context.Context, workspace string, key []byte) (freed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, keyLimit)
	defer cancel()
	settings := k.driver.cfg.Driver.Backend
	err = k.driver.withWorkspaces(ctx, k.task, func(tf *engine.Terraform, workspaces []string) error {
		enter := tf.NewWorkspace
		if slices.Contains(workspaces, workspace) {
			enter = tf.SelectWorkspace
		}
		err := enter(ctx, workspace)
		if err == nil {
			err = tf.PushState(ctx, statefile.WithKey(key))
		}
		held, locked := recovery.LockIn(err)
		if locked && settings.Kind().Lock == config.LockStays && (held.Who == who() || time.Since(held.Created) > keyLimit) {
			freed = backend.AtLock(ctx, tf, settings, workspace, func(tf *engine.Terraform) error { return tf.ForceUnlock(ctx, held.ID) }) == nil
		}
		return err
	})
	return freed, err
}
