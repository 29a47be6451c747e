package answers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
)

// maxBatch fits into one of Consul's values.
const maxBatch = 300 << 10

// Store is where one task's answers are kept. Each apply has a name of its own in it.
type Store struct {
	Dir    string   // private
	Shared kv.Store // in Consul, and fenced by the task's lock; nil if they may not leave the host
	Cipher Cipher   // nil if states are never encrypted
}

// share writes a batch to Consul. The first of an apply also clears away what earlier ones left.
func (s Store) share(ctx context.Context, name string, number int, text []byte) error {
	batch := kv.Pair{Key: fmt.Sprintf("%s/%06d", name, number), Value: text}
	if number == 0 {
		return s.commit(ctx, kv.Delete(""), batch)
	}
	return s.commit(ctx, batch)
}

// commit outlasts an outage.
func (s Store) commit(ctx context.Context, writes ...kv.Pair) error {
	return consul.Persist(ctx, func() error { return s.Shared.Commit(ctx, writes...) })
}

// unlessDenied drops the error of a token that can have kept nothing in Consul.
func unlessDenied(err error) error {
	if failure.CodeOf(err) == failure.ACLDenied {
		return nil
	}
	return err
}

// append adds a line to an apply's file, and syncs it.
func (s Store) append(name string, text []byte) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(s.Dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "\n%s", text) // the line before may have been cut short
	return errors.Join(err, file.Close())
}

func (s Store) read(ctx context.Context, name string) (records []record, err error) {
	text, err := os.ReadFile(filepath.Join(s.Dir, filepath.Base(name)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	batches := bytes.Split(text, []byte("\n"))
	if s.Shared != nil {
		shared, err := s.Shared.List(ctx, name+"/")
		if unlessDenied(err) != nil {
			return nil, err
		}
		for _, batch := range shared {
			batches = append(batches, batch.Value)
		}
	}
	opener := opener{cipher: s.Cipher, keys: map[string]*key{}}
	for _, text := range batches {
		text, err := opener.open(ctx, text)
		if err != nil {
			return nil, err
		}
		more, err := decode(text)
		if err != nil {
			return nil, err
		}
		records = append(records, more...)
	}
	return records, nil
}

// Delete deletes all of the task's answers.
func (s Store) Delete(ctx context.Context) error {
	err := os.RemoveAll(s.Dir)
	if s.Shared != nil {
		err = errors.Join(err, unlessDenied(s.commit(ctx, kv.Delete(""))))
	}
	return err
}
