package driver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
)

// KeptState is one of a task's states, of which this host has a copy.
type KeptState struct {
	Serial    uint64    `json:"serial"`
	Lineage   string    `json:"lineage"`
	Resources int       `json:"resources"` // 0 if it is encrypted
	Encrypted bool      `json:"encrypted,omitempty"`
	Seen      time.Time `json:"seen"`
	File      string    `json:"file"`
}

// History lists the states that are kept in a task's folder, newest first.
func History(cfg *config.Config, task config.Task) []KeptState {
	states := []KeptState{}
	for _, kept := range workdir.Of(cfg, task, engine.Binary{}).KeptStates() {
		states = append(states, KeptState{Serial: kept.Serial, Lineage: kept.Lineage, Resources: len(kept.Objects), Encrypted: kept.Encrypted, Seen: kept.Seen, File: kept.File})
	}
	return states
}

// Rollback asks for a kept state to take the backend's place. No device is touched.
type Rollback struct {
	Command        // without Args, for a folder that has to be initialised
	Serial  uint64 // of two states with it, the newer is taken
	Lineage string // empty for any
	// Confirm is told which addresses would leave the state, and which would come back.
	Confirm func(leaving, returning []string) (agreed bool, err error)
}

// Rollback writes a kept state to the backend, and keeps the state that it replaces. It returns the new serial, or 0 if it was not confirmed.
func (w *Workspace) Rollback(ctx context.Context, back Rollback) (serial uint64, err error) {
	err = w.forCommand(ctx, back.Command, func(ctx context.Context) (err error) {
		serial, err = w.rollBack(ctx, back)
		return err
	})
	return serial, err
}

func (w *Workspace) rollBack(ctx context.Context, back Rollback) (uint64, error) {
	all := w.dir.KeptStates()
	i := slices.IndexFunc(all, func(kept workdir.KeptState) bool {
		return kept.Serial == back.Serial && (back.Lineage == "" || kept.Lineage == back.Lineage)
	})
	switch {
	case i < 0:
		return 0, fmt.Errorf("this host has no state of task %q with serial %d; see `lockstep state history`", w.task.Name, back.Serial)
	case w.dir.SecureErrored():
		return 0, fmt.Errorf("%s holds work that the backend lacks, and must be settled or moved away first", w.dir.ErroredFile())
	}
	if err := w.readForCommand(ctx, back.Command); err != nil {
		return 0, err
	}
	wanted, err := w.state.cipher.Complete(ctx, all[i].State)
	if err != nil {
		return 0, err
	}
	if agreed, err := back.Confirm(w.onlyIn(w.state.current, wanted), w.onlyIn(wanted, w.state.current)); err != nil || !agreed {
		return 0, err
	}

	if err := w.state.clearDamage(ctx); err != nil {
		return 0, err
	}
	if err := w.initForCommand(ctx, back.Command); err != nil {
		return 0, err
	}
	// With a serial above all others, no host takes it for a backend that has gone back.
	highest := w.state.current.Serial
	for _, kept := range all {
		highest = max(highest, kept.Serial)
	}
	was := cmp.Or(w.ledger.LastSeen, recovery.VersionOf(w.state.current))
	if err := w.state.replace(ctx, wanted, max(highest, was.Serial)+1); err != nil {
		return 0, err
	}
	w.ledger.Stale, w.ledger.LastSeen.Replaces = true, cmp.Or(was.Replaces, was.Lineage)
	return w.state.current.Serial, w.ledger.save(ctx)
}

// onlyIn returns the addresses that one state has and the other lacks, masked.
func (w *Workspace) onlyIn(one, other statefile.State) (addresses []string) {
	for _, address := range slices.Sorted(maps.Keys(one.Objects)) {
		if _, inBoth := other.Objects[address]; !inBoth {
			addresses = append(addresses, w.redactor.String(address))
		}
	}
	return addresses
}
