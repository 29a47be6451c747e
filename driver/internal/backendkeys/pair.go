package backendkeys

import (
	"context"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/kv"
)

// A key pair guards the keys of answers and memories, for a backend that only Terraform can reach. Consul has the
// public half, so no run waits for the backend, and only a recovery reads the private half from there.

// sealedKey is the envelope that a key pair makes. It is a stored format.
type sealedKey struct {
	Version int    `json:"version"`
	Pair    string `json:"pair"`
	Sealed  []byte `json:"sealed"`
}

const pairPrefix = "answers-"

func pairID(public []byte) string { return fmt.Sprintf("%s%.8x", pairPrefix, sha256.Sum256(public)) }

// publicKeyPlace is shared by all tasks of a backend.
func (s *Store) publicKeyPlace() (kv.Store, string) {
	return kv.InConsul(s.locator.Own, s.locator.LedgersFolder()), ".answers-key." + backend.Location(s.locator.Config.Driver.Backend.WithLedgerPerServer(), "")
}

// PublicKey returns the public half, and makes the pair if there is none. If two hosts do so at once, the backend has both.
func (s *Store) PublicKey(ctx context.Context, task string) (hpke.PublicKey, error) {
	s.makingPair.Lock()
	defer s.makingPair.Unlock()
	db, name := s.publicKeyPlace()
	switch public, err := kv.Load[[]byte](ctx, db, name); {
	case err != nil:
		return nil, err
	case public != nil:
		return hpke.DHKEM(ecdh.X25519()).NewPublicKey(public)
	}
	pair, err := hpke.DHKEM(ecdh.X25519()).GenerateKey()
	if err != nil {
		return nil, err
	}
	private, err := pair.Bytes()
	if err == nil {
		err = s.Backend().SaveKey(ctx, task, pairID(pair.PublicKey().Bytes()), private)
	}
	if err == nil {
		err = db.Commit(ctx, kv.Put(name, pair.PublicKey().Bytes()))
	}
	return pair.PublicKey(), err
}

// Wrap encrypts a secret for the holder of a pair's private half.
func Wrap(public hpke.PublicKey, secret []byte) (envelope []byte, err error) {
	sealed, err := hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, secret)
	if err != nil {
		return nil, err
	}
	return json.Marshal(sealedKey{Version: 1, Pair: pairID(public.Bytes()), Sealed: sealed})
}

// Unwrap undoes Wrap. Any other envelope is a state with a key in it, which OpenTofu has encrypted and decrypt opens.
func (s *Store) Unwrap(ctx context.Context, task string, envelope []byte, decrypt func(context.Context, []byte) (statefile.State, error)) ([]byte, error) {
	var sealed sealedKey
	if json.Unmarshal(envelope, &sealed) != nil || sealed.Pair == "" {
		opened, err := decrypt(ctx, envelope)
		if err != nil {
			return nil, err
		}
		return opened.Key()
	}
	pair, err := s.privateKey(ctx, task, sealed.Pair)
	if err != nil {
		return nil, err
	}
	return hpke.Open(pair, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, sealed.Sealed)
}

// privateKey asks the backend once for all tasks, since that takes seconds.
func (s *Store) privateKey(ctx context.Context, task, id string) (hpke.PrivateKey, error) {
	s.loadingPair.Lock()
	defer s.loadingPair.Unlock()
	if s.privateKeys[id] == nil {
		private, err := s.Backend().LoadKey(ctx, task, id)
		if errors.Is(err, statefile.ErrNoKey) { // so that the next run makes another pair
			db, name := s.publicKeyPlace()
			err = errors.Join(err, db.Commit(ctx, kv.Delete(name)))
		}
		if err != nil {
			return nil, err
		}
		s.privateKeys[id] = private
	}
	return hpke.DHKEM(ecdh.X25519()).NewPrivateKey(s.privateKeys[id])
}
