package answers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
)

const (
	maxValue  = 300 << 10 // fits into one of Consul's
	continued = "+"       // is in the key of each value of a batch but the first
)

// Store is where one task's answers are kept. Each apply has a name of its own in it.
type Store struct {
	Dir    string   // private
	Shared kv.Store // in Consul, and fenced by the task's lock; nil if they may not leave the host
	Keys   Keys
}

// share writes a batch to Consul. The first of an apply also clears away what earlier ones left.
func (s Store) share(ctx context.Context, name string, number int, text []byte) error {
	first := fmt.Sprintf("%s/%06d", name, number)
	for i, part := range slices.Collect(slices.Chunk(text, maxValue)) {
		writes := []kv.Pair{{Key: first, Value: part}}
		if i > 0 {
			writes[0].Key += fmt.Sprintf("%s%04d", continued, i)
		} else if number == 0 {
			writes = slices.Insert(writes, 0, kv.Delete(""))
		}
		if err := s.commit(ctx, writes...); err != nil {
			return err
		}
	}
	return nil
}

// commit writes to Consul, and waits out an outage.
func (s Store) commit(ctx context.Context, writes ...kv.Pair) error {
	return consul.RetryDuringOutage(ctx, func() error { return s.Shared.Commit(ctx, writes...) })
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

// batches returns as many of an apply's as this host can reach, with no seal.
func (s Store) batches(ctx context.Context, name string) (all [][]byte, err error) {
	if name == "" {
		return nil, nil
	}
	text, err := os.ReadFile(filepath.Join(s.Dir, filepath.Base(name)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if s.Shared != nil {
		shared, err := s.Shared.List(ctx, name+"/")
		if consul.UnlessDenied(err) != nil {
			return nil, err
		}
		for _, part := range shared {
			if !strings.Contains(part.Key, continued) {
				text = append(text, '\n')
			}
			text = append(text, part.Value...)
		}
	}
	sealer := NewSealer(s.Keys)
	for line := range bytes.Lines(text) {
		line, err := sealer.Open(ctx, line)
		if err != nil {
			return nil, err
		}
		if line = bytes.TrimSpace(line); len(line) > 0 {
			all = append(all, line)
		}
	}
	return all, nil
}

// CopyTo gives another store an apply's answers, under a key of that one's.
func (s Store) CopyTo(ctx context.Context, name string, other Store) error {
	batches, err := s.batches(ctx, name)
	if err != nil || len(batches) == 0 {
		return err
	}
	key, err := newKey(ctx, other.Keys)
	if err != nil {
		return err
	}
	for i := range batches {
		batches[i] = key.seal(batches[i])
	}
	text := bytes.Join(batches, []byte("\n"))
	if other.Shared == nil {
		return other.append(name, text)
	}
	return other.share(ctx, name, 0, text)
}

// Load returns as much of an apply's answers as this host can reach.
func (s Store) Load(ctx context.Context, name string) (kept recovery.Answers, err error) {
	batches, err := s.batches(ctx, name)
	if err != nil {
		return kept, err
	}
	var records []record
	var input []byte
	for _, line := range batches {
		b, err := decode(line)
		if err != nil {
			return kept, err
		}
		if b.Version == formatVersion && b.Input != nil { // a first write that failed may have arrived too
			input = nil
		}
		records, input = append(records, b.Records...), append(input, b.Input...)
		if b.Moves != nil {
			kept.Moves = b.Moves
		}
	}
	kept.Calls, kept.Input = merge(records), unpack(input)
	return kept, nil
}

// Delete deletes all of the task's answers.
func (s Store) Delete(ctx context.Context) error {
	return errors.Join(os.RemoveAll(s.Dir), s.Unshare(ctx))
}

// Unshare deletes the answers that are in Consul.
func (s Store) Unshare(ctx context.Context) error {
	if s.Shared == nil {
		return nil
	}
	return consul.UnlessDenied(s.commit(ctx, kv.Delete("")))
}
