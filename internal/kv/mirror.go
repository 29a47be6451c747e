package kv

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Mirror is a store in Consul that outlives the loss of Consul's data, since each
// process keeps copies of some records in a store of its own.
//
// Each write or deletion of one also sets versions/KEY, to a stamp above the last.
// A read takes the copy if Consul's stamp is lower, which it is only once Consul
// has been wiped or restored. Reconcile fetches what other processes have written,
// and writes back what Consul has lost.
type Mirror struct {
	Consul
	copies *copies
}

// MirrorRules are what a Mirror must know about the records.
type MirrorRules struct {
	// Folder is where the copies are. No other Mirror's may be in it.
	Folder string
	// Covers is true of the key of a record that is copied, and of a prefix that has only such keys.
	// Such a record must be deleted by one of those.
	Covers func(key string) bool
	// Lost returns what a copy stands for, once Consul has lost its record.
	Lost func(key string, value []byte) ([]byte, error)
	// Committed, if set, is told of all that this process has written.
	Committed func(context.Context, []Pair)
}

const (
	versionsPrefix = "versions/"
	// mirrorLife is how long a deletion is remembered, and so how long a member may
	// be away before its copies could bring back what has been deleted.
	mirrorLife = 30 * 24 * time.Hour
)

// version is a stored format, in Consul and in each copy.
type version struct {
	Stamp   int64 `json:"stamp"` // about the time of the write, in nanoseconds; 0 if a release wrote it that keeps none
	Deleted bool  `json:"deleted,omitempty"`
}

func (v version) expired() bool { return v.Deleted && time.Since(time.Unix(0, v.Stamp)) > mirrorLife }

// versioned is a record with its version.
type versioned struct {
	version
	Value []byte `json:"value,omitempty"`
	index uint64 // of its version's key in Consul; 0 if there is none
}

// copies are the records that one process keeps of a Mirror.
type copies struct {
	MirrorRules
	db     Store
	prefix string

	mu       sync.Mutex
	versions map[string]version // of every copy, by the record's key
	used     time.Time          // when the copies were last noted to be up to date
}

// NewMirror keeps the copies in own. Call Reconcile on it again and again.
func NewMirror(ctx context.Context, shared Consul, own Store, rules MirrorRules) (Mirror, error) {
	m := &copies{MirrorRules: rules, db: own, prefix: rules.Folder + shared.Prefix, versions: map[string]version{}}
	var err error
	if m.used, err = Load[time.Time](ctx, m.db, m.prefix+"used"); err != nil {
		return Mirror{}, err
	}
	if time.Since(m.used) > mirrorLife {
		m.used = time.Now()
		if err := m.db.Commit(ctx, Delete(m.prefix), Put(m.prefix+"used", m.used)); err != nil {
			return Mirror{}, err
		}
	}
	keys, err := m.db.Keys(ctx, m.prefix)
	for _, key := range keys {
		if key = strings.TrimPrefix(key, m.prefix); m.Covers(key) && err == nil {
			var copied versioned
			copied, err = m.get(ctx, key)
			m.versions[key] = copied.version
		}
	}
	return Mirror{shared, m}, err
}

func (m *copies) get(ctx context.Context, key string) (versioned, error) {
	return Load[versioned](ctx, m.db, m.prefix+key)
}

// getLost returns the copy of a record that Consul has lost.
func (m *copies) getLost(ctx context.Context, key string) (versioned, error) {
	copied, err := m.get(ctx, key)
	if err == nil && !copied.Deleted {
		copied.Value, err = m.Lost(key, copied.Value)
	}
	return copied, err
}

func (m *copies) versionsUnder(prefix string) map[string]version {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Covers(prefix) && !strings.HasSuffix(prefix, "/") {
		return map[string]version{prefix: m.versions[prefix]}
	}
	found := map[string]version{}
	for key, v := range m.versions {
		if strings.HasPrefix(key, prefix) {
			found[key] = v
		}
	}
	return found
}

// keep copies those records that are newer than their copies. A full disk must
// not stop the store, and Reconcile tries again.
func (m *copies) keep(ctx context.Context, records map[string]versioned) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var writes []Pair
	versions := map[string]version{}
	for key, record := range records {
		if have := m.versions[key]; record.Stamp > 0 && record.Stamp >= have.Stamp && record.version != have {
			writes, versions[key] = append(writes, Put(m.prefix+key, record)), record.version
		}
	}
	if len(writes) > 0 && m.db.Commit(ctx, writes...) == nil {
		maps.Copy(m.versions, versions)
	}
}

// tidy drops old deletions, and notes that the copies are in use.
func (m *copies) tidy(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.used) < time.Hour {
		return nil
	}
	m.used = time.Now()
	writes := []Pair{Put(m.prefix+"used", m.used)}
	for key, v := range m.versions {
		if v.expired() {
			writes = append(writes, Delete(m.prefix+key))
			delete(m.versions, key)
		}
	}
	return m.db.Commit(ctx, writes...)
}

// fetch reads records with their versions, both as they were at one moment.
func (db Mirror) fetch(ctx context.Context, prefixes ...string) (map[string]versioned, error) {
	var ops []*api.KVTxnOp
	for _, prefix := range prefixes {
		ops = append(ops, &api.KVTxnOp{Verb: api.KVGetTree, Key: db.Prefix + prefix}, &api.KVTxnOp{Verb: api.KVGetTree, Key: db.Prefix + versionsPrefix + prefix})
	}
	pairs, err := db.scope.Txn(ctx, ops...)
	if err != nil {
		return nil, db.explain(err, "reading")
	}
	records := db.parse(pairs)
	for key, record := range records {
		record.Deleted = record.Value == nil // the first release deletes a record and leaves its version
		records[key] = record
	}
	return records, nil
}

func (db Mirror) parse(pairs []*api.KVPair) map[string]versioned {
	records := map[string]versioned{}
	for _, pair := range pairs {
		key, isVersion := strings.CutPrefix(strings.TrimPrefix(pair.Key, db.Prefix), versionsPrefix)
		record := records[key]
		if isVersion {
			record.index = pair.ModifyIndex
			record.version, _ = Decode[version](pair.Value) // a damaged one is as good as none
		} else {
			record.Value = pair.Value
		}
		records[key] = record
	}
	return records
}

// read returns the newer of each record and its copy.
func (db Mirror) read(ctx context.Context, prefix string) (map[string]versioned, error) {
	copies := db.copies.versionsUnder(prefix) // first, so that a write in between does not look lost
	records, err := db.fetch(ctx, prefix)
	if err != nil {
		return nil, err
	}
	for key, copied := range copies {
		if copied.Stamp > records[key].Stamp {
			if records[key], err = db.copies.getLost(ctx, key); err != nil {
				return nil, err
			}
		}
	}
	for key, record := range records {
		// What the first release wrote gets a version now. If that fails, it does next time.
		if record.Stamp == 0 && record.Value != nil {
			if _, err := db.write(ctx, db.setVersion(key, version{Stamp: 1}, record.index)); err == nil {
				record.Stamp = 1
				records[key] = record
			}
		}
	}
	db.copies.keep(ctx, records)
	return records, nil
}

func (db Mirror) setVersion(key string, v version, index uint64) *api.KVTxnOp {
	return &api.KVTxnOp{Verb: api.KVCAS, Key: db.Prefix + versionsPrefix + key, Value: Encode(v), Index: index}
}

// HasCopy reports whether there is a record, as far as this process knows without asking Consul.
func (db Mirror) HasCopy(key string) bool {
	v := db.copies.versionsUnder(key)[key]
	return v.Stamp > 0 && !v.Deleted
}

func (db Mirror) Get(ctx context.Context, key string) ([]byte, error) {
	if !db.copies.Covers(key) {
		return db.Consul.Get(ctx, key)
	}
	records, err := db.read(ctx, key)
	return records[key].Value, err
}

func (db Mirror) List(ctx context.Context, prefix string) (pairs []Pair, err error) {
	if !db.copies.Covers(prefix) {
		return db.Consul.List(ctx, prefix)
	}
	records, err := db.read(ctx, prefix)
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if value := records[key].Value; value != nil {
			pairs = append(pairs, Pair{key, value})
		}
	}
	return pairs, err
}

func (db Mirror) Commit(ctx context.Context, writes ...Pair) error {
	var stamped []Pair
	written := map[string]versioned{}
	for _, w := range db.withEachDeletion(writes) {
		if stamped = append(stamped, w); db.copies.Covers(w.Key) && !strings.HasSuffix(w.Key, "/") {
			v := version{Stamp: max(time.Now().UnixNano(), db.copies.versionsUnder(w.Key)[w.Key].Stamp+1), Deleted: w.Value == nil}
			stamped, written[w.Key] = append(stamped, Put(versionsPrefix+w.Key, v)), versioned{version: v, Value: w.Value}
		}
	}
	if err := db.Consul.Commit(ctx, stamped...); err != nil {
		return err
	}
	db.copies.keep(ctx, written)
	if db.copies.Committed != nil {
		db.copies.Committed(ctx, writes)
	}
	return nil
}

// withEachDeletion follows the deletion of a prefix with that of each copied record under it which is not written again.
func (db Mirror) withEachDeletion(writes []Pair) (all []Pair) {
	for _, w := range writes {
		if all = append(all, w); !strings.HasSuffix(w.Key, "/") || !db.copies.Covers(w.Key) {
			continue
		}
		for key, v := range db.copies.versionsUnder(w.Key) {
			if !v.Deleted && !slices.ContainsFunc(writes, func(other Pair) bool { return other.Key == key }) {
				all = append(all, Delete(key))
			}
		}
	}
	return all
}

// Reconcile waits until a copied record may have changed since index. It then brings Consul and
// the copies in step, and says how many records Consul had lost. Each goes back as prepare leaves it.
func (db Mirror) Reconcile(ctx context.Context, index uint64, prepare func(key string, value []byte) []byte) (next uint64, restored int, err error) {
	copies := db.copies.versionsUnder("") // first, as in read
	pairs, next, err := db.scope.List(ctx, db.Prefix+versionsPrefix, lease.After(index))
	if err != nil {
		return 0, 0, db.explain(err, "watching")
	}

	shared := db.parse(pairs)
	for key, copied := range copies {
		if copied.Stamp > shared[key].Stamp && !copied.expired() {
			switch err := db.restore(ctx, key, shared[key].index, prepare); {
			case err == nil:
				restored++
			case !errors.Is(err, lease.ErrRefused):
				return 0, restored, db.explain(err, "restoring")
			}
		}
	}
	return next, restored, errors.Join(db.copyNewer(ctx, shared), db.copies.tidy(ctx))
}

// restore writes a copy back. It is refused if somebody has written the record meanwhile.
func (db Mirror) restore(ctx context.Context, key string, index uint64, prepare func(string, []byte) []byte) error {
	copied, err := db.copies.getLost(ctx, key)
	if err != nil {
		return err
	}
	op := &api.KVTxnOp{Verb: api.KVDelete, Key: db.Prefix + key}
	if !copied.Deleted {
		op.Verb, op.Value = api.KVSet, prepare(key, copied.Value)
	}
	_, err = db.write(ctx, db.setVersion(key, copied.version, index), op)
	return err
}

// copyNewer copies what other members have written, and clears old deletions out of Consul.
func (db Mirror) copyNewer(ctx context.Context, shared map[string]versioned) error {
	var newer []string
	copies := db.copies.versionsUnder("")
	for key, record := range shared {
		switch {
		case record.expired():
			_, _ = db.write(ctx, &api.KVTxnOp{Verb: api.KVDeleteCAS, Key: db.Prefix + versionsPrefix + key, Index: record.index}) // any member may
		case record.Stamp > copies[key].Stamp:
			newer = append(newer, key)
		}
	}
	for keys := range slices.Chunk(newer, maxTxnOps/2) {
		records, err := db.fetch(ctx, keys...)
		if err != nil {
			return err
		}
		db.copies.keep(ctx, records)
	}
	return nil
}
