package answers

import (
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
)

// Keys guard the key with which an apply's answers are encrypted.
type Keys interface {
	// Wrap returns the key in a form that is as hard to read as the state, or nil if the answers' place is.
	Wrap(ctx context.Context, secret []byte) (envelope []byte, err error)
	Unwrap(ctx context.Context, envelope []byte) (secret []byte, err error)
}

// ErrStayOnHost is how Wrap keeps the answers out of Consul.
var ErrStayOnHost = errors.New("the answers can't be encrypted")

// key encrypts batches, and each of them carries its envelope. The zero value leaves them as they are.
type key struct {
	cipher.AEAD
	envelope []byte
}

func newKey(ctx context.Context, keys Keys) (*key, error) {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // it never fails
	switch envelope, err := keys.Wrap(ctx, secret); {
	case err != nil:
		return nil, err
	case envelope == nil:
		return &key{}, nil
	default:
		return keyFrom(secret, envelope)
	}
}

func keyFrom(secret, envelope []byte) (*key, error) {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	return &key{AEAD: gcm, envelope: envelope}, err
}

// seal wraps an encoded batch in another.
func (k *key) seal(text []byte) []byte {
	if k.envelope == nil {
		return text
	}
	sealed, _ := json.Marshal(batch{Version: sealedVersion, Key: k.envelope, Sealed: k.Seal(nil, nil, text, nil)}) // bytes always encode
	return sealed
}

// Sealer encrypts and decrypts answers, and other records of a task's in the same way. It is not safe for concurrent use.
type Sealer struct {
	keys  Keys
	key   *key            // to Seal with
	known map[string]*key // by envelope, so that each is unwrapped once
}

// NewSealer returns one that can only Open, until it has opened something or been given a NewKey.
func NewSealer(keys Keys) *Sealer { return &Sealer{keys: keys, known: map[string]*key{}} }

// NewKey makes the key to Seal with.
func (s *Sealer) NewKey(ctx context.Context) (err error) {
	s.key, err = newKey(ctx, s.keys)
	return err
}

// Seal returns the text as it is, if its place needs no key.
func (s *Sealer) Seal(plain []byte) []byte { return s.key.seal(plain) }

// Open undoes Seal, and returns a text that is not sealed as it is. If there is no key to Seal with yet, it keeps the one that it has used.
func (s *Sealer) Open(ctx context.Context, text []byte) ([]byte, error) {
	var b batch
	if json.Unmarshal(text, &b) != nil || b.Version != sealedVersion || b.Sealed == nil {
		s.key = cmp.Or(s.key, &key{})
		return text, nil //nolint:nilerr // its reader judges it
	}
	used := s.known[string(b.Key)]
	if used == nil {
		secret, err := s.keys.Unwrap(ctx, b.Key)
		if err == nil {
			used, err = keyFrom(secret, b.Key)
		}
		if err != nil {
			return nil, err
		}
		s.known[string(b.Key)] = used
	}
	plain, err := used.Open(nil, nil, b.Sealed, nil)
	if err == nil {
		s.key = cmp.Or(s.key, used)
	}
	return plain, err
}
