package kv

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var must = testenv.Must

func shows(t *testing.T, s Store, prefix, want string) {
	t.Helper()
	pairs, listErr := s.List(t.Context(), prefix)
	keys, keysErr := s.Keys(t.Context(), prefix)
	must(t, errors.Join(listErr, keysErr))
	var byKey []Pair
	for _, key := range keys {
		value, err := s.Get(t.Context(), key)
		must(t, err)
		byKey = append(byKey, Pair{key, value})
	}
	if fmt.Sprintf("%s", pairs) != want || fmt.Sprintf("%s", byKey) != want {
		t.Errorf("List gives %s, and Keys with Get %s; want %s", pairs, byKey, want)
	}
}

func pair(key, value string) Pair { return Pair{key, []byte(value)} }

func TestEveryStoreBehavesAlike(t *testing.T) {
	client, err := consul.New(config.Consul{Address: testenv.StartConsul(t).Address})
	must(t, err)
	scope := lease.Scope{Client: client}
	file, err := OpenBolt(filepath.Join(t.TempDir(), "db"))
	must(t, err)
	defer file.Close()
	mirror, err := NewMirror(t.Context(), InConsul(scope, "mirror/"), &Memory{}, MirrorRules{Covers: func(key string) bool { return key == "a/1" }})
	must(t, err)

	for name, s := range map[string]Store{"bbolt": file, "Consul": InConsul(scope, "plain/"), "mirror": mirror, "memory": &Memory{}} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			must(t, s.Commit(ctx))
			must(t, s.Commit(ctx, pair("a/3", "gone"), pair("ab", "other"), Delete("a/"), pair("a/2", "two"), pair("a/1", "one")))
			shows(t, s, "a/", "[{a/1 one} {a/2 two}]")
			if value, err := s.Get(ctx, "a"); value != nil || err != nil {
				t.Errorf("a key that only starts others has %q, %v", value, err)
			}

			var many []Pair
			for i := range 200 {
				many = append(many, Put(fmt.Sprint("many/", i), i))
			}
			must(t, s.Commit(ctx, many...))
			if keys, err := s.Keys(ctx, "many/"); len(keys) != len(many) {
				t.Errorf("%d keys of %d, %v", len(keys), len(many), err)
			}

			for _, size := range []int{3*partSize + 1, 1, 0} {
				value, whole := bytes.Repeat([]byte("abcdefg"), size)[:size], []byte(nil)
				must(t, s.Commit(ctx, Split("large/", value, bytes.Clone)...))
				parts, err := s.List(ctx, "large/")
				for _, part := range parts {
					whole = append(whole, part.Value...)
				}
				if !bytes.Equal(whole, value) {
					t.Errorf("%d bytes came back as %d, %v", size, len(whole), err)
				}
			}
		})
	}
}

func TestMemoryHidesItsBaseAndLeavesItAlone(t *testing.T) {
	base := &Memory{}
	must(t, base.Commit(t.Context(), pair("a/1", "old"), pair("a/2", "old"), pair("b", "old"), pair("c", "old")))
	over := &Memory{Base: base}
	must(t, over.Commit(t.Context(), Delete("a/"), pair("a/2", "new"), pair("b", "new")))
	shows(t, over, "", "[{a/2 new} {b new} {c old}]")
	shows(t, base, "", "[{a/1 old} {a/2 old} {b old} {c old}]")
}
