// Package store says where each record of package state lives: see the table in kinds.go. A single
// daemon keeps most in a bbolt file, and a cluster keeps all in Consul.
package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state"
)

// The errors that callers tell apart.
var (
	ErrNotFound = errors.New("not found") // there is no such run
	ErrInUse    = errors.New("another Lockstep is using this working folder")
	ErrDamaged  = kv.ErrDamaged
)

// Store holds the records. It is safe for concurrent use.
type Store struct {
	db      kv.Store
	history int // the number of runs kept for each task

	// These are nil outside a cluster.
	local  kv.Store // the working folder's store
	sealer *sealer
	backup *Store // see BackUp
}

// New returns the records in a database.
func New(db kv.Store, history int) *Store { return &Store{db: db, history: history} }

func storeFile(workingDir string) string { return filepath.Join(workingDir, ".lockstep", "store.db") }

// Open opens the store in a working folder, and keeps other daemons out of that folder until Close.
func Open(workingDir string, history int) (*Store, error) {
	file, err := kv.OpenBolt(storeFile(workingDir))
	if errors.Is(err, kv.ErrLocked) {
		return nil, fmt.Errorf("%w: %s; stop it, or set another working_dir", ErrInUse, workingDir)
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", storeFile(workingDir), err)
	}
	return New(file, history), nil
}

// Close releases the file of a store from Open.
func (s *Store) Close() error { return s.db.(*kv.Bolt).Close() }

// Peek returns a copy, in memory, of a working folder's store, which a daemon may be using.
func Peek(ctx context.Context, workingDir string) (*Store, error) {
	copied, err := kv.CopyBolt(ctx, storeFile(workingDir))
	if err != nil {
		return nil, fmt.Errorf("copying %s: %w", storeFile(workingDir), err)
	}
	return New(copied, 0), nil
}

// Fenced returns a view of a cluster's store whose writes fail once lock is lost.
func (s *Store) Fenced(lock *lease.Lock) *Store {
	fenced := *s
	fenced.db = kv.Fenced(s.db, lock)
	return &fenced
}

// InstanceID returns an ID that stays the same for the life of the store.
func (s *Store) InstanceID(ctx context.Context) (string, error) {
	id, err := kv.Load[string](ctx, s.db, instanceID.key())
	if err != nil || id != "" {
		return id, err
	}
	id = "lockstep-" + uuid.NewString()
	return id, s.db.Commit(ctx, kv.Put(instanceID.key(), id))
}

// Forget drops the records that are kept with a task.
func (s *Store) Forget(ctx context.Context, task string) error {
	var writes []kv.Pair
	for _, k := range kinds {
		if k.lifetime == withTask {
			writes = append(writes, kv.Delete(k.key(task)))
		}
	}
	return s.db.Commit(ctx, writes...)
}

// Prune drops what is past Retention, or past the most records of its kind.
func (s *Store) Prune(ctx context.Context, now time.Time) error {
	var writes []kv.Pair
	for _, k := range kinds {
		if k.lifetime != forRetention {
			continue
		}
		keys, err := s.db.Keys(ctx, k.key())
		if err != nil {
			return err
		}
		for i, key := range keys {
			id, _ := uuid.Parse(k.nameIn(key)) // any other key counts as old
			if len(keys)-i > k.maxRecords || now.Sub(time.Unix(id.Time().UnixTime())) > Retention {
				writes = append(writes, kv.Delete(key))
			}
		}
	}
	return s.db.Commit(ctx, writes...)
}

// Rename moves a task's records to another name. It overwrites none, so it can be repeated after a crash.
func (s *Store) Rename(ctx context.Context, from, to string) error {
	found, err := copyMissing(ctx, folder{s.db, "tasks/" + from + "/"}, folder{s.db, "tasks/" + to + "/"},
		func(k kind) bool { return k.renamed },
		func(key string, value []byte) ([]byte, error) {
			if kindOf(key) == runs {
				if run, err := kv.Decode[state.Run](value); err == nil {
					run.Task = to
					value = encodeToFit(run, halveRun)
				}
			}
			return value, nil
		})
	if err != nil || !found {
		return err
	}
	if err := s.db.Commit(ctx, kv.Put(newMovesKey(), state.Moves{Task: to, RenamedFrom: from})); err != nil {
		return err
	}
	return s.Forget(ctx, from)
}

// loadOrNone treats a damaged record as absent.
func loadOrNone[T any](ctx context.Context, db kv.Store, key string) (T, error) {
	value, err := kv.Load[T](ctx, db, key)
	if errors.Is(err, ErrDamaged) {
		err = nil
	}
	return value, err
}

// loadAll returns the records of a kind, by the name in their keys. It leaves out those that can't be read.
func loadAll[T any](ctx context.Context, db kv.Store, k kind) (map[string]T, error) {
	pairs, err := db.List(ctx, k.key())
	all := make(map[string]T, len(pairs))
	for _, pair := range pairs {
		if value, err := kv.Decode[T](pair.Value); err == nil {
			all[k.nameIn(pair.Key)] = value
		}
	}
	return all, err
}
