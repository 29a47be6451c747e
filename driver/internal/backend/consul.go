package backend

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/gzipped"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// ConsulKey is where the Consul backend keeps a workspace's state.
func ConsulKey(settings *config.ConsulBackend, workspace string) string {
	if workspace == DefaultWorkspace {
		return settings.Path
	}
	return settings.Path + "-env:" + workspace
}

// ConsulWorkspaces lists those that have a state, also under the path of the first release.
func ConsulWorkspaces(ctx context.Context, scope lease.Scope, settings *config.ConsulBackend) (names []string, err error) {
	for _, path := range slices.Compact([]string{settings.Path, cmp.Or(settings.FormerPath, settings.Path)}) {
		keys, _, err := scope.Keys(ctx, path, lease.Now)
		if err != nil {
			return nil, consul.Explain(err, "listing the states", consul.WriteRule(path))
		}
		for _, key := range keys {
			if name, found := strings.CutPrefix(key, path+"-env:"); found && !strings.Contains(name, "/") {
				names = append(names, name)
			} else if key == path {
				names = append(names, DefaultWorkspace)
			}
		}
	}
	return names, nil
}

// consulKV is Terraform's consul backend.
type consulKV struct {
	scope  lease.Scope
	key    string
	cipher Cipher
	locked bool // Lockstep holds the backend's own lock
	txn    func(context.Context, ...*api.KVTxnOp) ([]*api.KVPair, error)
}

func newConsul(o Options) consulKV {
	c := consulKV{scope: o.Consul, key: ConsulKey(o.Settings.Consul, o.Workspace), cipher: o.Cipher, txn: o.Consul.Txn}
	if o.Lock != nil && o.Lock.Scope == o.Consul {
		c.txn, c.locked = o.Lock.Fenced, o.Settings.Consul.Lock
	}
	return c
}

func (consulKV) Direct() bool { return true }

// InitSettings turns off the backend's own lock, which Lockstep holds in its
// place. In a named workspace, -lock=false is not enough for that.
func (consulKV) InitSettings() []string { return []string{"lock=false"} }

func (c consulKV) HasWorkspace(ctx context.Context) (bool, error) {
	stored, err := c.get(ctx, c.key)
	return len(stored) > 0, err
}

// CreateWorkspace stores an empty state. Without one, an interrupted first apply
// can fail to save what it made.
func (c consulKV) CreateWorkspace(ctx context.Context) (err error) {
	empty := statefile.Empty("{}")
	if c.cipher != nil && c.cipher.InUse() {
		if empty, err = c.cipher.Seal(ctx, empty); err != nil {
			return err
		}
	}
	create := &api.KVTxnOp{Verb: api.KVCAS, Key: c.key, Value: gzipped.Pack(empty)}
	found, _, err := c.scope.Get(ctx, c.key, lease.Now)
	if err != nil {
		return c.explain(err, "reading the state")
	}
	if found != nil && len(found.Value) == 0 { // as `consul kv put` leaves a key when it is given an empty file
		create.Index = found.ModifyIndex
	}
	_, err = c.txn(ctx, create)
	return c.explain(err, "creating the state")
}

func (c consulKV) DeleteWorkspace(ctx context.Context) error {
	_, err := c.txn(ctx, &api.KVTxnOp{Verb: api.KVDelete, Key: c.key}, &api.KVTxnOp{Verb: api.KVDeleteTree, Key: c.chunksPrefix()})
	return c.explain(err, "deleting the state")
}

func (c consulKV) Read(ctx context.Context) (statefile.State, error) {
	stored, err := c.get(ctx, c.key)
	if err != nil {
		return statefile.State{}, err
	}
	chunks, chunked := chunksOf(stored)
	if !chunked {
		return parse(stored)
	}
	var whole []byte
	for _, key := range chunks {
		chunk, err := c.get(ctx, key)
		if err != nil {
			return statefile.State{}, err
		}
		if len(chunk) == 0 {
			return c.readPastMissing(ctx, stored, key)
		}
		whole = append(whole, chunk...)
	}
	return parse(whole)
}

// readPastMissing tells a chunk that is lost from one that a newer state has just replaced.
func (c consulKV) readPastMissing(ctx context.Context, pointer []byte, chunk string) (statefile.State, error) {
	now, err := c.get(ctx, c.key)
	switch {
	case err != nil:
		return statefile.State{}, err
	case !bytes.Equal(now, pointer):
		return c.Read(ctx)
	}
	return statefile.State{}, &DamagedError{Stored: pointer, Cause: fmt.Errorf("it is kept in several keys, and %s is missing", chunk)}
}

func (c consulKV) Discard(ctx context.Context) error { return c.DeleteWorkspace(ctx) }

// chunkPointer is stored in the place of a state that is beyond Consul's limit for one value.
type chunkPointer struct {
	Hash   string   `json:"current-hash"`
	Chunks []string `json:"chunks"`
}

// chunksOf returns the keys among which a state is split, if it is.
func chunksOf(stored []byte) (keys []string, chunked bool) {
	var pointer chunkPointer
	if !bytes.Contains(stored, []byte(`"current-hash"`)) || json.Unmarshal(stored, &pointer) != nil {
		return nil, false
	}
	return pointer.Chunks, pointer.Hash != ""
}

func (c consulKV) chunksPrefix() string { return c.key + "/tfstate." }

// Sweep deletes the chunks that the state does not point to. Without the state's
// lock, they could be those that somebody else is writing.
func (c consulKV) Sweep(ctx context.Context) error {
	if !c.locked {
		return nil
	}
	stored, err := c.get(ctx, c.key)
	if err != nil {
		return err
	}
	inUse, _ := chunksOf(stored)
	keys, _, err := c.scope.Keys(ctx, c.chunksPrefix(), lease.Now)
	for _, key := range keys {
		if err == nil && !slices.Contains(inUse, key) {
			_, err = c.txn(ctx, &api.KVTxnOp{Verb: api.KVDelete, Key: key})
		}
	}
	return c.explain(err, "deleting old chunks of the state")
}

// ConfirmSaved checks that the state is where the lock is. Behind one address
// for two clusters, Terraform may have written it to the other.
func (c consulKV) ConfirmSaved(ctx context.Context, before statefile.State, changed bool) error {
	results, err := c.txn(ctx, &api.KVTxnOp{Verb: api.KVGet, Key: c.key})
	// Resources can change and leave the state as it was, as when drift is
	// repaired. So that is only a reason to look for a second cluster.
	unchanged := false
	if err == nil && len(results) == 1 && changed && before.Exists() {
		written, zipErr := gzipped.Unpack(results[0].Value)
		unchanged = zipErr == nil && bytes.Equal(written, before.ForDisk())
	}
	if err == nil && !unchanged {
		return nil
	}
	if split := c.scope.Client.CheckSplit(ctx); split != nil {
		return failure.From(split, failure.ConsulSplitCluster).With("after the apply: %v", cmp.Or(err, errUnchanged))
	}
	return c.explain(err, "confirming that the state was saved")
}

var errUnchanged = errors.New("resources changed, and the state beside the lock did not")

func (c consulKV) get(ctx context.Context, key string) ([]byte, error) {
	pair, _, err := c.scope.Get(ctx, key, lease.Now)
	if pair == nil {
		return nil, c.explain(err, "reading the state")
	}
	return pair.Value, nil
}

func (c consulKV) explain(err error, doing string) error {
	return consul.ExplainKeys(err, doing, c.key)
}
