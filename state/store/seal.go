package store

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// A cluster's keys are open to more tokens than its states are. So a definition that may hold
// a secret is encrypted on its way to Consul, with a key that is kept where the states are.
//
// A release that knows no sealing would take such a record for one with no definition. The
// record therefore has a format which that release refuses, and none is written while one is a member.

// storedOverride has a definition either in Task or in Sealed.
type storedOverride struct {
	state.Override
	Sealed *sealedTask `json:"sealed,omitempty"`
}

// sealedTask is a definition as a record, under AES-256-GCM, with the task's name as additional data.
type sealedTask struct {
	Key  string `json:"key"` // its ID
	Data []byte `json:"data"`
}

func (o storedOverride) MisleadsEarlierReleases() bool { return o.Sealed != nil }

// needsSeal reports whether the record may show a secret.
func (o storedOverride) needsSeal() bool { return o.Task != nil && config.MayHoldSecret(o.Task) }

// OlderMembersError names the members whose release can't read a sealed task.
type OlderMembersError []string

func (e OlderMembersError) Error() string {
	return fmt.Sprintf("a task with variables, a command or a module's URL is sealed in Consul, and the release of these members can't read that: %s. "+
		"Upgrade them first, or put the task into the configuration files", strings.Join(e, ", "))
}

type sealer struct {
	Cluster
	keys *keyring
}

func (s *sealer) checkMembers(ctx context.Context) error {
	older, err := s.OlderMembers(ctx)
	if err == nil && len(older) > 0 {
		return OlderMembersError(older)
	}
	return err
}

func newAEAD(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// seal returns a record that is not exposed. What never reaches Consul needs no seal.
func (s *Store) seal(ctx context.Context, o storedOverride) (storedOverride, error) {
	if s.sealer == nil || s.sealer.ReadOnly || !o.needsSeal() {
		return o, nil
	}
	if err := s.sealer.checkMembers(ctx); err != nil {
		return o, err
	}
	id, key, err := s.sealer.keys.forSealing(ctx, o.Name)
	if err != nil {
		return o, err
	}
	aead, err := newAEAD(key)
	if err != nil {
		return o, err
	}
	o.Task, o.Sealed = nil, &sealedTask{Key: id, Data: aead.Seal(nil, nil, kv.Encode(o.Task), []byte(o.Name))}
	return o, nil
}

// sealRecord is seal for the value of any key.
func (s *Store) sealRecord(ctx context.Context, key string, value []byte) ([]byte, error) {
	if kindOf(key) != overrides {
		return value, nil
	}
	o, err := kv.Decode[storedOverride](value)
	if errors.Is(err, ErrDamaged) {
		return []byte("damaged"), nil // which stops the task as the record would, and shows nothing that is left in it
	}
	if err == nil {
		o, err = s.seal(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	return kv.Encode(o), nil
}

// sealLost prepares a copy for its way back into a Consul that has lost it, and perhaps its key too.
func (s *Store) sealLost(ctx context.Context, key string, value []byte) []byte {
	if kindOf(key) != overrides {
		return value
	}
	o, err := kv.Decode[storedOverride](value)
	if err == nil && o.Sealed != nil {
		s.sealer.keys.recheck(o.Sealed.Key)
	}
	if err == nil && o.needsSeal() { // this member was away when the others sealed it
		if sealed, err := s.seal(ctx, o); err == nil {
			return kv.Encode(sealed)
		}
	}
	return value // as Consul had it
}

// open gives a record's override. One that can't be opened has Damage, so that it stops only its own task.
func (s *Store) open(ctx context.Context, o storedOverride) (state.Override, error) {
	if o.Sealed == nil {
		return o.Override, nil
	}
	task, err := s.unseal(ctx, o.Name, *o.Sealed)
	if err != nil {
		o.Damage = err.Error()
	}
	o.Task = task
	return o.Override, ctx.Err()
}

func (s *Store) unseal(ctx context.Context, task string, sealed sealedTask) (json.RawMessage, error) {
	if s.sealer == nil {
		return nil, errors.New("it is sealed, and only a cluster's configuration opens it")
	}
	key, err := s.sealer.keys.find(ctx, task, sealed.Key)
	if err != nil {
		return nil, fmt.Errorf("%w. Lockstep keeps trying, and any member that has had the key puts it back", err)
	}
	aead, err := newAEAD(key)
	if err != nil {
		return nil, kv.Damaged(err)
	}
	plain, err := aead.Open(nil, nil, sealed.Data, []byte(task))
	if err != nil {
		return nil, kv.Damaged(err)
	}
	return kv.Decode[json.RawMessage](plain)
}

// toStore returns the record for an override. A definition that has not changed stays as it
// is stored, so that a task can be disabled while the backend is down, or among older members.
func (s *Store) toStore(ctx context.Context, o state.Override) (storedOverride, error) {
	if s.sealer == nil || o.Deleted {
		return storedOverride{Override: o}, nil
	}
	stored, err := kv.Load[storedOverride](ctx, s.db, overrides.key(o.Name))
	if err != nil && !errors.Is(err, ErrDamaged) {
		return stored, err
	}
	was, err := s.open(ctx, stored)
	switch {
	case err != nil:
		return stored, err
	case was.Damage != "" && o.Task == nil:
		return stored, fmt.Errorf("the definition of task %q would be lost, so for now it can only be updated or deleted: %s", o.Name, was.Damage)
	case o.Task != nil && bytes.Equal(kv.Encode(o.Task), kv.Encode(was.Task)):
		o.Task = stored.Task
		return storedOverride{Override: o, Sealed: stored.Sealed}, nil
	}
	return s.seal(ctx, storedOverride{Override: o})
}

// CheckSeals fetches the keys that this member lacks, and gives the backend back those that it has lost.
// It names the tasks that an earlier release has left exposed, once Seal can be called for them.
func (s *Store) CheckSeals(ctx context.Context) (exposed []string, err error) {
	pairs, err := s.db.List(ctx, overrides.key())
	if err != nil {
		return nil, err
	}
	checked := map[string]bool{}
	for _, pair := range pairs {
		switch o, _ := kv.Decode[storedOverride](pair.Value); { // a damaged one is reported with its task
		case o.needsSeal():
			exposed = append(exposed, o.Name)
		case o.Sealed != nil && !checked[o.Sealed.Key]:
			checked[o.Sealed.Key] = true
			err = errors.Join(err, s.sealer.keys.check(ctx, o.Name, o.Sealed.Key))
		}
	}
	if len(exposed) == 0 {
		return nil, err
	}
	if tooEarly := s.sealer.checkMembers(ctx); tooEarly != nil {
		return nil, errors.Join(err, fmt.Errorf("not yet sealed: %s: %w", strings.Join(exposed, ", "), tooEarly))
	}
	return exposed, err
}

// Seal seals a task that is stored exposed. Nobody else may be changing it.
func (s *Store) Seal(ctx context.Context, task string) error {
	o, err := kv.Load[storedOverride](ctx, s.db, overrides.key(task))
	if err != nil || !o.needsSeal() {
		return err
	}
	if o, err = s.seal(ctx, o); err != nil {
		return err
	}
	return s.db.Commit(ctx, kv.Put(overrides.key(task), o))
}
