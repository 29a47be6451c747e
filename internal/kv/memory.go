package kv

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Memory keeps what is written to it for as long as the process lives. Its zero value is empty.
type Memory struct {
	singleWriter
	// Base, if set, is read wherever nothing has been written. It is never changed.
	Base Store

	mu      sync.Mutex
	values  map[string][]byte
	deleted []string // prefixes that hide Base
}

func (m *Memory) showsBase(key string) bool {
	return m.Base != nil && m.values[key] == nil && !slices.ContainsFunc(m.deleted, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func (m *Memory) Get(ctx context.Context, key string) ([]byte, error) {
	m.mu.Lock()
	value, fromBase := m.values[key], m.showsBase(key)
	m.mu.Unlock()
	if fromBase {
		return m.Base.Get(ctx, key)
	}
	return value, nil
}

func (m *Memory) List(ctx context.Context, prefix string) (pairs []Pair, err error) {
	if m.Base != nil {
		pairs, err = m.Base.List(ctx, prefix)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	pairs = slices.DeleteFunc(pairs, func(p Pair) bool { return !m.showsBase(p.Key) })
	for key, value := range m.values {
		if strings.HasPrefix(key, prefix) {
			pairs = append(pairs, Pair{key, value})
		}
	}
	slices.SortFunc(pairs, func(a, b Pair) int { return strings.Compare(a.Key, b.Key) })
	return pairs, err
}

func (m *Memory) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	if m.Base != nil {
		keys, err = m.Base.Keys(ctx, prefix)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	keys = slices.AppendSeq(slices.DeleteFunc(keys, func(key string) bool { return !m.showsBase(key) }), maps.Keys(m.values))
	keys = slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
	return slices.Sorted(slices.Values(keys)), err
}

func (m *Memory) Commit(_ context.Context, writes ...Pair) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[string][]byte{}
	}
	for _, w := range writes {
		if w.Value != nil {
			m.values[w.Key] = w.Value
			continue
		}
		maps.DeleteFunc(m.values, func(key string, _ []byte) bool { return strings.HasPrefix(key, w.Key) })
		m.deleted = append(m.deleted, w.Key)
	}
	return nil
}
