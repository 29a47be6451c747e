package answers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

const (
	// maxBatch fits into one transaction, in which a value is a third longer.
	maxBatch  = 300 << 10
	readLimit = 30 * time.Second
)

// Store is where one task's answers are kept. Each apply has a name of its own in it.
type Store struct {
	Dir    string // private
	Shared *Shelf // nil if they may not leave the host
	Cipher Cipher // nil if states are never encrypted
}

// Shelf is a folder of keys in Consul.
type Shelf struct {
	Scope  lease.Scope
	Prefix string
	Txn    func(context.Context, ...*api.KVTxnOp) ([]*api.KVPair, error) // fenced by the task's lock
}

// put outlasts an outage. The first batch of an apply also clears away what earlier ones left.
func (s *Shelf) put(ctx context.Context, name string, number int, text []byte) error {
	ops := []*api.KVTxnOp{{Verb: api.KVSet, Key: fmt.Sprintf("%s%s/%06d", s.Prefix, name, number), Value: text}}
	if number == 0 {
		ops = []*api.KVTxnOp{{Verb: api.KVDeleteTree, Key: s.Prefix}, ops[0]}
	}
	return s.write(ctx, ops...)
}

func (s *Shelf) write(ctx context.Context, ops ...*api.KVTxnOp) error {
	return consul.Persist(ctx, func() error {
		_, err := s.Txn(ctx, ops...)
		return s.explain(err)
	})
}

func (s *Shelf) list(ctx context.Context, name string) (batches [][]byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	pairs, _, err := s.Scope.Client.KV().List(s.Prefix+name+"/", s.Scope.Query(ctx))
	for _, pair := range pairs {
		batches = append(batches, pair.Value)
	}
	return batches, unlessDenied(s.explain(err))
}

func (s *Shelf) explain(err error) error {
	if err == nil {
		return nil
	}
	return consul.Explain(err, "keeping the providers' answers", consul.WriteRule(s.Prefix))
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
		shared, err := s.Shared.list(ctx, name)
		if err != nil {
			return nil, err
		}
		batches = append(batches, shared...)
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
		err = errors.Join(err, unlessDenied(s.Shared.write(ctx, &api.KVTxnOp{Verb: api.KVDeleteTree, Key: s.Shared.Prefix})))
	}
	return err
}
