package kv

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Bolt is a bbolt database that is not trusted to be whole, nor to stay where it is.
type Bolt struct {
	singleWriter
	path string

	mu     sync.RWMutex
	db     *bolt.DB
	opened fs.FileInfo
	size   atomic.Int64 // the largest that the file has been
}

// ErrLocked means that another process has a file open.
var ErrLocked = bolterrors.ErrTimeout

// OpenBolt opens or makes a database, and keeps other processes out of it until Close.
func OpenBolt(path string) (*Bolt, error) {
	f := &Bolt{path: path}
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return nil, err
	}
	switch err := checkBoltFile(path); {
	case errors.Is(err, ErrLocked), errors.Is(err, fs.ErrPermission):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("it is damaged (%w). Restore it from a backup, or move it away. "+
			"The Terraform states are not in it; the tasks made or disabled through the API, the holds and the history are", err)
	}
	return f, f.open()
}

func (f *Bolt) open() error {
	db, err := bolt.Open(f.path, 0o600, &bolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return err
	}
	opened, err := os.Stat(f.path)
	if err != nil {
		return errors.Join(err, db.Close())
	}
	f.db, f.opened = db, opened
	f.size.Store(opened.Size())
	return nil
}

// checkBoltFile reads every page that is in use. bbolt panics at a bad one, and when
// it opens a file for writing, does so in a goroutine where nothing can recover.
func checkBoltFile(path string) (err error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Size() == 0:
		return errors.New("it is empty")
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errors.New("a page can't be read")
		}
	}()
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return errors.New("it is cut short")
		}
		return tx.ForEach(func(_ []byte, records *bolt.Bucket) error {
			var last []byte
			return records.ForEach(func(key, value []byte) error {
				if bytes.Compare(key, last) <= 0 {
					return errors.New("its keys are out of order")
				}
				last, _ = key, bytes.Count(value, []byte{0}) // which touches all of it
				return nil
			})
		})
	})
}

func (f *Bolt) view(read func(*bolt.Tx) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if err := f.checkSize(); err != nil {
		return err
	}
	return f.db.View(read)
}

// checkSize refuses a file that has been cut short, whose memory map would end the program.
func (f *Bolt) checkSize() error {
	if present, err := os.Stat(f.path); err == nil && os.SameFile(present, f.opened) {
		if present.Size() < f.size.Load() {
			return fmt.Errorf("%s has been cut short; stop Lockstep, and restore it or move it away", f.path)
		}
		f.size.Store(present.Size())
	}
	return nil
}

// update fails unless the write is in the file that the next start would open.
func (f *Bolt) update(write func(*bolt.Tx) error) error {
	if err := f.keepInPlace(); err != nil {
		return fmt.Errorf("%s was deleted or replaced, and can't be written again: %w", f.path, err)
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	if err := f.checkSize(); err != nil {
		return err
	}
	return errors.Join(f.db.Update(write), f.checkSize())
}

// keepInPlace writes the database again if its file has been deleted.
func (f *Bolt) keepInPlace() error {
	present, err := os.Stat(f.path)
	f.mu.RLock()
	inPlace := err == nil && os.SameFile(present, f.opened)
	f.mu.RUnlock()
	if inPlace {
		return nil
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	switch present, err := os.Stat(f.path); {
	case err == nil && os.SameFile(present, f.opened):
		return nil
	case err == nil:
		return errors.New("another file is there; restart Lockstep")
	}
	deleted, scratch := f.db, f.path+".new"
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return err
	}
	if err := compactTo(deleted, scratch); err != nil {
		return err
	}
	if err := os.Rename(scratch, f.path); err != nil {
		return err
	}
	if err := f.open(); err != nil {
		return err
	}
	return deleted.Close()
}

// compactTo reads through the memory map. bbolt's own copy would open the file by its name.
func compactTo(from *bolt.DB, path string) error {
	_ = os.Remove(path) // an earlier try may have left it
	to, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return err
	}
	return errors.Join(bolt.Compact(to, from, 0), to.Close())
}

func (f *Bolt) Close() error {
	err := f.keepInPlace()
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(err, f.db.Close())
}
