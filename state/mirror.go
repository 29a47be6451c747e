package state

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// A cluster's store is in the very Consul whose loss it must outlive. So each
// member keeps a copy of the records that safety rests on: the overrides, and
// each task's memory and mark.
//
// Each write or deletion of one also sets versions/KEY, to a stamp above the last.
// A read takes the copy if Consul's stamp is lower, which it is only once Consul
// has been wiped or restored. Reconcile fetches what other members have written,
// and writes back what Consul has lost.

const (
	versionsPrefix = "versions/"
	// mirrorLife is how long a deletion is remembered, and so how long a member may
	// be away before its copies could bring back what has been deleted.
	mirrorLife = 30 * 24 * time.Hour
)

func isMirrored(key string) bool {
	return slices.Contains([]string{"override", "memory", "mark"}, path.Base(key))
}

// mirroredUnder lists the mirrored records that the deletion of a prefix takes.
func mirroredUnder(prefix string) []string {
	task, isTask := strings.CutPrefix(strings.TrimSuffix(prefix, "/"), "tasks/")
	switch {
	case isTask && prefix == taskKey(task) && !strings.Contains(task, "/"):
		return []string{memoryKey(task), markKey(task)}
	case isMirrored(prefix) && !strings.HasSuffix(prefix, "/"):
		return []string{prefix}
	}
	return nil
}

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

// mirror is a member's copies.
type mirror struct {
	db     keyValues
	prefix string

	mu       sync.Mutex
	versions map[string]version // of every copy, by the record's key
	used     time.Time          // when the copies were last noted to be up to date
}

// Mirrored returns a cluster's store that outlives a loss of Consul's data, by
// keeping copies in the member's own store. Call Reconcile on it again and again.
func (s *Store) Mirrored(ctx context.Context, own *Store) (*Store, error) {
	shared := s.db.(consulDB)
	m := &mirror{db: own.db, prefix: "mirror/" + shared.prefix, versions: map[string]version{}}
	var err error
	if m.used, err = loadOrZero[time.Time](ctx, m.db, m.prefix+"used"); err != nil {
		return nil, err
	}
	if time.Since(m.used) > mirrorLife {
		m.used = time.Now()
		if err := m.db.commit(ctx, []write{{key: m.prefix}, {m.prefix + "used", encode(m.used)}}); err != nil {
			return nil, err
		}
	}
	keys, err := m.db.keys(ctx, m.prefix)
	for _, key := range keys {
		if key = strings.TrimPrefix(key, m.prefix); isMirrored(key) && err == nil {
			var copied versioned
			copied, err = m.get(ctx, key)
			m.versions[key] = copied.version
		}
	}
	return &Store{db: mirroredDB{shared, m}, history: s.history, sealer: s.sealer}, err
}

func (m *mirror) get(ctx context.Context, key string) (versioned, error) {
	return loadOrZero[versioned](ctx, m.db, m.prefix+key)
}

// getLost returns the copy of a record that Consul has lost. A task's memory then
// says so, since the indexes of a rebuilt Consul soon pass the old ones.
func (m *mirror) getLost(ctx context.Context, key string) (versioned, error) {
	copied, err := m.get(ctx, key)
	if err != nil || copied.Deleted || path.Base(key) != "memory" {
		return copied, err
	}
	memory, err := decode[Memory](copied.Value)
	memory.Applied.Rewind = &snapshot.Rewind{}
	copied.Value = encode(memory)
	return copied, err
}

func (m *mirror) versionsUnder(prefix string) map[string]version {
	m.mu.Lock()
	defer m.mu.Unlock()
	if isMirrored(prefix) && !strings.HasSuffix(prefix, "/") {
		return map[string]version{prefix: m.versions[prefix]}
	}
	found := maps.Clone(m.versions)
	maps.DeleteFunc(found, func(key string, _ version) bool { return !strings.HasPrefix(key, prefix) })
	return found
}

// keep copies those records that are newer than their copies. A full disk must
// not stop the store, and Reconcile tries again.
func (m *mirror) keep(ctx context.Context, records map[string]versioned) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var writes []write
	versions := map[string]version{}
	for key, record := range records {
		if have := m.versions[key]; record.Stamp > 0 && record.Stamp >= have.Stamp && record.version != have {
			writes, versions[key] = append(writes, write{m.prefix + key, encode(record)}), record.version
		}
	}
	if len(writes) > 0 && m.db.commit(ctx, writes) == nil {
		maps.Copy(m.versions, versions)
	}
}

// tidy drops old deletions, and notes that the copies are in use.
func (m *mirror) tidy(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.used) < time.Hour {
		return nil
	}
	m.used = time.Now()
	writes := []write{{m.prefix + "used", encode(m.used)}}
	for key, v := range m.versions {
		if v.expired() {
			writes = append(writes, write{key: m.prefix + key})
			delete(m.versions, key)
		}
	}
	return m.db.commit(ctx, writes)
}

// mirroredDB is Consul, with a member's copies laid over it.
type mirroredDB struct {
	consulDB
	mirror *mirror
}

// fetch reads records with their versions, both as they were at one moment.
func (db mirroredDB) fetch(ctx context.Context, prefixes ...string) (map[string]versioned, error) {
	var ops []*api.KVTxnOp
	for _, prefix := range prefixes {
		ops = append(ops, &api.KVTxnOp{Verb: api.KVGetTree, Key: db.prefix + prefix}, &api.KVTxnOp{Verb: api.KVGetTree, Key: db.prefix + versionsPrefix + prefix})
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

func (db mirroredDB) parse(pairs []*api.KVPair) map[string]versioned {
	records := map[string]versioned{}
	for _, pair := range pairs {
		key, isVersion := strings.CutPrefix(strings.TrimPrefix(pair.Key, db.prefix), versionsPrefix)
		record := records[key]
		if isVersion {
			record.index = pair.ModifyIndex
			record.version, _ = decode[version](pair.Value) // a damaged one is as good as none
		} else {
			record.Value = pair.Value
		}
		records[key] = record
	}
	return records
}

// read returns the newer of each record and its copy.
func (db mirroredDB) read(ctx context.Context, prefix string) (map[string]versioned, error) {
	copies := db.mirror.versionsUnder(prefix) // first, so that a write in between does not look lost
	records, err := db.fetch(ctx, prefix)
	if err != nil {
		return nil, err
	}
	for key, copied := range copies {
		if copied.Stamp > records[key].Stamp {
			if records[key], err = db.mirror.getLost(ctx, key); err != nil {
				return nil, err
			}
		}
	}
	for key, record := range records {
		// What the first release wrote gets a version now. If that fails, it does next time.
		if record.Stamp == 0 && record.Value != nil {
			if _, err := db.scope.Txn(ctx, db.setVersion(key, version{Stamp: 1}, record.index)); err == nil {
				record.Stamp = 1
				records[key] = record
			}
		}
	}
	db.mirror.keep(ctx, records)
	return records, nil
}

func (db mirroredDB) setVersion(key string, v version, index uint64) *api.KVTxnOp {
	return &api.KVTxnOp{Verb: api.KVCAS, Key: db.prefix + versionsPrefix + key, Value: encode(v), Index: index}
}

func (db mirroredDB) get(ctx context.Context, key string) ([]byte, error) {
	if !isMirrored(key) {
		return db.consulDB.get(ctx, key)
	}
	records, err := db.read(ctx, key)
	return records[key].Value, err
}

func (db mirroredDB) list(ctx context.Context, prefix string) (values [][]byte, err error) {
	if prefix != overridesPrefix {
		return db.consulDB.list(ctx, prefix)
	}
	records, err := db.read(ctx, prefix)
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if value := records[key].Value; value != nil {
			values = append(values, value)
		}
	}
	return values, err
}

func (db mirroredDB) commit(ctx context.Context, writes []write) error {
	var stamped []write
	copies := map[string]versioned{}
	for _, w := range writes {
		stamped = append(stamped, w)
		for _, key := range mirroredUnder(w.key) {
			v := version{Stamp: max(time.Now().UnixNano(), db.mirror.versionsUnder(key)[key].Stamp+1), Deleted: w.value == nil}
			stamped, copies[key] = append(stamped, write{versionsPrefix + key, encode(v)}), versioned{version: v, Value: w.value}
		}
	}
	if err := db.consulDB.commit(ctx, stamped); err != nil {
		return err
	}
	db.mirror.keep(ctx, copies)
	return nil
}

// Reconcile waits until a mirrored store may have changed since index. It then
// brings Consul and the copies in step, and says how many records Consul had lost.
func (s *Store) Reconcile(ctx context.Context, index uint64) (next uint64, restored int, err error) {
	db := s.db.(mirroredDB)
	copies := db.mirror.versionsUnder("") // first, as in read
	waiting, cancel := context.WithTimeout(ctx, consul.BlockFor+readLimit)
	defer cancel()
	options := db.scope.Query(waiting)
	options.WaitIndex, options.WaitTime = index, consul.BlockFor
	pairs, meta, err := db.scope.Client.KV().List(db.prefix+versionsPrefix, options)
	if err != nil {
		return 0, 0, db.explain(err, "watching")
	}

	shared := db.parse(pairs)
	for key, copied := range copies {
		if copied.Stamp > shared[key].Stamp && !copied.expired() {
			wasLost, err := s.restore(ctx, db, key, shared[key].index)
			if err != nil {
				return 0, restored, err
			}
			if wasLost {
				restored++
			}
		}
	}
	return max(meta.LastIndex, 1), restored, errors.Join(db.follow(ctx, shared), db.mirror.tidy(ctx))
}

// restore writes a copy back, unless somebody has written the record meanwhile.
func (s *Store) restore(ctx context.Context, db mirroredDB, key string, index uint64) (done bool, err error) {
	copied, err := db.mirror.getLost(ctx, key)
	if err != nil {
		return false, err
	}
	op := &api.KVTxnOp{Verb: api.KVSet, Key: db.prefix + key, Value: s.sealLost(ctx, key, copied.Value)}
	if copied.Deleted {
		op.Verb = api.KVDelete
	}
	if _, err = db.scope.Txn(ctx, db.setVersion(key, copied.version, index), op); errors.Is(err, lease.ErrRefused) {
		return false, nil
	}
	return err == nil, db.explain(err, "restoring")
}

// follow copies what other members have written, and clears old deletions out of Consul.
func (db mirroredDB) follow(ctx context.Context, shared map[string]versioned) error {
	var newer []string
	copies := db.mirror.versionsUnder("")
	for key, record := range shared {
		switch {
		case record.expired():
			_, _ = db.scope.Txn(ctx, &api.KVTxnOp{Verb: api.KVDeleteCAS, Key: db.prefix + versionsPrefix + key, Index: record.index}) // any member may
		case record.Stamp > copies[key].Stamp:
			newer = append(newer, key)
		}
	}
	for keys := range slices.Chunk(newer, maxTxnOps/2) {
		records, err := db.fetch(ctx, keys...)
		if err != nil {
			return err
		}
		db.mirror.keep(ctx, records)
	}
	return nil
}
