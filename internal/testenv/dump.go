package testenv

import (
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/consul/api"
)

// Dump is what a Consul holds, in a form that a person can read and any version
// of Consul can take. It leaves out health checks.
type Dump struct {
	Index     uint64
	Instances []Instance
	Keys      []DumpedKey
}

// DumpedKey is one key. Its value is in Text, or else in Bytes.
type DumpedKey struct {
	Key     string
	Flags   uint64 `json:",omitempty"`
	Session string `json:",omitempty"` // that held it
	Text    string `json:",omitempty"`
	Bytes   []byte `json:",omitempty"`
}

// Value is the key's value.
func (k DumpedKey) Value() []byte { return append([]byte(k.Text), k.Bytes...) }

// Dump reads every instance and key.
func (c *Consul) Dump() Dump {
	c.t.Helper()
	services, catalog, err := c.Catalog().Services(nil)
	Must(c.t, err)
	pairs, kv, err := c.KV().List("", nil)
	Must(c.t, err)

	dump := Dump{Index: max(catalog.LastIndex, kv.LastIndex)}
	delete(services, "consul")
	for name := range services {
		instances, _, err := c.Catalog().Service(name, "", nil)
		Must(c.t, err)
		for _, i := range instances {
			dump.Instances = append(dump.Instances, Instance{
				Service: name, ID: i.ServiceID, Node: i.Node, Address: i.ServiceAddress, Port: i.ServicePort, Tags: i.ServiceTags, Meta: i.ServiceMeta,
			})
		}
	}
	for _, pair := range pairs {
		key := DumpedKey{Key: pair.Key, Flags: pair.Flags, Session: pair.Session, Bytes: pair.Value}
		if utf8.Valid(pair.Value) {
			key.Text, key.Bytes = string(pair.Value), nil
		}
		dump.Keys = append(dump.Keys, key)
	}
	return dump
}

// Restore fills a new server from a dump, at indexes beyond the dump's, so that
// it does not look rewound. A session can't be given its old ID, so a new one
// takes the place of each, in keys' names too. Those are returned.
func (c *Consul) Restore(dump Dump) (sessions []string) {
	c.t.Helper()
	const scratch = "restoring"
	for range dump.Index {
		c.Put(scratch, "")
	}
	c.Delete(scratch)

	for _, instance := range dump.Instances {
		c.Register(instance)
	}
	renamed := map[string]string{}
	for _, key := range dump.Keys {
		if key.Session != "" && renamed[key.Session] == "" {
			// A delay of 0 would mean Consul's default of 15 s.
			id, _, err := c.Session().Create(&api.SessionEntry{LockDelay: 1}, nil)
			Must(c.t, err)
			renamed[key.Session], sessions = id, append(sessions, id)
		}
	}
	for _, key := range dump.Keys {
		op := &api.KVTxnOp{Verb: api.KVSet, Key: key.Key, Value: key.Value(), Flags: key.Flags}
		for old, id := range renamed {
			op.Key = strings.ReplaceAll(op.Key, old, id)
		}
		if key.Session != "" {
			op.Verb, op.Session = api.KVLock, renamed[key.Session]
		}
		done, answer, _, err := c.KV().Txn(api.KVTxnOps{op}, nil)
		Must(c.t, err)
		if !done {
			why, _ := json.Marshal(answer.Errors)
			c.t.Fatalf("restoring %s: %s", op.Key, why)
		}
	}
	return sessions
}
