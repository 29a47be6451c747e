package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/google/renameio/v2"
	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// storedLedger is a ledger with what it takes to tell which of two copies was
// written later, whatever the clocks of their hosts said. A release that does not
// know these fields leaves them out, and every release gives each write a new Updated.
type storedLedger struct {
	state.Ledger
	// Writer names the LedgerStore that wrote this copy. A writer that names
	// itself never sets Updated before that of a copy which it has seen.
	Writer string `json:"writer,omitempty"`
	// Follows, in the file, is the Updated of the last copy that the writer knew
	// to be in Consul: zero if there was none, and nil if it could not look.
	Follows *time.Time `json:"follows,omitempty"`
}

// supersedes reports whether the copy in the file was written after the one in Consul.
func (file storedLedger) supersedes(shared storedLedger) bool {
	switch {
	case shared.Updated.IsZero(): // Consul has none, or does not show it
		return true
	case file.Follows == nil: // nothing links the two, so only the clocks are left
		return file.Updated.After(shared.Updated)
	case shared.Updated.Equal(*file.Follows): // nobody has written to Consul since
		return true
	case shared.Writer == file.Writer: // a write may arrive though its answer does not
		return file.Updated.After(shared.Updated)
	}
	// Another has written since, unless Consul was restored to an earlier time.
	return shared.Writer != "" && shared.Updated.Before(*file.Follows)
}

// LedgerStore keeps a ledger in Consul, where it outlives the host. What Consul
// refuses or does not receive goes to a file instead. So does a ledger with unfinished
// work, which would be done twice or never if Consul lost its data. One goroutine uses it at a time.
type LedgerStore struct {
	db     kv.Store
	key    string // in full
	file   string
	writer *ledgerWriter
}

// ledgerWriter is what a LedgerStore remembers between its calls.
type ledgerWriter struct {
	name    string
	now     func() time.Time
	latest  time.Time  // the highest Updated that it has read or written
	follows *time.Time // as in storedLedger
	// wentBack means that Consul had a later copy from this host than the last Load has found.
	wentBack bool
}

// ledgerReceipt is what a host keeps of the last ledger with no unfinished work that Consul has taken from it.
type ledgerReceipt struct {
	Key     string    `json:"key"`
	Updated time.Time `json:"updated"`
}

// ReceiptSuffix ends the name of a receipt's file, which lies beside the ledger's.
const ReceiptSuffix = ".receipt"

func (s LedgerStore) receiptFile() string { return s.file + ReceiptSuffix }

// lastTaken is the Updated of the latest ledger that Consul is known to have had.
func (s LedgerStore) lastTaken(local storedLedger) (updated time.Time) {
	if local.Follows != nil {
		updated = *local.Follows
	}
	stored, _ := os.ReadFile(s.receiptFile()) // without one, only Consul's indexes tell of a loss
	if receipt, _ := kv.Decode[ledgerReceipt](stored); receipt.Key == s.key && receipt.Updated.After(updated) {
		return receipt.Updated
	}
	return updated
}

// WentBack reports whether the last Load has shown that Consul has lost data. Unlike an index, which the
// next write of any key takes past its old value, a ledger stays behind until its own task writes it.
func (s LedgerStore) WentBack() bool { return s.writer.wentBack }

func (w *ledgerWriter) saw(updated time.Time) {
	if updated.After(w.latest) {
		w.latest = updated
	}
}

// next returns the time, or else the first moment after every copy seen.
func (w *ledgerWriter) next() time.Time {
	w.latest = w.latest.Add(time.Nanosecond)
	w.saw(w.now().Round(0)) // as it is stored, with no monotonic reading
	return w.latest
}

// NewLedgerStore keeps a ledger in a folder of Consul's keys, or else in a file.
func NewLedgerStore(db kv.Consul, file string) LedgerStore {
	return LedgerStore{db: db, key: db.Prefix + ledgers.key(), file: file, writer: &ledgerWriter{name: uuid.NewString(), now: time.Now}}
}

// LedgerFolder returns the folder of a key that is a ledger's.
func LedgerFolder(key string) (folder string, isLedger bool) {
	folder, name := path.Split(key)
	return folder, name == ledgers.key()
}

// Key is the ledger's key in Consul.
func (s LedgerStore) Key() string { return s.key }

// Load returns the newer of the two copies.
func (s LedgerStore) Load(ctx context.Context) (state.Ledger, error) {
	newer, _, err := s.load(ctx)
	return newer.Ledger, err
}

// Follow is Load, and brings up to date a file that another host has overtaken. Otherwise a loss
// of Consul's data would bring back the work which that host has finished.
func (s LedgerStore) Follow(ctx context.Context) (state.Ledger, error) {
	newer, fileIsBehind, err := s.load(ctx)
	if fileIsBehind {
		err = s.keep(newer, true)
	}
	return newer.Ledger, err
}

func (s LedgerStore) load(ctx context.Context) (newer storedLedger, fileIsBehind bool, err error) {
	shared, err := kv.Load[storedLedger](ctx, s.db, ledgers.key())
	if errors.Is(err, ErrDamaged) {
		return storedLedger{}, false, errDamagedLedger("the Consul key "+s.key, err)
	}
	denied := failure.CodeOf(err) == failure.ACLDenied
	if err != nil && !denied {
		return storedLedger{}, false, err
	}
	local, found, err := s.readFile()
	if err != nil {
		return storedLedger{}, false, err
	}
	s.writer.saw(shared.Updated)
	s.writer.saw(local.Updated)
	s.writer.follows = &shared.Updated
	isOrdered := shared.Writer != "" || shared.Updated.IsZero() // or else it has its host's time
	s.writer.wentBack = !denied && isOrdered && shared.Updated.Before(s.lastTaken(local))
	if denied {
		s.writer.follows = local.Follows
	}
	if found && local.supersedes(shared) {
		return local, false, nil
	}
	return shared, found, nil
}

func errDamagedLedger(place string, err error) error {
	return failure.New(failure.HostError, "the task's ledger, in %s, is damaged", place).With("%v", err).
		Advise("Delete it. The state is not in it; what an interrupted run left in doubt, and the task's versions, are.")
}

func (s LedgerStore) readFile() (_ storedLedger, found bool, err error) {
	stored, err := os.ReadFile(s.file)
	if errors.Is(err, fs.ErrNotExist) {
		return storedLedger{}, false, nil
	}
	if err != nil {
		return storedLedger{}, false, err
	}
	local, err := kv.Decode[storedLedger](stored)
	if errors.Is(err, ErrDamaged) {
		return storedLedger{}, false, errDamagedLedger(s.file, err)
	}
	if err != nil {
		return storedLedger{}, false, fmt.Errorf("reading %s: %w", s.file, err)
	}
	return local, true, nil
}

// Save writes the ledger and returns its size. If Consul did not take it, the
// error says why, even though the file did.
func (s LedgerStore) Save(ctx context.Context, ledger state.Ledger) (size int, err error) {
	updated := s.writer.next()
	ledger.Updated = updated
	if ledger.Journal != nil {
		ledger.Journal = new(cutJournal(*ledger.Journal, maxEntries))
	}
	stored := storedLedger{Ledger: ledger, Writer: s.writer.name}
	value := encodeToFit(stored, halveLedger)
	if err = s.db.Commit(ctx, kv.Pair{Key: ledgers.key(), Value: value}); err == nil {
		s.writer.follows = &updated
	}
	if fileErr := s.keep(stored, err == nil); fileErr != nil && err != nil {
		return len(value), failure.New(failure.HostError, "the journal can be written neither to Consul nor to disk").With("%v", err).With("%v", fileErr)
	}
	return len(value), err
}

// keep leaves on this host what it needs of the latest ledger: all of it, or else a receipt.
func (s LedgerStore) keep(latest storedLedger, isInConsul bool) error {
	if isInConsul && !hasUnfinishedWork(latest.Ledger) {
		_ = os.Remove(s.file) // it is older now, and only a loss of Consul's data would bring it back
		_ = os.WriteFile(s.receiptFile(), kv.Encode(ledgerReceipt{s.key, latest.Updated}), 0o600)
		return nil
	}
	latest.Follows = s.writer.follows
	return renameio.WriteFile(s.file, kv.Encode(latest), 0o600)
}

func hasUnfinishedWork(l state.Ledger) bool {
	return l.Journal != nil || len(l.Orphans) > 0 || len(l.Taints) > 0 || len(l.FollowUp.Actions) > 0 || l.RenamedTo != ""
}

// LockingCommands returns the commands that may have left the backend's lock.
func (s LedgerStore) LockingCommands(ctx context.Context) ([]state.LockingCommand, error) {
	commands, err := kv.Load[[]state.LockingCommand](ctx, s.db, locking.key())
	if errors.Is(err, ErrDamaged) { // then a person is asked about any lock
		return nil, nil
	}
	return commands, err
}

// SaveLockingCommands replaces the LockingCommands. It may be called beside a Save.
func (s LedgerStore) SaveLockingCommands(ctx context.Context, commands []state.LockingCommand) error {
	if len(commands) == 0 {
		return s.db.Commit(ctx, kv.Delete(locking.key()))
	}
	return s.db.Commit(ctx, kv.Put(locking.key(), commands))
}

// Delete removes the ledger of a state that is gone for good.
func (s LedgerStore) Delete(ctx context.Context) error {
	if err := s.db.Commit(ctx, kv.Delete(ledgers.key())); err != nil && failure.CodeOf(err) != failure.ACLDenied {
		return err
	}
	_ = os.Remove(s.receiptFile()) // if it stays, a new task of that name reads Consul once more
	if err := os.Remove(s.file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
