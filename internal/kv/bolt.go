package kv

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
)

var bucket = []byte("lockstep")

// CopyBolt reads a database that another process may have open. If there is none, the copy is empty.
func CopyBolt(ctx context.Context, path string) (*Memory, error) {
	copied := &Memory{}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return copied, nil
	}
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "lockstep-store-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, "copy"), content, 0o600); err != nil { //nolint:gosec // a folder of its own
		return nil, err
	}
	file, err := OpenBolt(filepath.Join(dir, "copy"))
	if err != nil {
		return nil, err
	}
	pairs, err := file.List(ctx, "")
	return copied, errors.Join(err, file.Close(), copied.Commit(ctx, pairs...))
}

func (f *Bolt) scan(prefix string, visit func(key, value []byte)) error {
	return f.view(func(tx *bolt.Tx) error {
		if records := tx.Bucket(bucket); records != nil {
			cursor := records.Cursor()
			for key, value := cursor.Seek([]byte(prefix)); key != nil && bytes.HasPrefix(key, []byte(prefix)); key, value = cursor.Next() {
				visit(key, value)
			}
		}
		return nil
	})
}

func (f *Bolt) Get(_ context.Context, key string) (found []byte, err error) {
	err = f.scan(key, func(candidate, value []byte) {
		if string(candidate) == key {
			found = bytes.Clone(value)
		}
	})
	return found, err
}

func (f *Bolt) Keys(_ context.Context, prefix string) (keys []string, err error) {
	err = f.scan(prefix, func(key, _ []byte) { keys = append(keys, string(key)) })
	return keys, err
}

func (f *Bolt) List(_ context.Context, prefix string) (pairs []Pair, err error) {
	err = f.scan(prefix, func(key, value []byte) { pairs = append(pairs, Pair{string(key), bytes.Clone(value)}) })
	return pairs, err
}

func (f *Bolt) Commit(_ context.Context, writes ...Pair) error {
	if len(writes) == 0 {
		return nil
	}
	return f.update(func(tx *bolt.Tx) error {
		records, err := tx.CreateBucketIfNotExists(bucket)
		if err != nil {
			return err
		}
		for _, w := range writes {
			if w.Value != nil {
				err = records.Put([]byte(w.Key), w.Value)
			} else {
				err = deletePrefix(records, []byte(w.Key))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func deletePrefix(records *bolt.Bucket, prefix []byte) error {
	cursor := records.Cursor()
	for key, _ := cursor.Seek(prefix); key != nil && bytes.HasPrefix(key, prefix); key, _ = cursor.Seek(prefix) {
		if err := cursor.Delete(); err != nil {
			return err
		}
	}
	return nil
}
