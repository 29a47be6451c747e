package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// ErrInUse means that another process has the working folder's store open.
var ErrInUse = errors.New("another Lockstep is using this working folder")

var bucket = []byte("lockstep")

// Open opens the store in a working folder, and keeps other daemons out of
// that folder until Close. history is the number of runs kept for each task.
func Open(workingDir string, history int) (*Store, error) {
	path := storeFile(workingDir)
	file, err := openBoltFile(path)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%w: %s; stop it, or set another working_dir", ErrInUse, workingDir)
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return &Store{db: boltDB{file}, history: history}, nil
}

// Peek opens a copy of a working folder's store, which a daemon may be using. With
// no store there, the copy is empty. remove closes and deletes it.
func Peek(workingDir string) (copied *Store, remove func(), err error) {
	dir, err := os.MkdirTemp("", "lockstep-store-")
	if err != nil {
		return nil, nil, err
	}
	content, err := os.ReadFile(storeFile(workingDir))
	if err == nil {
		err = errors.Join(os.Mkdir(filepath.Dir(storeFile(dir)), 0o700), os.WriteFile(storeFile(dir), content, 0o600)) //nolint:gosec // a folder of its own
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		copied, err = Open(dir, 0)
	}
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	return copied, func() { _, _ = copied.Close(), os.RemoveAll(dir) }, nil
}

func storeFile(workingDir string) string { return filepath.Join(workingDir, ".lockstep", "store.db") }

type boltDB struct{ file *boltFile }

func (b boltDB) scan(prefix string, visit func(key, value []byte)) error {
	return b.file.view(func(tx *bolt.Tx) error {
		if records := tx.Bucket(bucket); records != nil {
			cursor := records.Cursor()
			for key, value := cursor.Seek([]byte(prefix)); key != nil && bytes.HasPrefix(key, []byte(prefix)); key, value = cursor.Next() {
				visit(key, value)
			}
		}
		return nil
	})
}

func (b boltDB) get(_ context.Context, key string) (found []byte, err error) {
	err = b.scan(key, func(candidate, value []byte) {
		if string(candidate) == key {
			found = bytes.Clone(value)
		}
	})
	return found, err
}

func (b boltDB) keys(_ context.Context, prefix string) (keys []string, err error) {
	err = b.scan(prefix, func(key, _ []byte) { keys = append(keys, string(key)) })
	return keys, err
}

func (b boltDB) list(_ context.Context, prefix string) (values [][]byte, err error) {
	err = b.scan(prefix, func(_, value []byte) { values = append(values, bytes.Clone(value)) })
	return values, err
}

func (b boltDB) commit(_ context.Context, writes []write) error {
	return b.file.update(func(tx *bolt.Tx) error {
		records, err := tx.CreateBucketIfNotExists(bucket)
		for _, w := range writes {
			if err != nil {
				break
			}
			if w.value != nil {
				err = records.Put([]byte(w.key), w.value)
			} else {
				err = deletePrefix(records, []byte(w.key))
			}
		}
		return err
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

func (b boltDB) close() error { return b.file.close() }
