package kv

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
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
	// Lost turns a copy into the value to use, once Consul has lost its record.
	Lost func(key string, value []byte) ([]byte, error)
	// Committed, if set, is told of all that this process has written.
	Committed func(context.Context, []Pair)
}

const (
	versionsPrefix = "versions/"
	// deletionRetention is how long a deletion is remembered, and so how long a member may
	// be away before its copies could bring back what has been deleted.
	deletionRetention = 30 * 24 * time.Hour
)

// version is a stored format, in Consul and in each copy.
type version struct {
	Stamp   int64 `json:"stamp"` // about the time of the write, in nanoseconds; 0 if a release wrote it that keeps none
	Deleted bool  `json:"deleted,omitempty"`

	checksum uint32 // of a copy's value. An earlier release changes a record and leaves its stamp
}

func (v version) expired() bool {
	return v.Deleted && time.Since(time.Unix(0, v.Stamp)) > deletionRetention
}

// versioned is a record with its version.
type versioned struct {
	version
	Value []byte `json:"value,omitempty"`
	index uint64 // of its version's key in Consul; 0 if there is none
}

// NewMirror keeps the copies in own. Call Reconcile on it again and again.
func NewMirror(ctx context.Context, shared Consul, own Store, rules MirrorRules) (Mirror, error) {
	c := &copies{MirrorRules: rules, db: own, prefix: rules.Folder + shared.Prefix, versions: map[string]version{}}
	return Mirror{shared, c}, c.load(ctx)
}

// fetch reads records with their versions, both as they were at one moment.
func (m Mirror) fetch(ctx context.Context, prefixes ...string) (map[string]versioned, error) {
	var ops []*api.KVTxnOp
	for _, prefix := range prefixes {
		ops = append(ops, &api.KVTxnOp{Verb: api.KVGetTree, Key: m.Prefix + prefix}, &api.KVTxnOp{Verb: api.KVGetTree, Key: m.Prefix + versionsPrefix + prefix})
	}
	pairs, err := m.scope.Txn(ctx, ops...)
	if err != nil {
		return nil, m.explain(err, "reading")
	}
	records := m.parse(pairs)
	for key, record := range records {
		record.Deleted = record.Value == nil // the first release deletes a record and leaves its version
		records[key] = record
	}
	return records, nil
}

func (m Mirror) parse(pairs []*api.KVPair) map[string]versioned {
	records := map[string]versioned{}
	for _, pair := range pairs {
		key, isVersion := strings.CutPrefix(strings.TrimPrefix(pair.Key, m.Prefix), versionsPrefix)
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
func (m Mirror) read(ctx context.Context, prefix string) (map[string]versioned, error) {
	copies := m.copies.versionsUnder(prefix) // first, so that a write in between does not look lost
	records, err := m.fetch(ctx, prefix)
	if err != nil {
		return nil, err
	}
	for key, copied := range copies {
		if copied.Stamp > records[key].Stamp {
			if records[key], err = m.copies.getLost(ctx, key); err != nil {
				return nil, err
			}
		}
	}
	for key, record := range records {
		// What the first release wrote gets a version now. If that fails, it does next time.
		if record.Stamp == 0 && record.Value != nil {
			if _, err := m.write(ctx, m.setVersion(key, version{Stamp: 1}, record.index)); err == nil {
				record.Stamp = 1
				records[key] = record
			}
		}
	}
	m.copies.keep(ctx, records)
	return records, nil
}

func (m Mirror) setVersion(key string, v version, index uint64) *api.KVTxnOp {
	return &api.KVTxnOp{Verb: api.KVCAS, Key: m.Prefix + versionsPrefix + key, Value: Encode(v), Index: index}
}

// HasCopy reports whether there is a record, as far as this process knows without asking Consul.
func (m Mirror) HasCopy(key string) bool {
	v := m.copies.versionsUnder(key)[key]
	return v.Stamp > 0 && !v.Deleted
}

func (m Mirror) Get(ctx context.Context, key string) ([]byte, error) {
	if !m.copies.Covers(key) {
		return m.Consul.Get(ctx, key)
	}
	records, err := m.read(ctx, key)
	return records[key].Value, err
}

func (m Mirror) List(ctx context.Context, prefix string) (pairs []Pair, err error) {
	if !m.copies.Covers(prefix) {
		return m.Consul.List(ctx, prefix)
	}
	records, err := m.read(ctx, prefix)
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if value := records[key].Value; value != nil {
			pairs = append(pairs, Pair{key, value})
		}
	}
	return pairs, err
}

func (m Mirror) Commit(ctx context.Context, writes ...Pair) error {
	var stamped []Pair
	written := map[string]versioned{}
	for _, w := range m.withEachDeletion(writes) {
		stamped = append(stamped, w)
		if m.copies.Covers(w.Key) && !strings.HasSuffix(w.Key, "/") {
			v := version{Stamp: max(time.Now().UnixNano(), m.copies.versionsUnder(w.Key)[w.Key].Stamp+1), Deleted: w.Value == nil}
			stamped, written[w.Key] = append(stamped, Put(versionsPrefix+w.Key, v)), versioned{version: v, Value: w.Value}
		}
	}
	if err := m.Consul.Commit(ctx, stamped...); err != nil {
		return err
	}
	m.copies.keep(ctx, written)
	if m.copies.Committed != nil {
		m.copies.Committed(ctx, writes)
	}
	return nil
}

// withEachDeletion follows the deletion of a prefix with that of each copied record under it which is not written again.
func (m Mirror) withEachDeletion(writes []Pair) (all []Pair) {
	for _, w := range writes {
		all = append(all, w)
		if !strings.HasSuffix(w.Key, "/") || !m.copies.Covers(w.Key) {
			continue
		}
		for key, v := range m.copies.versionsUnder(w.Key) {
			if !v.Deleted && !slices.ContainsFunc(writes, func(other Pair) bool { return other.Key == key }) {
				all = append(all, Delete(key))
			}
		}
	}
	return all
}

// Reconcile waits until a copied record may have changed since index. It then brings Consul and
// the copies in step, and says how many records Consul had lost. prepare may change each before it is written back.
func (m Mirror) Reconcile(ctx context.Context, index uint64, prepare func(key string, value []byte) []byte) (next uint64, restored int, err error) {
	copies := m.copies.versionsUnder("") // first, as in read
	pairs, next, err := m.scope.List(ctx, m.Prefix+versionsPrefix, lease.After(index))
	if err != nil {
		return 0, 0, m.explain(err, "watching")
	}

	shared := m.parse(pairs)
	for key, copied := range copies {
		if copied.Stamp > shared[key].Stamp && !copied.expired() {
			switch err := m.restore(ctx, key, shared[key].index, prepare); {
			case err == nil:
				restored++
			case !errors.Is(err, lease.ErrRefused):
				return 0, restored, m.explain(err, "restoring")
			}
		}
	}
	return next, restored, errors.Join(m.copyNewer(ctx, shared), m.copies.prune(ctx))
}

// restore writes a copy back. It is refused if somebody has written the record meanwhile.
func (m Mirror) restore(ctx context.Context, key string, index uint64, prepare func(string, []byte) []byte) error {
	copied, err := m.copies.getLost(ctx, key)
	if err != nil {
		return err
	}
	op := &api.KVTxnOp{Verb: api.KVDelete, Key: m.Prefix + key}
	if !copied.Deleted {
		op.Verb, op.Value = api.KVSet, prepare(key, copied.Value)
	}
	_, err = m.write(ctx, m.setVersion(key, copied.version, index), op)
	return err
}

// copyNewer copies what other members have written, and clears old deletions out of Consul.
func (m Mirror) copyNewer(ctx context.Context, shared map[string]versioned) error {
	var newer []string
	copies := m.copies.versionsUnder("")
	for key, record := range shared {
		switch {
		case record.expired():
			_, _ = m.write(ctx, &api.KVTxnOp{Verb: api.KVDeleteCAS, Key: m.Prefix + versionsPrefix + key, Index: record.index}) // any member may
		case record.Stamp > copies[key].Stamp:
			newer = append(newer, key)
		}
	}
	for keys := range slices.Chunk(newer, maxTxnOps/2) {
		records, err := m.fetch(ctx, keys...)
		if err != nil {
			return err
		}
		m.copies.keep(ctx, records)
	}
	return nil
}
