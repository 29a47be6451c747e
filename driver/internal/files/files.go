// Package files writes the driver's private files, each replaced whole or not at all.
package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Write replaces a private file atomically, unless it is already right. It does
// not sync, so it is for files that are compared and written again before each run.
func Write(path string, content []byte) error {
	return replace(path, content, func(*os.File) error { return nil })
}

// WriteSynced is Write for a file that must outlive a loss of power.
func WriteSynced(path string, content []byte) error {
	return replace(path, content, (*os.File).Sync)
}

// replace syncs the content before it takes the old file's place, and the folder after. renameio
// would always sync, and after each kill leave a copy under a new name, perhaps with secrets in it.
func replace(path string, content []byte, sync func(*os.File) error) error {
	if Holds(path, content) {
		return nil
	}
	// Terraform ignores files whose names start with a dot.
	scratch := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	file, err := lockScratch(scratch)
	if err != nil {
		return err
	}
	defer file.Close() // which unlocks it
	_, err = file.Write(content)
	if err := errors.Join(err, sync(file)); err != nil {
		return errors.Join(err, Remove(scratch))
	}
	if err := os.Rename(scratch, path); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := sync(folder); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil // some file systems can't sync a folder
}

// lockScratch opens a file that is empty and flocked. A daemon and an operator's command may both want it.
func lockScratch(path string) (*os.File, error) {
	open := func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600) }
	for {
		file, err := open()
		if err != nil && os.Remove(path) == nil { // another user's killed command may have left it
			file, err = open()
		}
		if err != nil {
			return nil, err
		}
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_EX) // some file systems have none
		opened, err := file.Stat()
		if named, _ := os.Lstat(path); err == nil && !os.SameFile(opened, named) { // the last holder has renamed it
			_ = file.Close()
			continue
		}
		if err == nil && opened.Size() > 0 {
			err = file.Truncate(0)
		}
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		return file, nil
	}
}

// Holds reports whether path is a private file with this content.
func Holds(path string, content []byte) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode() != 0o600 || info.Size() != int64(len(content)) {
		return false
	}
	present, err := os.ReadFile(path)
	return err == nil && bytes.Equal(present, content)
}

// Remove removes a file that may not be there.
func Remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Exists reports whether there is anything at path.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// WithModule lends a private folder that has nothing but a root module, and then removes it. Its parent must exist.
func WithModule(dir string, rootModule []byte, use func(dir string) error) error {
	defer os.RemoveAll(dir)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700), Write(filepath.Join(dir, "main.tf"), rootModule)); err != nil {
		return err
	}
	return use(dir)
}

const cacheVersion = 1

// cache is a file that only saves work. One that is damaged, or from another
// release, reads as empty.
type cache[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// ReadCache returns what WriteCache stored, or else the zero value.
func ReadCache[T any](path string) (value T) {
	var c cache[T]
	if content, err := os.ReadFile(path); err != nil || json.Unmarshal(content, &c) != nil || c.Version != cacheVersion {
		return value
	}
	return c.Value
}

// WriteCache stores a value that can be worked out again.
func WriteCache[T any](path string, value T) error {
	content, err := json.Marshal(cache[T]{cacheVersion, value})
	if err != nil {
		return err
	}
	return Write(path, content)
}
