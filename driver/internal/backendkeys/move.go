package backendkeys

import (
	"context"
	"strings"
	"sync"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
)

// Mover copies the keys that are kept where the states are. The old backend keeps them too.
type Mover struct {
	from, to       *Store
	source, target Backend

	lock   sync.Mutex
	shared map[string][]byte // by ID, those that the old backend has for all tasks; nil until they are read
}

// NewMover returns a Mover from one backend to another.
func NewMover(from, to *Store) *Mover {
	return &Mover{from: from, to: to, source: from.Backend(), target: to.Backend()}
}

// Move gives the new backend the keys that a task may need.
func (m *Mover) Move(ctx context.Context, task string, isSealed bool) error {
	_, isPerTask := m.target.(consulKeys)
	if isPerTask && !isSealed { // there, nothing else is sealed
		return nil
	}
	m.lock.Lock()
	defer m.lock.Unlock()
	keys, err := m.keysOf(ctx, task)
	if err != nil {
		return err
	}
	for id, key := range keys {
		if isPerTask && strings.HasPrefix(id, pairPrefix) {
			continue
		}
		if err := m.target.SaveKey(ctx, task, id, key); err != nil {
			return err
		}
	}
	if isPerTask {
		return nil
	}
	return m.movePublicKey(ctx, keys)
}

func (m *Mover) keysOf(ctx context.Context, task string) (keys map[string][]byte, err error) {
	if m.shared != nil {
		return m.shared, nil
	}
	ids, err := m.source.ids(ctx, task)
	keys = map[string][]byte{}
	for _, id := range ids {
		if err == nil {
			keys[id], err = m.source.LoadKey(ctx, task, id)
		}
	}
	if err == nil && m.source.KeyScope(task) == "" {
		m.shared = keys
	}
	return keys, err
}

// movePublicKey has the new backend go on with the old one's pair, unless it has made its own.
func (m *Mover) movePublicKey(ctx context.Context, moved map[string][]byte) error {
	source, sourceName := m.from.publicKeyPlace()
	public, err := kv.Load[[]byte](ctx, source, sourceName)
	if err != nil || moved[pairID(public)] == nil {
		return consul.UnlessDenied(err)
	}
	target, name := m.to.publicKeyPlace()
	if present, err := target.Get(ctx, name); err != nil || present != nil {
		return consul.UnlessDenied(err)
	}
	return consul.UnlessDenied(target.Commit(ctx, kv.Put(name, public)))
}

func (k consulKeys) ids(ctx context.Context, task string) ([]string, error) {
	folder, err := k.folder(ctx, task)
	if err != nil {
		return nil, err
	}
	return folder.Keys(ctx, "")
}

func (k *workspaceKeys) ids(ctx context.Context, _ string) (ids []string, err error) {
	err = k.locator.WithWorkspaces(ctx, k.task, func(_ *engine.Terraform, workspaces []string) error {
		for _, name := range workspaces {
			if id, isKey := strings.CutPrefix(name, locator.KeyWorkspacePrefix); isKey {
				ids = append(ids, id)
			}
		}
		return nil
	})
	return ids, err
}
