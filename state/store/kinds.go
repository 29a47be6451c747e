package store

import (
	"path"
	"strings"
	"time"
)

// kind is one kind of record. Its key is a stored format.
type kind struct {
	// key has a * for each name or ID. Those hold no slash, so no key starts another but that of an open run.
	key      string
	kept     lifetime
	most     int  // of a kind that is kept for Retention
	mirrored bool // each member keeps a copy, which outlives a loss of Consul's data
	backedUp bool // likewise, of a kind with too many records for that; see BackUp
	renamed  bool // it moves with renamed_from
	carried  bool // a single daemon takes it into the cluster that it joins
}

type lifetime int

const (
	untilDropped lifetime = iota
	withTask              // until Forget; the first * is the task
	forRetention          // the first * is a version 7 UUID
)

// Retention is how long the audit and the instances' history are kept.
const Retention = 90 * 24 * time.Hour

var (
	// In a single daemon's folder, or in a cluster's keys. A task keeps only the latest runs, and their logs.
	overrides     = kind{key: "overrides/*/override", mirrored: true, carried: true}
	memories      = kind{key: "tasks/*/memory", kept: withTask, mirrored: true, renamed: true, carried: true}
	stateVersions = kind{key: "tasks/*/mark", kept: withTask, mirrored: true, renamed: true, carried: true}
	applied       = kind{key: "tasks/*/applied/*", kept: withTask, mirrored: true, renamed: true, carried: true}
	runs          = kind{key: "tasks/*/runs/*", kept: withTask, backedUp: true, renamed: true, carried: true}
	logs          = kind{key: "tasks/*/logs/*/*", kept: withTask, backedUp: true, renamed: true, carried: true}
	openRuns      = kind{key: "tasks/*/open/*", kept: withTask, renamed: true, carried: true}
	intended      = kind{key: "tasks/*/open/*/intended", kept: withTask, renamed: true, carried: true}
	progress      = kind{key: "progress/*/progress", kept: withTask, carried: true}
	absences      = kind{key: "absent/*/since", kept: withTask, carried: true}
	acts          = kind{key: "audit/acts/*/record", kept: forRetention, most: 10_000, backedUp: true, carried: true}
	denials       = kind{key: "audit/denials/*/record", kept: forRetention, most: 1_000, backedUp: true, carried: true} // apart, so that a flood pushes out no act
	moves         = kind{key: "moves/*/record", kept: forRetention, most: 10_000, backedUp: true, carried: true}
	lastLoss      = kind{key: "last-loss"} // when a member last restored a record

	// In the folder alone.
	instanceID  = kind{key: "instance"}
	carriedOver = kind{key: "carried-over"}
	keyCopies   = kind{key: "keys/*/key"}

	// In Consul, for all that share a kv_path. Each state's ledger has a folder of its own there.
	pauses     = kind{key: "pauses/*/pause", mirrored: true}
	setMembers = kind{key: "sets/*/member", mirrored: true}
	destroyed  = kind{key: "destroyed/*/state", mirrored: true}
	ledgers    = kind{key: "ledger"}
	locking    = kind{key: "locking"}

	// In Consul, in a folder of each state's own: see SharedMemory.
	sharedStamp   = kind{key: "stamp"}
	sharedMemory  = kind{key: "memory/*"}
	sharedApplied = kind{key: "applied/*"}

	kinds = []kind{
		overrides, memories, stateVersions, applied, runs, logs, openRuns, intended, progress, absences, acts, denials, moves, lastLoss,
		instanceID, carriedOver, keyCopies, pauses, setMembers, destroyed, ledgers, locking, sharedStamp, sharedMemory, sharedApplied,
	}
)

// at fills names in for the stars. With too few, it gives the prefix of all the keys that have those.
func (k kind) at(names ...string) string {
	key, rest := "", k.key
	for _, name := range names {
		before, after, _ := strings.Cut(rest, "*")
		key, rest = key+before+name, after
	}
	rest, _, _ = strings.Cut(rest, "*")
	return key + rest
}

// nameIn returns what a key has for the star that follows names.
func (k kind) nameIn(key string, names ...string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(key, k.at(names...)), "/")
	return name
}

// kindOf returns the zero kind for a key that is no record's.
func kindOf(key string) kind {
	for _, k := range kinds {
		if matched, _ := path.Match(k.key, key); matched && !strings.HasSuffix(key, "/") {
			return k
		}
	}
	return kind{}
}
