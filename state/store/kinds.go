package store

import (
	"path"
	"strings"
	"time"
)

// kind is one kind of record. Its pattern is a stored format.
type kind struct {
	// pattern is the key, with a * for each name or ID. Those hold no slash, so no key starts another but that of an open run.
	pattern    string
	lifetime   lifetime
	maxRecords int  // of a kind that is kept for Retention
	mirrored   bool // each member keeps a copy, which outlives a loss of Consul's data
	backedUp   bool // likewise, of a kind with too many records for that; see BackUp
	renamed    bool // it moves with renamed_from
	carried    bool // a single daemon takes it into the cluster that it joins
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
	overrides     = kind{pattern: "overrides/*/override", mirrored: true, carried: true}
	memories      = kind{pattern: "tasks/*/memory", lifetime: withTask, mirrored: true, renamed: true, carried: true}
	stateVersions = kind{pattern: "tasks/*/mark", lifetime: withTask, mirrored: true, renamed: true, carried: true}
	applied       = kind{pattern: "tasks/*/applied/*", lifetime: withTask, mirrored: true, renamed: true, carried: true}
	runs          = kind{pattern: "tasks/*/runs/*", lifetime: withTask, backedUp: true, renamed: true, carried: true}
	logs          = kind{pattern: "tasks/*/logs/*/*", lifetime: withTask, backedUp: true, renamed: true, carried: true}
	openRuns      = kind{pattern: "tasks/*/open/*", lifetime: withTask, renamed: true, carried: true}
	intended      = kind{pattern: "tasks/*/open/*/intended", lifetime: withTask, renamed: true, carried: true}
	progress      = kind{pattern: "progress/*/progress", lifetime: withTask, carried: true}
	absences      = kind{pattern: "absent/*/since", lifetime: withTask, carried: true}
	acts          = kind{pattern: "audit/acts/*/record", lifetime: forRetention, maxRecords: 10_000, backedUp: true, carried: true}
	denials       = kind{pattern: "audit/denials/*/record", lifetime: forRetention, maxRecords: 1_000, backedUp: true, carried: true} // apart, so that a flood pushes out no act
	moves         = kind{pattern: "moves/*/record", lifetime: forRetention, maxRecords: 10_000, backedUp: true, carried: true}
	lastLoss      = kind{pattern: "last-loss"} // when a member last restored a record

	// In the folder alone.
	instanceID  = kind{pattern: "instance"}
	carriedOver = kind{pattern: "carried-over"}
	keyCopies   = kind{pattern: "keys/*/key"}

	// In Consul, for all that share a kv_path. Each state's ledger has a folder of its own there.
	pauses     = kind{pattern: "pauses/*/pause", mirrored: true}
	setMembers = kind{pattern: "sets/*/member", mirrored: true}
	destroyed  = kind{pattern: "destroyed/*/state", mirrored: true}
	ledgers    = kind{pattern: "ledger"}
	locking    = kind{pattern: "locking"}

	// In Consul, in a folder of each state's own: see SharedMemory.
	sharedStamp   = kind{pattern: "stamp"}
	sharedMemory  = kind{pattern: "memory/*"}
	sharedApplied = kind{pattern: "applied/*"}

	kinds = []kind{
		overrides, memories, stateVersions, applied, runs, logs, openRuns, intended, progress, absences, acts, denials, moves, lastLoss,
		instanceID, carriedOver, keyCopies, pauses, setMembers, destroyed, ledgers, locking, sharedStamp, sharedMemory, sharedApplied,
	}
)

// key fills names in for the stars. With too few, it gives the prefix of all the keys that have those.
func (k kind) key(names ...string) string {
	key, rest := "", k.pattern
	for _, name := range names {
		before, after, _ := strings.Cut(rest, "*")
		key, rest = key+before+name, after
	}
	rest, _, _ = strings.Cut(rest, "*")
	return key + rest
}

// nameIn returns what a key has for the star that follows names.
func (k kind) nameIn(key string, names ...string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(key, k.key(names...)), "/")
	return name
}

// kindOf returns the zero kind for a key that is no record's.
func kindOf(key string) kind {
	for _, k := range kinds {
		if matched, _ := path.Match(k.pattern, key); matched && !strings.HasSuffix(key, "/") {
			return k
		}
	}
	return kind{}
}
