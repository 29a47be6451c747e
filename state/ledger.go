package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/google/renameio/v2"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Ledger is what Lockstep knows about one Terraform state that the state itself
// does not say. Only the holder of that state's lock reads or writes it.
type Ledger struct {
	Updated time.Time         `json:"updated"`
	Journal *Journal          `json:"journal,omitempty"`
	Orphans map[string]Orphan `json:"orphans,omitempty"` // by address
	Taints  Taints            `json:"taints,omitempty"`
	Mark    *Mark             `json:"mark,omitempty"`
}

// Mark describes the state as Lockstep last saw it, so that its loss is noticed.
type Mark struct {
	Lineage   string `json:"lineage"`
	Serial    uint64 `json:"serial"`
	Resources int    `json:"resources"`
}

const ledgerKey = "ledger"

// LedgerStore keeps a ledger in Consul, where it outlives the host. What Consul
// refuses or does not receive goes to a file instead.
type LedgerStore struct {
	db   consulDB
	file string
}

// NewLedgerStore keeps a ledger under prefix. If fence is set, nothing is
// written to Consul once it is lost.
func NewLedgerStore(scope lease.Scope, prefix string, fence *lease.Lock, file string) LedgerStore {
	db := consulDB{scope: scope, prefix: prefix, txn: scope.Txn}
	if fence != nil {
		db.txn = fence.Fenced
	}
	return LedgerStore{db: db, file: file}
}

// Load returns the newer of the two copies.
func (s LedgerStore) Load(ctx context.Context) (Ledger, error) {
	shared, err := load[Ledger](ctx, s.db, ledgerKey)
	if err != nil && !errors.Is(err, ErrNotFound) && failure.CodeOf(err) != failure.ACLDenied {
		return Ledger{}, err
	}
	stored, err := os.ReadFile(s.file)
	if errors.Is(err, fs.ErrNotExist) {
		return shared, nil
	}
	if err != nil {
		return Ledger{}, err
	}
	local, err := decode[Ledger](stored)
	if err != nil {
		return Ledger{}, fmt.Errorf("reading %s: %w", s.file, err)
	}
	if local.Updated.After(shared.Updated) {
		return local, nil
	}
	return shared, nil
}

// Save writes the ledger and returns its size. If Consul did not take it, the
// error says why, even though the file did.
func (s LedgerStore) Save(ctx context.Context, ledger Ledger) (size int, err error) {
	ledger.Updated = time.Now()
	value := encode(ledger)
	if err = s.db.commit(ctx, []write{{ledgerKey, value}}); err == nil {
		_ = os.Remove(s.file) // it is older now, so it does no harm if it stays
		return len(value), nil
	}
	if fileErr := renameio.WriteFile(s.file, value, 0o600); fileErr != nil {
		return len(value), failure.New(failure.HostError, "the journal can be written neither to Consul nor to disk").With("%v", err).With("%v", fileErr)
	}
	return len(value), err
}

// Delete removes the ledger of a state that is gone for good.
func (s LedgerStore) Delete(ctx context.Context) error {
	if err := s.db.commit(ctx, []write{{key: ledgerKey}}); failure.CodeOf(err) != failure.ACLDenied {
		return err
	}
	return nil
}
