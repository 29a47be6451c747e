package answers

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
)

// Cipher is OpenTofu's state encryption. A command for each answer would be too
// slow, so an apply's answers are encrypted with a key of their own, and only
// that goes through the engine, as the output of an empty state.
type Cipher interface {
	InUse() bool
	Seal(ctx context.Context, plain []byte) (envelope []byte, err error)
	Open(ctx context.Context, envelope []byte) (statefile.State, error)
}

// key encrypts batches. Each of them carries its envelope.
type key struct {
	cipher.AEAD
	envelope []byte
}

func newKey(ctx context.Context, c Cipher) (*key, error) {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // it never fails
	envelope, err := c.Seal(ctx, statefile.WithKey(secret))
	if err != nil {
		return nil, err
	}
	return keyFrom(secret, envelope)
}

func openKey(ctx context.Context, c Cipher, envelope []byte) (*key, error) {
	opened, err := c.Open(ctx, envelope)
	if err != nil {
		return nil, err
	}
	secret, err := opened.Key()
	if err != nil {
		return nil, fmt.Errorf("the key of the kept answers: %w", err)
	}
	return keyFrom(secret, envelope)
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
	sealed, _ := json.Marshal(batch{Version: sealedVersion, Key: k.envelope, Sealed: k.Seal(nil, nil, text, nil)}) // bytes always encode
	return sealed
}

// opener undoes seal. It asks the engine once for each key.
type opener struct {
	cipher Cipher
	keys   map[string]*key // by envelope
}

// open returns a batch that is not sealed as it is.
func (o opener) open(ctx context.Context, text []byte) (_ []byte, err error) {
	var b batch
	if json.Unmarshal(text, &b) != nil || b.Version != sealedVersion || b.Sealed == nil {
		return text, nil //nolint:nilerr // decode judges it
	}
	if o.keys[string(b.Key)] == nil {
		if o.keys[string(b.Key)], err = openKey(ctx, o.cipher, b.Key); err != nil {
			return nil, err
		}
	}
	return o.keys[string(b.Key)].Open(nil, nil, b.Sealed, nil)
}
