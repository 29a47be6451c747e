package kv

import (
	"context"
	"hash/crc32"
	"maps"
	"strings"
	"sync"
	"time"
)

// copies are the records that one process keeps of a Mirror.
type copies struct {
	MirrorRules
	db     Store
	prefix string

	mu       sync.Mutex
	versions map[string]version // of every copy, by the record's key
	used     time.Time          // when the copies were last noted to be up to date
}

// load reads the version of each copy. It first drops copies that are too old to trust.
func (c *copies) load(ctx context.Context) (err error) {
	if c.used, err = Load[time.Time](ctx, c.db, c.prefix+"used"); err != nil {
		return err
	}
	if time.Since(c.used) > deletionRetention {
		c.used = time.Now()
		if err := c.db.Commit(ctx, Delete(c.prefix), Put(c.prefix+"used", c.used)); err != nil {
			return err
		}
	}
	keys, err := c.db.Keys(ctx, c.prefix)
	if err != nil {
		return err
	}
	for _, key := range keys {
		key = strings.TrimPrefix(key, c.prefix)
		if !c.Covers(key) {
			continue
		}
		copied, err := c.get(ctx, key)
		if err != nil {
			return err
		}
		copied.checksum = crc32.ChecksumIEEE(copied.Value)
		c.versions[key] = copied.version
	}
	return nil
}

func (c *copies) get(ctx context.Context, key string) (versioned, error) {
	return Load[versioned](ctx, c.db, c.prefix+key)
}

// getLost returns the copy of a record that Consul has lost.
func (c *copies) getLost(ctx context.Context, key string) (versioned, error) {
	copied, err := c.get(ctx, key)
	if err == nil && !copied.Deleted {
		copied.Value, err = c.Lost(key, copied.Value)
	}
	return copied, err
}

func (c *copies) versionsUnder(prefix string) map[string]version {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Covers(prefix) && !strings.HasSuffix(prefix, "/") {
		return map[string]version{prefix: c.versions[prefix]}
	}
	found := map[string]version{}
	for key, v := range c.versions {
		if strings.HasPrefix(key, prefix) {
			found[key] = v
		}
	}
	return found
}

// keep copies those records that differ from their copies, and are not older. A full disk must
// not stop the store, and Reconcile tries again.
func (c *copies) keep(ctx context.Context, records map[string]versioned) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var writes []Pair
	versions := map[string]version{}
	for key, record := range records {
		record.checksum = crc32.ChecksumIEEE(record.Value)
		if have := c.versions[key]; record.Stamp > 0 && record.Stamp >= have.Stamp && record.version != have {
			writes, versions[key] = append(writes, Put(c.prefix+key, record)), record.version
		}
	}
	if len(writes) > 0 && c.db.Commit(ctx, writes...) == nil {
		maps.Copy(c.versions, versions)
	}
}

// prune drops old deletions, and notes that the copies are in use.
func (c *copies) prune(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.used) < time.Hour {
		return nil
	}
	c.used = time.Now()
	writes := []Pair{Put(c.prefix+"used", c.used)}
	for key, v := range c.versions {
		if v.expired() {
			writes = append(writes, Delete(c.prefix+key))
			delete(c.versions, key)
		}
	}
	return c.db.Commit(ctx, writes...)
}
