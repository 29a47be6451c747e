package driver

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// writeFile replaces a private file atomically, unless it is already right. It
// does not sync: what it writes is compared and written again before each run.
func writeFile(path string, content []byte) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == 0o600 && info.Size() == int64(len(content)) {
		if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, content) {
			return nil
		}
	}
	// Terraform ignores files whose names start with a dot.
	scratch := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	if err := removeFile(scratch); err != nil {
		return err
	}
	if err := os.WriteFile(scratch, content, 0o600); err != nil {
		return errors.Join(err, removeFile(scratch))
	}
	return os.Rename(scratch, path)
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

const cacheVersion = 1

// cache is a file that only saves work. One that is damaged, or from another
// release, reads as empty.
type cache[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

func readCache[T any](path string) (value T) {
	var c cache[T]
	if content, err := os.ReadFile(path); err != nil || json.Unmarshal(content, &c) != nil || c.Version != cacheVersion {
		return value
	}
	return c.Value
}

func writeCache[T any](path string, value T) error {
	content, err := json.Marshal(cache[T]{cacheVersion, value})
	if err != nil {
		return err
	}
	return writeFile(path, content)
}
