package answers

import (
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

// opener undoes seal. It unwraps each key once.
type opener struct {
	keys  Keys
	known map[string]*key // by envelope
}

// open returns a batch that is not sealed as it is.
func (o opener) open(ctx context.Context, text []byte) ([]byte, error) {
	var b batch
	if json.Unmarshal(text, &b) != nil || b.Version != sealedVersion || b.Sealed == nil {
		return text, nil //nolint:nilerr // decode judges it
	}
	if o.known[string(b.Key)] == nil {
		secret, err := o.keys.Unwrap(ctx, b.Key)
		if err == nil {
			o.known[string(b.Key)], err = keyFrom(secret, b.Key)
		}
		if err != nil {
			return nil, err
		}
	}
	return o.known[string(b.Key)].Open(nil, nil, b.Sealed, nil)
}
