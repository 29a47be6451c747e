package providerhost

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-hclog"
	lru "github.com/hashicorp/golang-lru"
)

const (
	cacheVersion    = "v1" // a folder for each, so that two releases can share a cache
	maxCacheFiles   = 2048
	maxCacheBytes   = 256 << 20
	maxMemoryValues = 2048
	maxMemoryValue  = 2 << 10 // schemas are larger, and stay out of an idle daemon's memory
)

// cache keeps values that can be worked out again, a file for each. A file that
// is damaged counts as absent, and is replaced by the next put.
type cache struct {
	dir    string // empty for none
	parent string // of Options.CacheDir
	memory *lru.Cache
	logger hclog.Logger
}

func newCache(dir string, logger hclog.Logger) *cache {
	memory, _ := lru.New(maxMemoryValues) // fails only for a size below 1
	c := &cache{memory: memory, logger: logger}
	if dir != "" {
		c.dir, c.parent = filepath.Join(dir, cacheVersion), filepath.Dir(dir)
	}
	return c
}

// digest makes a key of its parts.
func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

func cacheHeader(key string, value []byte) []byte {
	return fmt.Appendf(nil, "%s %s %08x", cacheVersion, key, crc32.ChecksumIEEE(value))
}

func (c *cache) get(key string) ([]byte, bool) {
	if value, ok := c.memory.Get(key); ok {
		return value.([]byte), true
	}
	if c.dir == "" {
		return nil, false
	}
	path := filepath.Join(c.dir, key)
	text, err := os.ReadFile(path)
	header, value, _ := bytes.Cut(text, []byte("\n"))
	if err != nil || !bytes.Equal(header, cacheHeader(key, value)) {
		return nil, false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // prune keeps the files that were used last
	c.remember(key, value)
	return value, true
}

// remember keeps a small value in memory alone.
func (c *cache) remember(key string, value []byte) {
	if len(value) <= maxMemoryValue {
		c.memory.Add(key, value)
	}
}

// put keeps a value on disk, so it must hold no secret.
func (c *cache) put(key string, value []byte) {
	c.remember(key, value)
	if _, err := os.Stat(c.parent); err != nil {
		return
	}
	err := os.MkdirAll(c.dir, 0o700)
	if err == nil {
		text := slices.Concat(cacheHeader(key, value), []byte("\n"), value)
		err = renameio.WriteFile(filepath.Join(c.dir, key), text, 0o600, renameio.WithTempDir(c.dir))
	}
	if err != nil {
		c.logger.Warn("the provider host can't write its cache, so runs are slower", "error", err)
	}
	c.prune(maxCacheFiles, maxCacheBytes)
}

// prune removes the files that were used longest ago.
func (c *cache) prune(maxFiles int, maxBytes int64) {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var size int64
	for i, file := range files {
		size += file.Size()
		if i >= maxFiles || size > maxBytes {
			_ = os.Remove(filepath.Join(c.dir, file.Name()))
		}
	}
}
