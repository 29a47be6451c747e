package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/lockstep-sync/lockstep/internal/kv"
)

// KeyCheckInterval is how long a member assumes that the backend still has a key.
const KeyCheckInterval = time.Minute

// KeyBackend keeps keys where only those can read them who can read a task's state.
type KeyBackend interface {
	// KeyScope is the same for tasks that may share a key.
	KeyScope(task string) string
	LoadKey(ctx context.Context, task, id string) ([]byte, error)
	// SaveKey may be repeated.
	SaveKey(ctx context.Context, task, id string, key []byte) error
}

// keyring has the keys that a member has met. A key has a random ID and never changes, so
// members need not agree on one. Each keeps a copy, for when the backend is down or has lost it.
type keyring struct {
	backend KeyBackend
	copies  kv.Store
	loading singleflight.Group

	mu      sync.Mutex
	keys    map[string][]byte    // by ID
	missing map[string]error     // by ID: why the backend did not give it
	saved   map[string]time.Time // by ID: when the backend last had it
	sealing map[string]string    // by scope: the ID of the key to seal with
}

func newKeyring(backend KeyBackend, copies kv.Store) *keyring {
	return &keyring{
		backend: backend, copies: copies,
		keys: map[string][]byte{}, missing: map[string]error{}, saved: map[string]time.Time{}, sealing: map[string]string{},
	}
}

// find returns a key. It asks the backend only once, since that may be slow, and leaves it to check to ask again.
func (r *keyring) find(ctx context.Context, task, id string) ([]byte, error) {
	r.mu.Lock()
	key, err := r.keys[id], r.missing[id]
	r.mu.Unlock()
	if key != nil || err != nil {
		return key, err
	}
	return r.fetch(ctx, task, id)
}

func (r *keyring) fetch(ctx context.Context, task, id string) ([]byte, error) {
	fetched := r.loading.DoChan(id, func() (any, error) {
		ctx := context.WithoutCancel(ctx) // others may be waiting for it too
		key, err := kv.Load[[]byte](ctx, r.copies, keyCopies.key(id))
		if key == nil {
			key, err = r.backend.LoadKey(ctx, task, id)
		}
		if err == nil {
			r.add(ctx, task, id, key)
			return key, nil
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.missing[id] = fmt.Errorf("the key %s, which seals task %q, can't be had from the backend: %w", id, task, err)
		return key, r.missing[id]
	})
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-fetched:
		return result.Val.([]byte), result.Err
	}
}

func (r *keyring) add(ctx context.Context, task, id string, key []byte) {
	if copied, _ := r.copies.Get(ctx, keyCopies.key(id)); copied == nil {
		_ = r.copies.Commit(ctx, kv.Put(keyCopies.key(id), key)) // a full disk must not stop the task
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keys[id], r.sealing[r.backend.KeyScope(task)] = key, id
	delete(r.missing, id)
}

// forSealing returns a key for a task, which the backend has.
func (r *keyring) forSealing(ctx context.Context, task string) (id string, key []byte, err error) {
	scope := r.backend.KeyScope(task)
	r.mu.Lock()
	id = r.sealing[scope]
	key = r.keys[id]
	delete(r.sealing, scope) // if it can't be saved, perhaps a new one can
	r.mu.Unlock()
	if key == nil {
		id, key = newKeyID(), make([]byte, 32)
		_, _ = rand.Read(key) // it never fails
	}
	if err := r.save(ctx, task, id, key); err != nil {
		return "", nil, err
	}
	r.add(ctx, task, id, key)
	return id, key, nil
}

// newKeyID is short and plain enough for the name of a workspace in any backend.
func newKeyID() string {
	id := make([]byte, 8)
	_, _ = rand.Read(id)
	return fmt.Sprintf("%x", id)
}

func (r *keyring) save(ctx context.Context, task, id string, key []byte) error {
	if err := r.backend.SaveKey(ctx, task, id, key); err != nil {
		return fmt.Errorf("the key that seals task %q can't be saved in the backend: %w", task, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.saved[id] = time.Now()
	return nil
}

// check makes sure that both this member and the backend have a key.
func (r *keyring) check(ctx context.Context, task, id string) (err error) {
	r.mu.Lock()
	key, saved := r.keys[id], r.saved[id]
	r.mu.Unlock()
	if key == nil {
		key, err = r.fetch(ctx, task, id)
	}
	if err != nil || time.Since(saved) < KeyCheckInterval {
		return err
	}
	return r.save(ctx, task, id, key)
}

// recheck makes the next check ask whether the backend still has a key.
func (r *keyring) recheck(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.saved, id)
}
